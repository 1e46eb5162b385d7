//! Entering and leaving scopes.
//!
//! A scope borrows the handle that entered it, so entering touches nothing that threads share, and a
//! task that is killed inside a scope leaks nothing. A coroutine can leave a scope behind that
//! outlives its tracker. The id in that scope is then stale, which every user of the id allows for.

use core::mem::ManuallyDrop;
use core::ptr;

use super::{Ledger, Tracker};
use crate::ledger::base::hint::unlikely;
use crate::ledger::form::{Deferring, ROOT};
use crate::ledger::port::{Context, Platform, Request, ScopeState};
use crate::ledger::seam::Seam;

/// The scope of a task that is not running. See [`Ledger::swap_scope`].
///
/// A new task's is made from its tracker, with `Scope::from`.
pub struct Scope<'l, P: Platform, S: Seam> {
    ledger: &'l Ledger<P, S>,
    state: ScopeState,
    /// The tracker that the task began in, on which this owns a handle.
    home: u32,
    request: Request,
}

impl<'l, P: Platform, S: Seam> From<Tracker<'l, P, S>> for Scope<'l, P, S> {
    #[inline]
    fn from(tracker: Tracker<'l, P, S>) -> Self {
        let Tracker { ledger, id } = *ManuallyDrop::new(tracker);
        Self { ledger, state: ScopeState::new(id, 0), home: id, request: Request::NONE }
    }
}

impl<P: Platform, S: Seam> Drop for Scope<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.ledger.release(self.home);
        self.ledger.release(self.request.payer);
    }
}

/// Restores the outer scope when it is dropped.
struct Frame<'l, P: Platform, S: Seam> {
    ledger: &'l Ledger<P, S>,
    outer: ScopeState,
}

impl<P: Platform, S: Seam> Drop for Frame<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.restore();
    }
}

impl<P: Platform, S: Seam> Frame<'_, P, S> {
    #[inline]
    fn restore(&self) {
        self.ledger.switch(
            #[inline(always)]
            |context| {
                let request: u32 = ScopeState::SHARES_REQUEST | ScopeState::AWAITS_REQUEST;
                // This scope has made the request that the outer scope was waiting for.
                if context.scope.get().among(request) == ScopeState::SHARES_REQUEST {
                    unlikely();
                    return self.outer.without(ScopeState::AWAITS_REQUEST);
                }
                self.outer
            },
        );
    }
}

impl<P: Platform, S: Seam> Ledger<P, S> {
    /// The scope that the running code is in. A handler is not in the scope that it interrupted.
    #[inline(always)]
    pub(crate) fn visible_scope(&self, context: Option<&Context>) -> ScopeState {
        let level: u8 = self.platform().interrupt_level();
        let scope: Option<ScopeState> = context.map(|context| context.scope.get());
        scope.filter(|scope| scope.is_visible_at(level)).unwrap_or(ScopeState::ROOT)
    }

    /// Whether the running code's scope has any of these flags.
    #[inline]
    pub(crate) fn scope_has(&self, flags: u32) -> bool {
        self.with_context(|context| self.visible_scope(context).has(flags))
    }

    /// Gives the running context the scope that `next` returns. Returns the scope that the context had,
    /// or `None` if there is no context.
    #[inline(always)]
    fn switch(&self, next: impl FnOnce(&Context) -> ScopeState) -> Option<ScopeState> {
        let (left, must_settle): (ScopeState, bool) = self.with_context(
            #[inline(always)]
            |context| {
                let context: &Context = context?;
                let (left, next): (ScopeState, ScopeState) = (context.scope.get(), next(context));
                // A task that was preempted before it could settle may go on with another CPU. So the
                // switch to the next task asks too, even if both are in one scope.
                let ended: u32 = if left.id == next.id { ROOT } else { left.id };
                let must_settle: bool = self.form.leave(context, ended);
                if Self::HAS_LEASES {
                    context.counter.set(None);
                }
                context.scope.set(next);
                Some((left, must_settle))
            },
        )?;
        if must_settle {
            self.form.settle();
        }
        Some(left)
    }

    /// The tracker whose scope the running code is in.
    pub fn current(&self) -> Tracker<'_, P, S> {
        self.with_context(|context| self.tracker_of_scope(self.visible_scope(context).id))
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
            let left: Option<ScopeState> = self.switch(
                #[inline(always)]
                |context| {
                    next.home = context.home.replace(next.home);
                    next.request = context.request.replace(next.request);
                    next.state
                },
            );
            next.state = left.unwrap_or(next.state);
        }
        next
    }

    /// Runs `f` in the scope of the tracker `id`, on which the caller has a handle, or with `None`
    /// in a new scope of the current tracker. The new scope has these `flags` too.
    #[inline]
    pub(crate) fn in_scope<R>(&self, id: Option<u32>, flags: u32, f: impl FnOnce() -> R) -> R {
        let outer: Option<ScopeState> = self.switch(
            #[inline(always)]
            |context| {
                let visible: ScopeState = self.visible_scope(Some(context));
                let mut flags: u32 = flags | visible.among(ScopeState::INHERITED);
                // A handler that has interrupted an observer must not call it, in any scope.
                flags |= context.scope.get().among(ScopeState::UNOBSERVED);
                // `refusable` covers the trackers that its closure enters, but no forced clean-up.
                if visible.has(ScopeState::AWAITS_REQUEST) && flags & ScopeState::REFUSALS_OFF == 0
                {
                    unlikely();
                    flags |=
                        id.map_or(0, |_| ScopeState::AWAITS_REQUEST | ScopeState::SHARES_REQUEST);
                }
                let level: u8 = self.platform().interrupt_level();
                ScopeState::new(id.unwrap_or(visible.id), level).with(flags)
            },
        );
        let frame = Frame { ledger: self, outer: outer.unwrap_or(ScopeState::ROOT) };
        let result: R = f();
        // The compiler inlines this call, where it would leave a drop out of line.
        ManuallyDrop::new(frame).restore();
        result
    }

    /// Runs `f` with refusals off: refusable charges are granted and counted, as forced ones are.
    /// It is for clean-up that must allocate. Checkpoints still fail.
    pub fn without_refusals<R>(&self, f: impl FnOnce() -> R) -> R {
        self.in_scope(None, ScopeState::REFUSALS_OFF, f)
    }
}

impl<P: Platform, S: Seam> Tracker<'_, P, S> {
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
        self.scope_with(0, f)
    }

    #[inline]
    pub(crate) fn scope_with<R>(&self, flags: u32, f: impl FnOnce() -> R) -> R {
        self.ledger.in_scope(Some(self.id), flags, f)
    }
}
