//! The trackers' figures, one at a time and without a heap.

use core::fmt;
use core::iter::{Chain, Once, once};

use crate::ledger::base::text::Name;
use crate::ledger::tracker::Descendants;
use crate::{Cause, MAX_DEPTH, Platform, Storage, Tracker};

/// One tracker's figures at one moment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Row {
    name: Name,
    /// The number in the tracker's [`Tag`](crate::Tag). A later tracker may get the same one.
    pub id: u32,
    /// The parent's id, or `None` for the root.
    pub parent: Option<u32>,
    /// How many levels it is below the root.
    pub depth: usize,
    /// The bytes that it and its descendants hold.
    pub used: usize,
    /// The most that they ever held.
    pub peak: usize,
    /// Its own limit.
    pub limit: Option<usize>,
    /// How many charges that limit has refused.
    pub refusals: usize,
    /// Whether all of its handles are gone.
    pub dropped: bool,
    /// Why it is cancelled or finished, if it is. Its descendants share that fate, but not this field.
    pub cancelled: Option<Cause>,
}

impl Row {
    /// The tracker's name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The row of a tracker, unless it was dropped and has neither bytes nor children.
    pub(crate) fn of<P: Platform, S: Storage>(tracker: &Tracker<'_, P, S>) -> Option<Self> {
        let (used, dropped): (usize, bool) = (tracker.used(), tracker.is_dropped());
        (!dropped || used > 0 || tracker.next_child(None).is_some()).then(|| Self {
            name: Name::of(tracker.name()),
            id: tracker.id,
            parent: (tracker.depth() > 0).then(|| tracker.account().parent()),
            depth: tracker.depth(),
            used,
            peak: tracker.flushed_peak().max(used),
            limit: tracker.limit(),
            refusals: tracker.refusals(),
            dropped,
            cancelled: tracker.own_stop().map(|(stop, _)| stop.cause),
        })
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Row")
            .field("name", &self.name())
            .field("used", &self.used)
            .field("peak", &self.peak)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

/// The iterator of [`Tracker::rows`].
pub struct Rows<'l, P: Platform, S: Storage>(Chain<Once<Tracker<'l, P, S>>, Descendants<'l, P, S>>);

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// The figures of this tracker and its descendants: each before its children, and the newest
    /// sibling first. Trackers that were dropped and hold nothing are left out, unless they have
    /// children. So are those that are retired, whose bytes are in their parent's row.
    ///
    /// It [flushes](crate::Ledger::flush) first, and holds no lock between rows.
    pub fn rows(&self) -> Rows<'l, P, S> {
        self.ledger.flush();
        Rows(once(self.clone().revived()).chain(self.descendants(MAX_DEPTH)))
    }
}

impl<P: Platform, S: Storage> Iterator for Rows<'_, P, S> {
    type Item = Row;

    fn next(&mut self) -> Option<Row> {
        self.0.find_map(|tracker| Row::of(&tracker))
    }
}
