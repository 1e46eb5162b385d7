//! Whose a request to a global allocator is, and whether it may be refused.

use super::{Ledger, Storage};
use crate::batch::Refusal;
use crate::platform::{Context, Platform, ScopeState};
use crate::tree::ROOT;

/// A slot and two flags, in one register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Terms(u32);

impl Terms {
    const REFUSABLE: u32 = 1;
    /// The request is the one that the scope is asking about.
    const ASKED: u32 = 2;
    /// In place of the terms of a request that was refused.
    pub const REFUSED: Self = Self(u32::MAX);

    #[inline(always)]
    pub fn forced(slot: u32) -> Self {
        Self(slot << 2)
    }

    #[inline(always)]
    pub fn slot(self) -> u32 {
        self.0 >> 2
    }

    #[inline(always)]
    pub fn is_refusable(self) -> bool {
        self.0 & Self::REFUSABLE != 0
    }

    #[inline(always)]
    fn is_asked(self) -> bool {
        self.0 & Self::ASKED != 0
    }

    #[inline(always)]
    pub fn is_refused(self) -> bool {
        self == Self::REFUSED
    }

    /// If the scope asked about this request, leaves the outcome where
    /// [`Ledger::refusable`] looks for it.
    #[inline(always)]
    pub fn answer(self, context: Option<&Context>, requested: usize, refusal: Option<&Refusal>) {
        if let Some(context) = context.filter(|_| self.is_asked()) {
            let mut scope = context.scope.get();
            (scope.word, scope.asked) = (scope.slot(), requested);
            if let Some(refusal) = refusal {
                scope.set_refusal(refusal.depth);
                scope.asked = refusal.requested as usize;
                (scope.refuser_used, scope.refuser_limit) = (refusal.used, refusal.limit);
            }
            context.scope.set(scope);
        }
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// The terms of a request in the current scope. Unless `in_scope`, it is the root's.
    #[inline(always)]
    pub(crate) fn terms(&self, context: Option<&Context>, in_scope: bool, size: usize) -> Terms {
        let level = self.books.platform.interrupt_level();
        let mut terms = Terms::forced(ROOT);
        if let Some(scope) = context.map(|context| context.scope.get())
            && scope.is_visible_at(level)
        {
            if in_scope {
                terms = Terms::forced(scope.slot());
            }
            if scope.is_asking() && size >= scope.asked {
                terms.0 += Terms::ASKED;
            }
            if scope.has(ScopeState::REFUSALS_OFF) {
                return terms;
            }
        }
        if terms.is_asked()
            || self.books.tree.may_refuse(terms.slot(), size) && !self.books.platform.is_panicking()
        {
            terms.0 += Terms::REFUSABLE;
        }
        terms
    }
}
