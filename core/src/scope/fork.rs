//! The ledger's part in `fork`.

use core::mem;

use super::parked::Parked;
use super::{Ledger, Storage};
use crate::batch::Stopped;
use crate::platform::{Platform, ScopeState};
use crate::sync::Relaxed;

/// A ledger that is ready for `fork`. The parent drops this afterwards, and the child calls
/// [`resume_in_child`](Self::resume_in_child).
#[must_use = "other threads go on when this is dropped"]
pub struct Fork<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    stopped: Stopped<'l, P, S>,
    refusals_were_off: bool,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Makes other threads wait at the ledger's locks, so that a child gets a whole copy.
    ///
    /// Until the result is gone, this thread may allocate and free, and nothing is refused.
    /// Any other use of the ledger deadlocks. So does allocating, if this thread has no context or
    /// the table has no batch for it.
    pub fn prepare_fork(&self) -> Fork<'_, P, S> {
        let stopped = self.books.platform.with_context(|context| self.books.stop_others(context));
        // A refusable charge might need a recall, and so the locks that this thread holds.
        Fork { ledger: self, stopped, refusals_were_off: self.replace_refusals_off(true) }
    }

    fn replace_refusals_off(&self, off: bool) -> bool {
        self.books.platform.with_context(|context| {
            context.is_some_and(|context| {
                let mut scope = context.scope.get();
                let was_off = scope.has(ScopeState::REFUSALS_OFF);
                scope.set(ScopeState::REFUSALS_OFF, off);
                context.scope.set(scope);
                was_off
            })
        })
    }
}

impl<P: Platform, S: Storage> Fork<'_, P, S> {
    /// Settles for the threads that did not come along. Their blocks stay charged, since the
    /// child has copies of them.
    pub fn resume_in_child(mut self) {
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
        self.ledger.replace_refusals_off(self.refusals_were_off);
    }
}
