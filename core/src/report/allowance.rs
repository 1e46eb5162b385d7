//! How many trackers a snapshot may copy, so that taking one does not get work stopped.

use super::Snapshot;
use crate::MAX_NAME;

/// The most that one tracker adds to a snapshot. A vector may be half empty.
const COST: usize = 2 * size_of::<Snapshot>() + MAX_NAME;
/// A full ledger is when a snapshot is most wanted, so this much is taken even with no room.
const LEAST_BYTES: usize = 256 << 10;
/// A tracker is large if it holds one part in this many. So each level has at most this many.
const PARTS: usize = 128;

pub struct Allowance {
    trackers: usize,
    least_large: usize,
}

impl Allowance {
    /// For a snapshot of `used` bytes, when `room` bytes can still be allocated.
    pub fn new(room: usize, used: usize) -> Self {
        Self { trackers: (room / 4).max(LEAST_BYTES) / COST, least_large: used / PARTS + 1 }
    }

    /// Whether to copy a tracker that holds `used` bytes. A large one is always copied.
    pub fn admits(&mut self, used: usize) -> bool {
        let has_room: bool = self.trackers > 0;
        self.trackers = self.trackers.saturating_sub(1);
        has_room || used >= self.least_large
    }
}
