//! Keeping the ledger whole across `fork` (promise 7).

use core::marker::PhantomData;

use super::{Growing, Pages};
use crate::ledger::port::ScopeState;
use crate::{Hooks, Ledger, Platform};

/// Other fork handlers may allocate and cannot take a refusal, and an observer's locks may be held.
const FORKING: u32 = ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED;

/// A ledger that is ready for `fork`. The parent drops this afterwards, and the child calls
/// [`resume_in_child`](Self::resume_in_child), each in the scope where it was made.
#[must_use = "other threads go on when this is dropped"]
pub struct Fork<'l, P: Platform, M: Pages, H: Hooks = ()> {
    ledger: &'l Ledger<P, Growing<M, H>>,
    /// Those of [`FORKING`] that were not on already.
    flags_added: u32,
    /// The flags are in this thread's context.
    not_send: PhantomData<*const ()>,
}

impl<P: Platform, M: Pages, H: Hooks> Ledger<P, Growing<M, H>> {
    /// Makes other threads wait at the ledger's locks, so that a child gets a whole copy.
    ///
    /// Until the result is gone, this thread may go on using the ledger, and nothing is refused. A
    /// thread that has no context must not use the ledger meanwhile, and nor must an interrupt handler,
    /// which could wait for the call that it interrupted. A second call waits until the first result is
    /// gone, even on the same thread.
    pub fn prepare_fork(&self) -> Fork<'_, P, M, H> {
        self.with_context(|context| {
            self.form.close_for_fork(context);
            let flags_added: u32 = context.map_or(0, |context| {
                FORKING & !context.scope.replace(context.scope.get().with(FORKING)).among(FORKING)
            });
            Fork { ledger: self, flags_added, not_send: PhantomData }
        })
    }
}

#[cfg(not(loom))]
impl<P: Platform, M: Pages, H: Hooks> Fork<'_, P, M, H> {
    /// Settles for the threads that did not come along: flushes what they deferred, and drops their
    /// reservations. Their blocks stay charged, since the child has copies of them. Every waiting
    /// future is forgotten, so one that the child keeps is woken only once it has been polled again.
    ///
    /// # Safety
    /// No other context that has used this ledger ever runs again, as in a child of `fork`. Their
    /// tables of leases are handed to new owners.
    pub unsafe fn resume_in_child(self) {
        let ledger: &Ledger<P, Growing<M, H>> = self.ledger;
        // SAFETY: the gate is closed, and the caller vouches for the other contexts.
        ledger.with_context(|context| unsafe { ledger.form.forget_other_contexts(context) });
        drop(self);
        // The monitor did not come along, so nothing would ever lift its limit.
        crate::ledger::form::Deferring::set_real_limit(&ledger.form, None);
        #[cfg(feature = "arbiter")]
        ledger.forget_policy_in_child();
    }
}

impl<P: Platform, M: Pages, H: Hooks> Drop for Fork<'_, P, M, H> {
    fn drop(&mut self) {
        self.ledger.with_context(|context| {
            context.inspect(|context| {
                context.scope.set(context.scope.get().without(self.flags_added))
            });
            self.ledger.form.open_after_fork(context);
        });
    }
}
