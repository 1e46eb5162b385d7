//! Who is stopped when memory is short (promise 4).
//!
//! | File | Job |
//! |---|---|
//! | `judge` | Decides a checkpoint, by the [ceiling](crate::ledger::tracker::ceiling) of each limit on its path |
//! | `search` | Chooses victims. The bound on a tracker does not depend on the search |
//! | `shortage` | Remembers a search, so that most checkpoints need none |
//! | `marks` | What a program says about its work, and what the work held at its last checkpoint |
//! | `arbiter/` | Real memory, reclamation and waiting for room. Only this needs the feature `arbiter` |

#[cfg(feature = "arbiter")]
pub mod arbiter;
mod judge;
mod marks;
mod search;
mod shortage;

pub(crate) use judge::{Patience, is_calm, judge, review_stop};
pub(crate) use marks::Marks;

use self::marks::{LastCheckpoint, Work};
use self::shortage::Shortage;
use crate::Storage;
use crate::features::Optional;
use crate::ledger::base::sync::{empty, impl_empty};

/// What policy stores in each tracker. In [`Fixed`](crate::Fixed) storage it is one word.
pub struct TrackerState<S: Storage> {
    last_checkpoint: LastCheckpoint,
    work: S::Spare<Work>,
    shortage: S::Spare<Shortage>,
    #[cfg(feature = "arbiter")]
    arbiter: S::Spare<arbiter::TrackerState>,
}
impl_empty!([S: Storage] TrackerState<S> = Self {
    last_checkpoint: empty!(),
    work: empty!(),
    shortage: empty!(),
    #[cfg(feature = "arbiter")]
    arbiter: empty!(),
});

impl<S: Storage> TrackerState<S> {
    #[inline]
    pub(crate) fn reset(&self, marks: &Marks) {
        self.last_checkpoint.forget();
        self.work.get().inspect(|work| work.reset(marks));
        self.shortage.get().inspect(|shortage| shortage.forget());
    }
}
