//! Entering and leaving scopes.
//!
//! A scope owns a handle on its tracker (T3), so it cannot dangle wherever and whenever it ends.

use core::mem::{self, ManuallyDrop};
use core::ptr;

use super::{Ledger, Storage, Tracker};
use crate::platform::{Context, Platform, ScopeState};
use crate::tree::Table;

/// The scope of a task that is not running. See [`Ledger::swap_scope`].
///
/// A new task's is made from its tracker, with `Scope::from`.
pub struct Scope<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    /// Owns a handle on its slot.
    state: ScopeState,
}

impl<'l, P: Platform, S: Storage> From<Tracker<'l, P, S>> for Scope<'l, P, S> {
    #[inline]
    fn from(tracker: Tracker<'l, P, S>) -> Self {
        let tracker = ManuallyDrop::new(tracker);
        Self { ledger: tracker.ledger, state: ScopeState::of(tracker.slot) }
    }
}

impl<P: Platform, S: Storage> Drop for Scope<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        drop(Tracker { ledger: self.ledger, slot: self.state.slot() });
    }
}

/// Restores a scope when dropped. It is private, so none can be held across an `await`.
pub(crate) struct Entered<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    outer: ScopeState,
}

impl<P: Platform, S: Storage> Drop for Entered<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        let mut left = self.outer;
        self.ledger.swap_state(&mut left);
        drop(Scope { ledger: self.ledger, state: left });
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// The scope that the running code sees. A handler does not see the one that it interrupted.
    #[inline(always)]
    pub(crate) fn visible_scope(&self, context: Option<&Context>) -> ScopeState {
        let level = self.books.platform.interrupt_level();
        let scope = context.map(|context| context.scope.get());
        scope.filter(|scope| scope.is_visible_at(level)).unwrap_or(ScopeState::ROOT)
    }

    /// [`ScopeState::word`], unless a handler has interrupted the scope.
    #[inline(always)]
    pub(crate) fn visible_word(&self, context: &Context) -> Option<u32> {
        let scope = context.scope.get();
        scope.is_visible_at(self.books.platform.interrupt_level()).then_some(scope.word)
    }

    /// The tracker whose scope the running code is in.
    pub fn current(&self) -> Tracker<'_, P, S> {
        let platform = &self.books.platform;
        platform.with_context(|context| Tracker::retain(self, self.visible_scope(context).slot()))
    }

    /// Makes `next` the scope of the running context, and returns the one that it had. A kernel
    /// or a fiber library calls this on each switch, and stores the result with the old task.
    /// Under an OS a fiber must stay on one thread, since the compiler may keep the address of that
    /// thread's context across the switch.
    ///
    /// Where nothing is swapped, `next` comes back: it is another ledger's, or there is no context.
    #[inline(always)]
    pub fn swap_scope<'l>(&'l self, mut next: Scope<'l, P, S>) -> Scope<'l, P, S> {
        if ptr::eq(self, next.ledger) {
            self.swap_state(&mut next.state);
        }
        next
    }

    /// Swaps the context's state with `state`.
    #[inline(always)]
    fn swap_state(&self, state: &mut ScopeState) {
        self.books.platform.with_context(
            #[inline(always)]
            |context| {
                if let Some(context) = context {
                    self.books.switch(context, context.scope.get().slot(), state.slot());
                    state.swap_with(&context.scope);
                }
            },
        );
    }

    /// Enters the scope that `inner` makes of the visible one. If that is another tracker's, the
    /// caller has a handle on it for longer than it has the result.
    #[inline]
    pub(crate) fn enter(&self, inner: impl FnOnce(&mut ScopeState)) -> Entered<'_, P, S> {
        let platform = &self.books.platform;
        let outer = platform.with_context(|context| {
            let Some(context) = context else { return ScopeState::ROOT };
            let mut state = self.visible_scope(Some(context)).nested(platform.interrupt_level());
            if S::Batches::EXISTS {
                // A handler that has interrupted an observer must not call it, in any scope.
                state.set(ScopeState::UNOBSERVED, context.scope.get().has(ScopeState::UNOBSERVED));
            }
            inner(&mut state);
            mem::forget(Tracker::retain(self, state.slot()));
            let outer = context.scope.replace(state);
            if outer.slot() != state.slot() {
                self.books.switch(context, outer.slot(), state.slot());
            }
            outer
        });
        Entered { ledger: self, outer }
    }

    /// Runs `f` with refusals off: refusable charges are granted and counted, as forced ones are.
    /// It is for clean-up that must allocate. Checkpoints still fail.
    pub fn without_refusals<R>(&self, f: impl FnOnce() -> R) -> R {
        let _entered = self.enter(|scope| scope.set(ScopeState::REFUSALS_OFF, true));
        f()
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Runs `f`, and charges this tracker for what the running thread allocates meanwhile.
    ///
    /// Scopes nest, and the innermost counts. To keep something off a query's account, make it
    /// in an ancestor's scope. For a future, use [`run`](Self::run).
    #[inline]
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        let _entered = self.ledger.enter(|scope| scope.word = self.slot);
        f()
    }
}
