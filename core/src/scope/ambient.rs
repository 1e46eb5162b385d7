//! Charges that name no tracker, as a global allocator's do: whose they are, and whether they may
//! be refused.

use super::{Ledger, Storage};
use crate::batch::{Admission, Refusal};
use crate::error::Error;
use crate::platform::{Context, Platform, ScopeState};
use crate::tree::{Change, ROOT};

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// The fast path: counts `bytes` for the current scope, or for the root unless `in_scope`.
    #[inline(always)]
    pub(crate) fn count_ambient(&self, in_scope: bool, bytes: isize) -> Option<(u32, Admission)> {
        self.books.platform.with_context(|context| {
            // A scope that is asking for a refusable allocation matches no focus.
            let word = self.visible_scope(context).word;
            let word = if in_scope { word } else { word & ScopeState::ASKING };
            let mark = self.books.count_inline(context?, word, bytes)?;
            Some((word, Admission::Counted { mark }))
        })
    }

    /// Admits the change that `for_owner` makes for the current scope, or for the root unless
    /// `in_scope`. Returns `None` if it is refused.
    #[inline]
    pub(crate) fn admit_ambient(
        &self,
        in_scope: bool,
        requested: usize,
        for_owner: impl FnOnce(u32) -> Change,
    ) -> Option<(Change, Admission)> {
        self.books.platform.with_context(|context| {
            let scope = self.visible_scope(context);
            let change = for_owner(if in_scope { scope.slot() } else { ROOT });
            let asked = scope.is_asking() && requested >= scope.asked;
            let refusable = !scope.refusals_off
                && (asked || requested >= self.books.tree.threshold(change.slot));
            let outcome = self.books.admit(context, change, refusable);
            if let Some(context) = context.filter(|_| asked) {
                self.answer(context, requested, outcome.err());
            }
            Some((change, outcome.ok()?))
        })
    }

    /// Leaves the outcome of an asked-for allocation where [`Self::ask`] looks for it.
    fn answer(&self, context: &Context, requested: usize, refusal: Option<Refusal>) {
        let mut scope = context.scope.get();
        (scope.word, scope.asked) = (scope.slot(), requested);
        if let Some(refusal) = refusal {
            scope.refused = Some(refusal.reason);
            scope.refused_at = self.books.tree.level(refusal.slot).depth as u8;
            (scope.asked, scope.refuser_used) = (refusal.requested as usize, refusal.used);
        }
        context.scope.set(scope);
    }

    /// Runs `f` in a scope that is asking, and returns what became of that scope.
    fn ask<R>(&self, at_least: usize, f: impl FnOnce() -> R) -> (R, ScopeState) {
        let _entered = self.enter(|scope| {
            scope.word |= ScopeState::ASKING;
            scope.asked = at_least;
        });
        (f(), self.books.platform.with_context(|context| self.visible_scope(context)))
    }

    /// Runs `f`, and lets the global allocator refuse its first request of `at_least` bytes or
    /// more. `f` must be able to take that, as `Vec::try_reserve` can.
    ///
    /// # Errors
    /// If `f` fails: [`Error::Refused`] or [`Error::OutOfMemory`] for that request, or
    /// [`Error::TooLarge`] if it made none.
    pub fn refusable<T, E>(
        &self,
        at_least: usize,
        f: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Error> {
        let (result, scope) = self.ask(at_least, f);
        result.map_err(|_| {
            let owner = self.current();
            let mut path = self.books.tree.path(owner.slot);
            match scope.refused.zip(path.find(|level| level.depth == scope.refused_at.into())) {
                Some((reason, level)) => owner.refused(Refusal {
                    slot: level.slot,
                    reason,
                    requested: scope.asked as isize,
                    used: scope.refuser_used,
                }),
                None if scope.is_asking() => Error::TooLarge,
                None => Error::OutOfMemory { requested: scope.asked },
            }
        })
    }

    /// Whether an allocation that `f` makes reaches this ledger. With a `Box::new`, it tells
    /// whether the ledger's allocator is the global one.
    pub fn sees(&self, f: impl FnOnce()) -> bool {
        !self.without_refusals(|| self.ask(0, f)).1.is_asking()
    }

    /// Admits a charge whose caller names the tracker.
    #[inline]
    pub(crate) fn admit(&self, change: Change, refusable: bool) -> Result<Admission, Refusal> {
        self.books.platform.with_context(|context| {
            let refusable = refusable && !self.visible_scope(context).refusals_off;
            self.books.admit(context, change, refusable)
        })
    }
}
