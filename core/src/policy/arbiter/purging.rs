//! When to purge the allocator. A purge of a fragmented heap stalls every thread that allocates,
//! so it is made only when there is something to gain, or seldom.

use core::time::Duration;

use super::status::difference;
use super::{Level, Status};

/// A purge is followed by a wait of at least this many times its duration.
const WAIT_PER_COST: u32 = 30;
/// Each purge that gives nothing doubles the wait before the next, from the first to the last.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// The history of an arbiter's purges.
#[derive(Default)]
pub struct Purging {
    /// The least [`waste`] since the last purge, if there has been one.
    least_waste: Option<isize>,
    /// When the last purge has been paid for.
    earliest: Duration,
    /// When to try again without a sign that there is something to gain.
    latest: Duration,
    wait: Duration,
}

/// What is resident and not tracked. A block that the allocator keeps after its free adds to it.
fn waste(status: &Status) -> isize {
    difference(status.reading.resident, status.tracked)
}

impl Purging {
    /// Follows each reading, with pressure or without.
    pub fn note(&mut self, status: &Status) {
        self.least_waste = self.least_waste.map(|least| least.min(waste(status)));
    }

    /// What the next purge may give back, beyond what the allocator knows of.
    pub fn hoped_for(&self, status: &Status) -> isize {
        let risen = self.least_waste.map_or(0, |least| waste(status).saturating_sub(least));
        let hoped = risen.saturating_sub(difference(status.reading.purgeable, 0));
        if hoped > status.one_percent() { hoped } else { 0 }
    }

    /// With `is_urgent`, work waits for this pass, and the cost of the last purge is no reason to wait.
    pub fn is_due(&self, now: Duration, status: &Status, is_urgent: bool) -> bool {
        let purgeable = difference(status.reading.purgeable, 0);
        if purgeable <= status.one_percent() && self.hoped_for(status) == 0 {
            return now >= self.latest;
        }
        let is_over_by_those_pages =
            status.level_without(-purgeable) > status.level.max(Level::Soft);
        is_urgent || is_over_by_those_pages || now >= self.earliest
    }

    /// Records a purge that took `cost`, gave back `freed` and left `status`.
    pub fn record(&mut self, now: Duration, cost: Duration, freed: usize, status: &Status) {
        let was_fruitless = difference(freed, 0) <= status.one_percent();
        let doubled = (self.wait * 2).clamp(FIRST_WAIT, LONGEST_WAIT);
        self.wait = if was_fruitless { doubled } else { FIRST_WAIT };
        self.earliest = now.saturating_add(cost.saturating_mul(WAIT_PER_COST));
        self.latest = now.saturating_add(self.wait).max(self.earliest);
        self.least_waste = Some(waste(status));
    }
}
