//! Entering and leaving scopes.
//!
//! Whatever holds a [`ScopeState`] owns a handle on its tracker: a context, a [`Scope`], or the
//! frame of an inner scope. So a scope cannot dangle, wherever and whenever it ends.

use core::mem::ManuallyDrop;
use core::ptr;

use super::{Ledger, Storage, Tracker};
use crate::charging::Charging;
use crate::platform::{Context, Platform, Request, ScopeState};
use crate::tree::Extras;

/// The scope of a task that is not running. See [`Ledger::swap_scope`].
///
/// A new task's is made from its tracker, with `Scope::from`.
pub struct Scope<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    state: ScopeState,
    request: Request,
}

impl<'l, P: Platform, S: Storage> From<Tracker<'l, P, S>> for Scope<'l, P, S> {
    #[inline]
    fn from(tracker: Tracker<'l, P, S>) -> Self {
        let tracker = ManuallyDrop::new(tracker);
        Self {
            ledger: tracker.ledger,
            state: ScopeState::new(tracker.id, 0),
            request: Request::NONE,
        }
    }
}

impl<P: Platform, S: Storage> Drop for Scope<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.ledger.release(self.state.id());
        self.ledger.release(self.request.refuser.saturating_sub(1));
    }
}

/// Restores the outer scope when it is dropped.
struct Frame<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    outer: ScopeState,
}

impl<P: Platform, S: Storage> Drop for Frame<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        let (ledger, outer) = (self.ledger, self.outer);
        let left = ledger.with_context(|context| {
            let Some(context) = context else { return outer.id() };
            let inner = context.scope.get();
            let asker = if inner.has(ScopeState::SHARES_REQUEST) { inner } else { outer };
            context.scope.set(outer.asking(asker.is_asking()));
            ledger.charging.switch(context, inner.id(), outer.id());
            inner.id()
        });
        ledger.release(left);
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// The scope that the running code is in. A handler is not in the one that it interrupted.
    #[inline(always)]
    pub(crate) fn visible_scope(&self, context: Option<&Context>) -> ScopeState {
        let level = self.platform().interrupt_level();
        let scope = context.map(|context| context.scope.get());
        scope.filter(|scope| scope.is_visible_at(level)).unwrap_or(ScopeState::ROOT)
    }

    /// The tracker whose scope the running code is in.
    pub fn current(&self) -> Tracker<'_, P, S> {
        self.with_context(|context| self.handle(self.visible_scope(context).id()))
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
            self.with_context(
                #[inline(always)]
                |context| {
                    let Some(context) = context else { return };
                    self.charging.switch(context, context.scope.get().id(), next.state.id());
                    next.state = context.scope.replace(next.state);
                    next.request.swap_with(&context.request);
                },
            );
        }
        next
    }

    /// Runs `f` in the scope of the tracker `id`, on which the caller has a handle, or with `None`
    /// in a new scope of the current tracker. Every scope but a task's first is entered here.
    ///
    /// `adjust` is given the new state, and the outer one if the running code is in that.
    #[inline]
    pub(crate) fn in_scope<R>(
        &self,
        id: Option<u32>,
        adjust: impl FnOnce(ScopeState, Option<ScopeState>) -> ScopeState,
        f: impl FnOnce() -> R,
    ) -> R {
        let deferred = self.defer_kills();
        let outer = self.with_context(|context| {
            let Some(context) = context else { return ScopeState::ROOT };
            let (outer, level) = (context.scope.get(), self.platform().interrupt_level());
            let visible = Some(outer).filter(|outer| outer.is_visible_at(level));
            let from = visible.unwrap_or(ScopeState::ROOT);
            // A handler that has interrupted an observer must not call it, in any scope.
            let unobserved =
                if S::Extras::IS_FULL { outer.among(ScopeState::UNOBSERVED) } else { 0 };
            let id = id.unwrap_or(from.id());
            let inner = ScopeState::new(id, level)
                .with(from.among(ScopeState::REFUSALS_OFF | ScopeState::INTERCEPTED) | unobserved);
            self.retain(id);
            context.scope.set(adjust(inner, visible));
            if outer.id() != id {
                self.charging.switch(context, outer.id(), id);
            }
            outer
        });
        let _frame = Frame { ledger: self, outer };
        deferred.except_in(outer.id(), f)
    }

    /// Runs `f` with refusals off: refusable charges are granted and counted, as forced ones are.
    /// It is for clean-up that must allocate. Checkpoints still fail.
    pub fn without_refusals<R>(&self, f: impl FnOnce() -> R) -> R {
        self.in_scope(None, |inner, _| inner.with(ScopeState::REFUSALS_OFF), f)
    }

    /// Whether a refusable charge may be refused here, or is inside
    /// [`without_refusals`](Self::without_refusals).
    #[inline(always)]
    pub(crate) fn are_refusals_on(&self, context: Option<&Context>) -> bool {
        !self.visible_scope(context).has(ScopeState::REFUSALS_OFF)
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Runs `f`, and charges this tracker for what the running thread allocates meanwhile.
    ///
    /// Scopes nest, and the innermost counts. To keep something off a query's account, make it
    /// in an ancestor's scope. For a future, use [`run`](Self::run).
    ///
    /// A stackful coroutine or generator that yields inside `f` leaves its thread in this scope. So
    /// whatever resumes it must call [`Ledger::swap_scope`] before and after, as a kernel does for
    /// a task. Without that, bytes go to the wrong tracker, though nothing is unsound.
    #[inline]
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        let share_request = |inner: ScopeState, outer: Option<ScopeState>| match outer {
            Some(outer) if outer.is_asking() => inner.asking(true).with(ScopeState::SHARES_REQUEST),
            _ => inner,
        };
        self.ledger.in_scope(Some(self.id), share_request, f)
    }
}
