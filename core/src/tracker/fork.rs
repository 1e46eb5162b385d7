//! Keeping the ledger whole across `fork` (promise 7).
//!
//! The forking thread holds the ledger's lock and every other batch's. By T1 no other thread then
//! holds any lock, so the child gets a copy with no update half made. Its own batch stays free,
//! because other fork handlers may allocate.

use core::marker::PhantomData;
use core::{iter, mem};

use super::{Ledger, Storage};
use crate::charging::Deferring;
use crate::platform::{Context, Platform, ScopeState};
use crate::sync::Guard;
use crate::tree::Slots;

/// A refusal or a sample might need the locks that the forking thread holds.
const FORKING: u32 = ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED;

/// A ledger that is ready for `fork`. The parent drops this afterwards, and the child calls
/// [`resume_in_child`](Self::resume_in_child), each in the scope where it was made.
#[must_use = "other threads go on when this is dropped"]
pub struct Fork<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    ledger_lock: Guard<'l, Slots>,
    /// What stands for the forking thread's batch, until the others are unlocked.
    own_batch: Option<usize>,
    /// Those of [`FORKING`] that were not on already.
    flags_added: u32,
    /// The flags are in this thread's context.
    not_send: PhantomData<*const ()>,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Makes other threads wait at the ledger's locks, so that a child gets a whole copy.
    ///
    /// Until the result is gone, this thread may allocate and free, and nothing is refused. Any
    /// other use of the ledger deadlocks, and dropping a tracker's last handle is one. So does
    /// allocating, if this thread has no context or the table has no batch for it. Where there are
    /// interrupts, they must stay masked.
    pub fn prepare_fork(&self) -> Fork<'_, P, S> {
        self.with_context(|context| {
            let own = self.charging.batch_for_fork(context);
            let ledger_lock = self.tree().lock_ledger();
            self.charging.lock_other_batches(&ledger_lock, own);
            let flags_added = context.map_or(0, |Context { scope, .. }| {
                FORKING & !scope.replace(scope.get().with(FORKING)).among(FORKING)
            });
            let own_batch = Some(own);
            Fork { ledger: self, ledger_lock, own_batch, flags_added, not_send: PhantomData }
        })
    }
}

impl<P: Platform, S: Storage> Fork<'_, P, S> {
    /// Settles for the threads that did not come along: flushes what they deferred, and drops their
    /// reservations. Their blocks stay charged, since the child has copies of them. Every waiting
    /// future is forgotten, so one that the child keeps is woken only once it has been polled again.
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
        // SAFETY: the caller vouches for the other contexts.
        unsafe { self.unlock_other_batches(true) };
        let tree = self.ledger.tree();
        self.ledger.charging.recall_all(&self.ledger_lock);
        // The monitor did not come along, so nothing would ever lift its ceiling.
        tree.lock(tree.root()).set_ceiling(None);
        tree.real_memory().inspect(|real| real.forget());
        // A node with nothing to undo is not written, which would copy its page.
        let nodes = tree.occupied(&self.ledger_lock);
        for node in nodes.filter(|node| node.set_aside() != 0 || !node.waiters.is_empty()) {
            let mut locked = tree.lock(node);
            locked.add_held(-node.set_aside());
            // The waiting futures may lie on those threads' stacks, which the child will reuse.
            // SAFETY: this is under the node's lock, which is its list's.
            iter::from_fn(|| unsafe { node.waiters.pop() }).for_each(mem::forget);
        }
    }

    /// # Safety
    /// With `in_child`, no other context ever runs again.
    unsafe fn unlock_other_batches(&mut self, in_child: bool) {
        if let Some(own) = self.own_batch.take() {
            // SAFETY: `prepare_fork` locked them under this lock, and `take` lets this run once.
            self.ledger.with_context(|_| unsafe {
                self.ledger.charging.unlock_other_batches(&mut self.ledger_lock, own, in_child);
            });
        }
    }
}

impl<P: Platform, S: Storage> Drop for Fork<'_, P, S> {
    fn drop(&mut self) {
        // SAFETY: no batch is taken from its owner.
        unsafe { self.unlock_other_batches(false) };
        self.ledger.with_context(|context| {
            context.map(|Context { scope, .. }| scope.set(scope.get().without(self.flags_added)))
        });
    }
}
