//! How the pool's threads are shared, so that one tenant's calls cannot starve another's.
//!
//! Any call may start while fewer than [`OPEN`] are running. Beyond those there is a reserve, for
//! calls beneath a tracker that has only a [`FEW`]. The nearer that tracker is to the root, the more
//! of the reserve is open to it. So a tenant that floods the pool, whether through one tracker or
//! through a new child for each call, always leaves threads that its siblings can have.

use std::collections::HashMap;

use super::call::Call;
use super::path;
use crate::Tracker;

const OPEN: usize = 512;
const FEW: usize = 8;
/// A nested call may use all of it, a child of the root half, a grandchild a quarter, and so on.
const RESERVE: usize = 1024;

#[derive(Default)]
pub struct Shares {
    all: usize,
    /// The calls at or beneath each tracker that has any, but for the root.
    calls: HashMap<Tracker, usize>,
}

impl Shares {
    pub fn has_room_for(&self, call: &Call) -> bool {
        let Some(beyond) = self.all.checked_sub(OPEN) else { return true };
        let has_reserve = |tracker: Tracker| {
            beyond < RESERVE >> tracker.depth()
                && self.calls.get(&tracker).is_none_or(|calls| *calls < FEW)
        };
        (call.is_nested && beyond < RESERVE) || Self::sharers(call).any(has_reserve)
    }

    pub fn add(&mut self, call: &Call) {
        self.all += 1;
        Self::sharers(call).for_each(|tracker| *self.calls.entry(tracker).or_default() += 1);
    }

    pub fn remove(&mut self, call: &Call) {
        self.all -= 1;
        for tracker in Self::sharers(call) {
            match self.calls.get_mut(&tracker) {
                Some(calls) if *calls > 1 => *calls -= 1,
                _ => _ = self.calls.remove(&tracker),
            }
        }
    }

    fn sharers(call: &Call) -> impl Iterator<Item = Tracker> {
        path(&call.tracker).filter(|tracker| tracker.depth() > 0)
    }
}
