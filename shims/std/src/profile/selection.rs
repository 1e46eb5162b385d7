//! Which samples go into a profile, and which of those count as retained.

use super::table::Record;
use crate::{Cause, Snapshot};

/// By default, every sample is in and none is retained.
#[derive(Default)]
pub struct Selection {
    /// The first sample's number.
    since: u64,
    /// The number of the first sample that is newer than the snapshot.
    snapshot_at: u64,
    /// Whether each tracker of the snapshot has ended, sorted by serial number.
    has_ended: Vec<(usize, bool)>,
    /// The snapshot has left out trackers that may be running.
    is_partial: bool,
}

impl Selection {
    pub fn new(since: u64, snapshot_at: u64, root: &Snapshot) -> Self {
        let mut selection = Self { since, snapshot_at, ..Self::default() };
        selection.add(root, false);
        selection.has_ended.sort_unstable();
        selection
    }

    fn add(&mut self, tracker: &Snapshot, is_in_finished: bool) {
        if tracker.merged > 0 {
            self.is_partial = true;
            return;
        }
        let is_finished: bool = is_in_finished || tracker.cancelled == Some(Cause::Finished);
        self.has_ended.push((tracker.serial, is_finished || tracker.dropped));
        tracker.children.iter().for_each(|child| self.add(child, is_finished));
    }

    pub fn has(&self, record: &Record) -> bool {
        record.number >= self.since
    }

    pub fn is_retained(&self, record: &Record) -> bool {
        match self.has_ended.binary_search_by_key(&record.sample.serial, |(serial, _)| *serial) {
            Ok(index) => self.has_ended[index].1,
            // A tracker that is older than the snapshot and not in it was dropped, and lost its name.
            Err(_) => record.number < self.snapshot_at && !self.is_partial,
        }
    }
}
