//! `Serialize` for snapshots. `docs/reports.md` describes the format.

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::Snapshot;
use crate::Cause;
use crate::Totals;

/// It rises when a field goes or changes its meaning, and not when one is added.
const VERSION: u32 = 1;

/// The top tracker's fields, with the format's `version` and the whole's figures in front.
impl Serialize for Snapshot {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Snapshot", 6 + TRACKER_FIELDS)?;
        object.serialize_field("version", &VERSION)?;
        object.serialize_field("deferred", &self.deferred)?;
        object.serialize_field("resident", &self.resident)?;
        object.serialize_field("overhead", &self.overhead)?;
        object.serialize_field("cached", &self.cached)?;
        object.serialize_field("held_threads", &self.held_threads)?;
        tracker_fields(self, &mut object)?;
        object.end()
    }
}

struct Child<'a>(&'a Snapshot);

impl Serialize for Child<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Tracker", TRACKER_FIELDS)?;
        tracker_fields(self.0, &mut object)?;
        object.end()
    }
}

struct Children<'a>(&'a [Snapshot]);

impl Serialize for Children<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Child))
    }
}

#[derive(serde::Serialize)]
struct Events {
    refusals: usize,
    cancellations: usize,
    overruns: usize,
    failed_checkpoints: usize,
    forced_past_limit: usize,
}

impl Events {
    fn of(tracker: &Snapshot) -> Self {
        let Totals { refusals, cancellations, overruns, failed_checkpoints, forced_past_limit } =
            tracker.totals;
        Self { refusals, cancellations, overruns, failed_checkpoints, forced_past_limit }
    }
}

fn name_of(cause: Cause) -> &'static str {
    match cause {
        Cause::Requested => "requested",
        Cause::AncestorOverLimit => "ancestor_over_limit",
        Cause::MemoryShort => "memory_short",
        Cause::Finished => "finished",
    }
}

const TRACKER_FIELDS: usize = 14;

fn tracker_fields<O: SerializeStruct>(tracker: &Snapshot, object: &mut O) -> Result<(), O::Error> {
    object.serialize_field("name", &tracker.name)?;
    object.serialize_field("used", &tracker.used)?;
    object.serialize_field("retained", &tracker.retained)?;
    object.serialize_field("on_disk", &tracker.on_disk)?;
    object.serialize_field("peak", &tracker.peak)?;
    object.serialize_field("limit", &tracker.limit)?;
    object.serialize_field("refusals", &tracker.refusals)?;
    object.serialize_field("dropped", &tracker.dropped)?;
    object.serialize_field("cancelled", &tracker.cancelled.map(name_of))?;
    object.serialize_field("totals", &Events::of(tracker))?;
    object.serialize_field("unnamed", &tracker.unnamed)?;
    object.serialize_field("unnamed_bytes", &tracker.unnamed_bytes)?;
    object.serialize_field("merged", &tracker.merged)?;
    object.serialize_field("children", &Children(&tracker.children))
}
