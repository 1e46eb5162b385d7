//! When to empty the threads' caches of freed blocks. That slows the threads several times over until
//! the next pass, so it is done only now and then, and only for more than 1% of the limit.

use core::time::Duration;

use super::status::difference;
use super::{Level, Status};

const WAIT: Duration = Duration::from_secs(1);

/// When an arbiter may next have the caches emptied.
#[derive(Default)]
pub struct Emptying {
    earliest: Duration,
}

impl Emptying {
    /// Whether to empty caches that hold `cached` bytes. If so, the wait for the next time begins.
    pub fn begins(&mut self, now: Duration, status: &Status, cached: usize) -> bool {
        let begins: bool = status.level > Level::Normal
            && difference(cached, 0) > status.one_percent()
            && now >= self.earliest;
        if begins {
            self.earliest = now.saturating_add(WAIT);
        }
        begins
    }
}
