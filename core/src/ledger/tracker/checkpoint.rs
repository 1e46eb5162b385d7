//! Checkpoints: where work is stopped (promise 4).

use core::task::Poll;

use super::{Ledger, Tracker};
use crate::ledger::base::bytes::reported;
use crate::ledger::base::error::Error;
use crate::ledger::form::{Account, Deferring, Event, Form};
use crate::ledger::port::{Context, Platform, ScopeState};
use crate::ledger::seam::{Caller, Seam};

impl<P: Platform, S: Seam> Ledger<P, S> {
    /// Tells the work in the current scope whether to stop. Forced charges are never refused, so
    /// a long loop calls this to keep them from going far past a limit.
    ///
    /// If an ancestor is over its limit, this cancels victims beneath that ancestor, which may be
    /// other work. That runs wakers, so it is not for a context that must not run a user's code. If
    /// room is on its way, this first waits a moment for that room, except in a future's poll.
    ///
    /// # Errors
    /// [`Error::Cancelled`] if the tracker or an ancestor is cancelled. [`Error::OverLimit`] if the
    /// tracker is over its own limit now, or if an ancestor is over and has no room for this work.
    /// [`Error::MemoryShort`] if real memory has none.
    #[inline]
    pub fn checkpoint(&self) -> Result<(), Error> {
        let calm: Option<u32> = self.with_context(|context: Option<&Context>| {
            let id: u32 = self.visible_scope(context).id;
            self.form.is_calm(context, id).then_some(id)
        });
        if calm.is_some_and(|id| self.passes_at_once(id)) { Ok(()) } else { self.check_closely() }
    }

    /// The rest of a checkpoint that the [form](Form::is_calm) has found calm.
    #[inline(always)]
    pub(crate) fn passes_at_once(&self, id: u32) -> bool {
        let is_calm = |it: &Account<S::TrackerState>| it.is_calm() && !it.is_over_limit();
        (Self::HAS_LEASES || self.accounts(id).all(is_calm)) && S::is_calm(self, id)
    }

    #[cold]
    fn check_closely(&self) -> Result<(), Error> {
        let _deferred = self.defer_kills();
        self.current().check_closely()
    }
}

impl<P: Platform, S: Seam> Tracker<'_, P, S> {
    /// The [checkpoint](Ledger::checkpoint) of this tracker, whichever scope is current.
    ///
    /// # Errors
    /// Those of a checkpoint in its scope.
    #[inline]
    pub fn checkpoint(&self) -> Result<(), Error> {
        if self.is_calm() { Ok(()) } else { self.check_closely() }
    }

    /// Whether a checkpoint has nothing to look into. If the path is not calm, this thread's charges
    /// are flushed.
    #[inline]
    pub(super) fn is_calm(&self) -> bool {
        let ledger: &Ledger<P, S> = self.ledger;
        ledger.with_context(|context| ledger.form.is_calm(context, self.id))
            && ledger.passes_at_once(self.id)
    }

    /// Decides a checkpoint that is not calm. See [`Seam::judge`].
    #[cold]
    pub(super) fn judge(
        &self,
        caller: Caller<'_>,
        patience: &mut S::Patience,
    ) -> Poll<Result<(), Error>> {
        let _deferred = self.ledger.defer_kills();
        self.ledger.form.settle();
        self.check_cancelled()?;
        S::judge(self, caller, patience).map_err(|error| self.failed(error))
    }

    #[cold]
    fn check_closely(&self) -> Result<(), Error> {
        let may_sleep: bool = !self.ledger.scope_has(ScopeState::POLLING);
        let mut patience: S::Patience = S::Patience::default();
        loop {
            if let Poll::Ready(outcome) = self.judge(Caller::Thread { may_sleep }, &mut patience) {
                return outcome;
            }
        }
    }

    /// This tracker's usage, if that is more than its limit. The figure is exact near the limit.
    pub(crate) fn usage_over_limit(&self) -> Option<usize> {
        self.ledger.form.usage_over_limit(self.id)
    }

    /// The error of work that is stopped because this tracker holds `used` bytes.
    pub(crate) fn over_limit(&self, used: usize) -> Error {
        let (limit, limit_depth) = (reported(self.account().limit()), self.account().depth());
        Error::OverLimit { tracker: self.path(), used, limit, limit_depth }
    }

    /// Counts a checkpoint of this tracker that fails with `error`.
    pub(super) fn failed(&self, error: Error) -> Error {
        match error {
            Error::OverLimit { limit_depth, .. } => {
                self.ancestor_at(limit_depth).count(Event::FailedCheckpoint)
            }
            Error::MemoryShort { .. } => self.ledger.root().count(Event::FailedCheckpoint),
            _ => {}
        }
        error
    }
}
