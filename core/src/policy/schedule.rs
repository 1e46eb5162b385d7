//! When an arbiter's next pass is due.

use core::time::Duration;

use super::{Config, Level, Status};
use crate::GIB;
use crate::tree::reported;

/// While tracked memory stands still, it is looked at this often between two idle passes.
const STILL_NAPS: u32 = 3;
/// A generous guess at how many bytes a process can touch in a millisecond.
const FASTEST_GROWTH: usize = GIB / 128;
/// A pass is followed by a rest of this many times its duration, up to [`LONGEST_REST`].
const REST_PER_COST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(1);

/// How long to rest after a pass that took `cost`, to stay within a twentieth of a core.
pub fn rest_after(cost: Duration) -> Duration {
    cost.saturating_mul(REST_PER_COST).min(LONGEST_REST)
}

#[derive(Default)]
pub struct Schedule {
    /// The last pass's start, plus the busy interval.
    soonest: Duration,
    /// No pass is due before this, unless one is awaited.
    earliest: Duration,
    /// One is due at this time, or sooner if the root's usage is `swing` away from `tracked`.
    latest: Duration,
    tracked: usize,
    swing: usize,
    /// How long the root's usage may go unwatched.
    nap: Duration,
}

impl Schedule {
    /// The schedule after a pass that began at `now` and took `cost`, if nothing is known of memory.
    pub fn blind(config: &Config, now: Duration, cost: Duration) -> Self {
        let earliest = now.saturating_add(config.busy_interval.max(rest_after(cost)));
        let latest = now.saturating_add(config.idle_interval).max(earliest);
        let soonest = now.saturating_add(config.busy_interval);
        Self { soonest, earliest, latest, tracked: 0, swing: usize::MAX, nap: Duration::MAX }
    }

    /// Brings the next pass forward as far as `status` calls for. `last` is the status before.
    pub fn watch(&mut self, config: &Config, status: &Status, last: Option<Status>, is_busy: bool) {
        if is_busy || status.level > Level::Normal {
            self.latest = self.earliest;
        }
        let room = reported(status.room(Level::Soft));
        // A fall counts too, since the allocator may keep those pages while it takes others.
        (self.tracked, self.swing) = (status.tracked, room / 2);
        let is_still = last.is_some_and(|last| last.tracked.abs_diff(status.tracked) <= room / 64);
        let shortest = if is_still { config.idle_interval / STILL_NAPS } else { Duration::ZERO };
        let time_to_fill = Duration::from_millis((room / FASTEST_GROWTH) as u64);
        self.nap = time_to_fill.max(shortest).max(config.busy_interval);
    }

    pub fn until_busy_interval_ends(&self, now: Duration) -> Duration {
        self.soonest.saturating_sub(now)
    }

    /// How long to sleep, if the root holds `tracked` and a charge `is_waiting` for real memory.
    pub fn rest(&self, now: Duration, tracked: usize, is_waiting: bool) -> Duration {
        if is_waiting || tracked.abs_diff(self.tracked) > self.swing {
            self.earliest.saturating_sub(now)
        } else {
            self.latest.saturating_sub(now).min(self.nap)
        }
    }
}
