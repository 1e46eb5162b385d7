//! What the caller of an isolated call waits on.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, OnceLock};
use std::task::Waker;

use super::lock;
use crate::{Error, Tracker};

/// A call is settled once, by whichever comes first: its end, a request that does not fit, its
/// deadline, or a stop of its tracker.
pub struct Call {
    pub tracker: Tracker,
    /// Whether another isolated call made it, and may be waiting for it with a thread of the pool.
    pub is_nested: bool,
    verdict: OnceLock<Result<(), Error>>,
    waker: Mutex<Option<Waker>>,
}

impl Call {
    pub const fn new(tracker: Tracker, is_nested: bool) -> Self {
        Self { tracker, is_nested, verdict: OnceLock::new(), waker: Mutex::new(None) }
    }

    /// Returns whether this was the first verdict. It neither allocates nor wakes the caller.
    pub fn settle(&self, verdict: Result<(), Error>) -> bool {
        self.verdict.set(verdict).is_ok()
    }

    pub fn is_settled(&self) -> bool {
        self.verdict.get().is_some()
    }

    pub fn verdict(&self) -> Option<Result<(), Error>> {
        self.verdict.get().cloned()
    }

    /// The caller reads the verdict after this, and [`wake`](Self::wake) follows the verdict. So
    /// whichever takes the lock second sees what the other did.
    pub fn set_waker(&self, waker: &Waker) {
        let waker: Waker = waker.clone();
        let _replaced: Option<Waker> = lock(&self.waker).replace(waker);
    }

    /// Wakes the caller of a settled call. A waker that panics must not end a thread of the pool.
    pub fn wake(&self) {
        let waker: Option<Waker> = lock(&self.waker).take();
        _ = panic::catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake)));
    }
}
