//! Who is charged for a request, and whether it may be refused.

use super::{Ledger, Storage};
use crate::platform::{Context, Platform, ScopeState};
use crate::tree::ROOT;
use crate::tree::interception::OptIn;

/// What a [`Payer`] decides about one request.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The tracker to charge.
    pub id: u32,
    pub is_refusable: bool,
    /// It is the request that [`Ledger::refusable`] is asking about.
    pub is_asked_about: bool,
    /// It is forced, but goes to the port if it does not fit.
    pub is_intercepted: bool,
}

/// A way to tell whose a request is.
pub trait Payer: Copy {
    fn terms<P: Platform, S: Storage>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        size: usize,
    ) -> Terms;
}

/// The caller names the tracker, on which it has a handle, and says whether it can take a refusal.
#[derive(Clone, Copy)]
pub struct NamedTracker {
    pub id: u32,
    pub is_refusable: bool,
}

impl Payer for NamedTracker {
    #[inline(always)]
    fn terms<P: Platform, S: Storage>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        _: usize,
    ) -> Terms {
        let is_refusable = self.is_refusable && ledger.are_refusals_on(context);
        Terms { id: self.id, is_refusable, is_asked_about: false, is_intercepted: false }
    }
}

/// A raw charge for the current scope. The scope has a handle on its tracker, so none is taken.
#[derive(Clone, Copy)]
pub struct RawCharge {
    pub is_refusable: bool,
}

impl Payer for RawCharge {
    #[inline(always)]
    fn terms<P: Platform, S: Storage>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        _: usize,
    ) -> Terms {
        let scope: ScopeState = ledger.visible_scope(context);
        let is_refusable: bool = self.is_refusable && !scope.has(ScopeState::REFUSALS_OFF);
        Terms { id: scope.id(), is_refusable, is_asked_about: false, is_intercepted: false }
    }
}

/// A global allocator's request: the current scope's, or the root's unless `IS_TAGGED`. It is
/// forced unless the scope is asking about it, or it reaches a tracker's threshold.
#[derive(Clone, Copy)]
pub struct CurrentScope<const IS_TAGGED: bool>;

impl<const IS_TAGGED: bool> Payer for CurrentScope<IS_TAGGED> {
    #[inline(always)]
    fn terms<P: Platform, S: Storage>(
        self,
        ledger: &Ledger<P, S>,
        context: Option<&Context>,
        size: usize,
    ) -> Terms {
        let scope = ledger.visible_scope(context);
        // A panic cannot take a refusal, and the symbols for its backtrace are kept for good.
        let is_panicking: bool = ledger.platform().is_panicking();
        let id = if IS_TAGGED && !is_panicking { scope.id() } else { ROOT };
        let is_asked_about =
            scope.is_asking() && context.is_some_and(|it| size >= it.request.get().size);
        let is_refusable = !scope.has(ScopeState::REFUSALS_OFF)
            && !is_panicking
            && (is_asked_about || ledger.tree().reaches_threshold(id, size));
        let is_intercepted = cfg!(feature = "intercept")
            && (scope.has(ScopeState::INTERCEPTED)
                || ledger.tree().node_of(id).has(OptIn::Intercept))
            && !is_refusable
            && !scope.has(ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED)
            && ledger.platform().interrupt_level() == 0
            && !is_panicking;
        Terms { id, is_refusable, is_asked_about, is_intercepted }
    }
}
