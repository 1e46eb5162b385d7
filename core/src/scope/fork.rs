//! The ledger's part in `fork`.

use core::mem;

use super::parked::Parked;
use super::{Ledger, Storage};
use crate::batch::Stopped;
use crate::platform::{Platform, ScopeState};
use crate::sync::Relaxed;

/// A refusal or a sample might need the locks that the forking thread holds.
const FORKING: u32 = ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED;

/// A ledger that is ready for `fork`. The parent drops this afterwards, and the child calls
/// [`resume_in_child`](Self::resume_in_child).
#[must_use = "other threads go on when this is dropped"]
pub struct Fork<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    stopped: Stopped<'l, P, S>,
    flags: u32,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Makes other threads wait at the ledger's locks, so that a child gets a whole copy.
    ///
    /// Until the result is gone, this thread may allocate and free, and nothing is refused.
    /// Any other use of the ledger deadlocks. So does allocating, if this thread has no context or
    /// the table has no batch for it. Where there are interrupts, they must stay masked.
    pub fn prepare_fork(&self) -> Fork<'_, P, S> {
        let stopped = self.books.platform.with_context(|context| self.books.stop_others(context));
        Fork { ledger: self, stopped, flags: self.replace_flags(FORKING) }
    }

    /// Sets which of the flags in [`FORKING`] are on, and returns those that were.
    fn replace_flags(&self, flags: u32) -> u32 {
        self.books.platform.with_context(|context| {
            let Some(context) = context else { return 0 };
            let mut scope = context.scope.get();
            let before = scope.flags_among(FORKING);
            scope.set(FORKING, false);
            scope.set(flags, true);
            context.scope.set(scope);
            before
        })
    }
}

impl<P: Platform, S: Storage> Fork<'_, P, S> {
    /// Settles for the threads that did not come along. Their blocks stay charged, since the
    /// child has copies of them.
    ///
    /// # Safety
    /// No other context that has used this ledger ever runs again, as in a child of `fork`. Their
    /// batches are handed to new owners.
    ///
    /// ```compile_fail,E0133
    /// # use heapledger_core::{Ledger, Platform, Storage};
    /// fn without_a_fork<P: Platform, S: Storage>(ledger: &Ledger<P, S>) {
    ///     ledger.prepare_fork().resume_in_child();
    /// }
    /// ```
    pub unsafe fn resume_in_child(mut self) {
        self.stopped.retire_others();
        // The monitor did not come along, so nothing would ever lift its ceiling.
        self.ledger.books.tree.lock(self.ledger.root().node()).node.set_ceiling(None);
        // Parked futures may lie on those threads' stacks, which the child will reuse.
        let tree = &self.ledger.books.tree;
        for level in tree.occupied(0).filter(|at| !at.node.parked.load(Relaxed).is_null()) {
            let entry = tree.lock(level.node);
            core::iter::from_fn(|| Parked::pop(&entry)).for_each(mem::forget);
        }
    }
}

impl<P: Platform, S: Storage> Drop for Fork<'_, P, S> {
    fn drop(&mut self) {
        self.ledger.replace_flags(self.flags);
    }
}
