//! Who is stopped when memory is short.

#[allow(dead_code)]
mod config;
mod host;
mod marks;
#[allow(dead_code)]
mod status;

pub use config::{Config, ConfigError, Thresholds};
pub use host::{Event, Host};
pub use status::{Level, Reading, Status};

use core::marker::PhantomData;
use core::task::Waker;

pub(crate) use marks::{Marks, Work};

use crate::features::Optional;
use crate::ledger::base::sync::impl_empty;
use crate::ledger::seam::{Review, Verdict};
use crate::{Hooks, Ledger, Platform, Storage, Tracker};

#[doc(hidden)]
pub struct TrackerState<S: Storage> {
    pub(crate) work: S::Spare<Work>,
}
impl_empty!([S: Storage] TrackerState<S> { work });

impl<S: Storage> TrackerState<S> {
    pub(crate) fn reset(&self, marks: &Marks) {
        self.work.get().inspect(|work| work.reset(marks));
    }
}

#[doc(hidden)]
pub struct LedgerState<S: Storage> {
    storage: PhantomData<fn() -> S>,
}
impl_empty!([S: Storage] LedgerState<S> { storage });

#[doc(hidden)]
#[derive(Default)]
pub struct Patience;

impl Patience {
    pub(crate) fn wait<H: Hooks>(&mut self, _: Option<&Waker>) -> bool {
        false
    }
}

pub(crate) fn is_calm<P: Platform, S: Storage>(_: &Ledger<P, S>) -> bool {
    true
}

pub(crate) fn judge<P: Platform, S: Storage>(tracker: &Tracker<'_, P, S>) -> Verdict {
    tracker.judge_by_ceiling()
}

pub(crate) fn review_stop<P: Platform, S: Storage>(_: &Tracker<'_, P, S>) -> Review {
    Review::Holds(None)
}

pub(crate) fn forget_in_child<P: Platform, S: Storage>(_: &Ledger<P, S>) {}
