//! Who is charged for a request, and whether the request may be refused.

use super::Ledger;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{Caution, ROOT};
use crate::ledger::port::{Context, Platform, ScopeState};
use crate::ledger::seam::Seam;

/// What a [`Payer`] decides about one request.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The tracker to charge.
    pub id: u32,
    pub is_refusable: bool,
    /// It is the request that [`Ledger::refusable`] awaits.
    pub is_awaited: bool,
    /// It is forced, but goes to the seam if it does not fit.
    pub is_intercepted: bool,
}

/// A way to tell whose a request is.
pub trait Payer: Copy {
    /// Whether the current scope pays, and not a tracker that the caller has a handle on.
    const IS_SCOPE: bool = true;

    /// The terms of a request of `size` bytes.
    fn terms<P: Platform, S: Seam>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        size: usize,
    ) -> Terms;

    /// The tracker to charge, if a request of `size` bytes in this `scope` may be deferred without
    /// asking for its [terms](Self::terms).
    fn deferrable(self, scope: ScopeState, size: usize) -> Option<(u32, Caution)>;
}

/// The caller names the tracker, on which it has a handle, and says whether it can take a refusal.
#[derive(Clone, Copy)]
pub struct NamedTracker {
    pub id: u32,
    pub is_refusable: bool,
}

impl Payer for NamedTracker {
    const IS_SCOPE: bool = false;

    #[inline(always)]
    fn terms<P: Platform, S: Seam>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        _: usize,
    ) -> Terms {
        let is_refusable: bool =
            self.is_refusable && !ledger.visible_scope(context).has(ScopeState::REFUSALS_OFF);
        Terms { id: self.id, is_refusable, is_awaited: false, is_intercepted: false }
    }

    #[inline(always)]
    fn deferrable(self, _: ScopeState, _: usize) -> Option<(u32, Caution)> {
        Some((self.id, if self.is_refusable { Caution::Refusable } else { Caution::None }))
    }
}

/// A raw charge for the current scope.
#[derive(Clone, Copy)]
pub struct RawCharge {
    pub is_refusable: bool,
}

impl Payer for RawCharge {
    #[inline(always)]
    fn terms<P: Platform, S: Seam>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        _: usize,
    ) -> Terms {
        let scope: ScopeState = ledger.visible_scope(context);
        let is_refusable: bool = self.is_refusable && !scope.has(ScopeState::REFUSALS_OFF);
        Terms { id: scope.id, is_refusable, is_awaited: false, is_intercepted: false }
    }

    #[inline(always)]
    fn deferrable(self, scope: ScopeState, _: usize) -> Option<(u32, Caution)> {
        Some((scope.id, if self.is_refusable { Caution::Refusable } else { Caution::None }))
    }
}

/// A global allocator's request: the current scope's, or the root's unless `IS_TAGGED`. It is
/// forced unless `refusable` awaits it, or it reaches a tracker's threshold.
#[derive(Clone, Copy)]
pub struct CurrentScope<const IS_TAGGED: bool>;

impl<const IS_TAGGED: bool> Payer for CurrentScope<IS_TAGGED> {
    #[inline(always)]
    fn terms<P: Platform, S: Seam>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        size: usize,
    ) -> Terms {
        let scope: ScopeState = ledger.visible_scope(context);
        // A panic cannot take a refusal, and the symbols for its backtrace are kept for good.
        let is_panicking: bool = ledger.platform().is_panicking();
        let id: u32 = if IS_TAGGED && !is_panicking { scope.id } else { ROOT };
        let is_awaited: bool = scope.has(ScopeState::AWAITS_REQUEST)
            && context.is_some_and(|context| size >= context.request.get().size);
        let may_fail: bool = !scope.has(ScopeState::REFUSALS_OFF) && !is_panicking;
        let is_refusable: bool = may_fail
            && (is_awaited || ledger.accounts(id).any(|account| size >= account.threshold()));
        let is_intercepted: bool = S::INTERCEPTS
            && may_fail
            && !is_refusable
            && ledger.platform().interrupt_level() == 0
            && (scope.has(ScopeState::INTERCEPTED)
                || ledger.accounts(id).any(|account| account.is_intercepted.load(Relaxed)));
        Terms { id, is_refusable, is_awaited, is_intercepted }
    }

    #[inline(always)]
    fn deferrable(self, scope: ScopeState, size: usize) -> Option<(u32, Caution)> {
        let caution: Caution = match scope.has(ScopeState::INTERCEPTED) {
            true => Caution::Intercepted(size),
            false => Caution::Threshold(size),
        };
        let id: u32 = if IS_TAGGED { scope.id } else { ROOT };
        (!scope.has(ScopeState::AWAITS_REQUEST)).then_some((id, caution))
    }
}
