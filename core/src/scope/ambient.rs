//! Charges that name no tracker, as a global allocator's do, and asking for one to be refusable.

use super::{Ledger, Storage};
use crate::batch::{Admission, Refusal};
use crate::error::Error;
use crate::platform::{Context, Platform, ScopeState};
use crate::sync::unlikely;
use crate::tree::{Change, ROOT};

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// The fast path: counts `bytes` for the current scope, or for the root unless `in_scope`.
    /// Returns the slot that was charged.
    #[inline(always)]
    pub(crate) fn count_ambient(&self, in_scope: bool, bytes: isize) -> Option<u32> {
        self.books.platform.with_context(|context| {
            if !in_scope {
                if context?.is_all_root() {
                    return self.books.count_inline(context?, ROOT, bytes).then_some(ROOT);
                }
                unlikely();
            }
            // A scope that is asking for a refusable allocation matches no gate.
            let word = self.visible_word(context?)?;
            let word = if in_scope { word } else { (word < ScopeState::ASKING).then_some(ROOT)? };
            self.books.count_inline(context?, word, bytes).then_some(word)
        })
    }

    /// Has `decide` charge the current scope, or the root unless `in_scope`. It is told the slot,
    /// and whether a request of this size may be refused. Returns `None` if it is.
    #[inline(always)]
    pub(crate) fn decide_ambient<T>(
        &self,
        in_scope: bool,
        requested: usize,
        decide: impl FnOnce(Option<&Context>, u32, bool) -> Result<T, Refusal>,
    ) -> Option<T> {
        self.books.platform.with_context(|context| {
            let terms = self.terms(context, in_scope, requested);
            let outcome = decide(context, terms.slot(), terms.is_refusable());
            terms.answer(context, requested, outcome.as_ref().err());
            outcome.ok()
        })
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
        result.map_err(|_| match scope.refusal() {
            Some(depth) => self.current().refused(Refusal {
                depth,
                requested: scope.asked as isize,
                used: scope.refuser_used,
                limit: scope.refuser_limit,
            }),
            None if scope.is_asking() => Error::TooLarge,
            None => Error::OutOfMemory { requested: scope.asked },
        })
    }

    /// Whether an allocation that `f` makes reaches this ledger. With a `Box::new`, it tells
    /// whether the ledger's allocator is the global one.
    pub fn sees(&self, f: impl FnOnce()) -> bool {
        !self.without_refusals(|| self.ask(0, f)).1.is_asking()
    }

    #[inline(always)]
    fn refusals_are_on_in(&self, context: Option<&Context>) -> bool {
        !self.visible_scope(context).has(ScopeState::REFUSALS_OFF)
    }

    pub(crate) fn refusals_are_on(&self) -> bool {
        self.books.platform.with_context(|context| self.refusals_are_on_in(context))
    }

    /// The first of two steps of a charge whose caller names the tracker.
    #[inline]
    pub(crate) fn admit(&self, change: Change, refusable: bool) -> Result<Admission, Refusal> {
        self.books.platform.with_context(|context| {
            self.books.admit(context, change, refusable && self.refusals_are_on_in(context))
        })
    }

    /// The whole of such a charge, where nothing can fail afterwards.
    #[inline(always)]
    pub(crate) fn charge_at_once(&self, change: Change, refusable: bool) -> Result<(), Refusal> {
        self.books.platform.with_context(
            // Out of line, it would load the change in wider pieces than were stored, and stall.
            #[inline(always)]
            |context| {
                self.books.charge(context, change, refusable && self.refusals_are_on_in(context))
            },
        )
    }
}
