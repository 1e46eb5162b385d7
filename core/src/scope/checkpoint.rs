//! Checkpoints and cancellation: where work is stopped (promise 4).

use super::{Ledger, Storage, Tracker};
use crate::error::{Cause, Error};
use crate::platform::Platform;
use crate::tree::reported;

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Tells the work in the current scope whether to stop. Forced charges are never refused, so
    /// a long loop calls this to keep them from going far past a limit.
    ///
    /// If an ancestor is over its limit, this cancels one victim beneath it, which may be other
    /// work. That runs wakers, so it is not for a context that must not run a user's code.
    ///
    /// # Errors
    /// [`Error::Cancelled`] if the tracker or an ancestor is cancelled, and [`Error::OverLimit`]
    /// if the tracker is over its own limit now.
    pub fn checkpoint(&self) -> Result<(), Error> {
        self.books.platform.with_context(|context| {
            if let Some(context) = context {
                self.books.notice_recalls(context);
            }
        });
        self.current().check()
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Stops the work of this tracker and its descendants, for good: their checkpoints fail, and
    /// futures in [`run`](Self::run) are woken and end. Charges are still counted as before.
    pub fn cancel(&self) {
        let (books, node) = (&self.ledger.books, self.node());
        let now = node.work().and_then(|_| books.platform.now());
        books.locked(|_| {
            if let Some(work) = node.work().filter(|_| node.cause().is_none()) {
                work.cancelled_at.set(now);
            }
            node.cancel(Cause::Requested);
        });
        self.wake_cancelled();
    }

    /// Whether this tracker or an ancestor is cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.tree().path(self.slot).any(|level| level.node.cause().is_some())
    }

    /// A checkpoint for this tracker.
    #[inline]
    pub(super) fn check(&self) -> Result<(), Error> {
        let mut path = self.tree().path(self.slot);
        if path.any(|level| level.node.is_overdrawn() || level.node.cause().is_some()) {
            self.check_closely()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn check_closely(&self) -> Result<(), Error> {
        self.check_cancelled()?;
        let books = &self.ledger.books;
        if let Some(used) = books.over_limit(self.level()) {
            let (used, limit) = (reported(used), reported(self.node().limit()));
            return Err(Error::OverLimit { tracker: self.path(), used, limit });
        }
        // Only the nearest is relieved, since its victim's bytes count for those above it too.
        let mut ancestors = self.tree().path(self.slot).skip(1);
        if let Some(over) = ancestors.find(|level| books.over_limit(*level).is_some())
            && let Some(victim) = self.ledger.cancel_victim(over)
        {
            victim.wake_cancelled();
        }
        self.check_cancelled()
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), Error> {
        for level in self.tree().path(self.slot) {
            if let Some(cause) = level.node.cause() {
                // SAFETY: this handle keeps every slot on its path (T3).
                let tracker = unsafe { self.tree().path_text(level.slot) };
                let work = level.node.work().filter(|_| cause != Cause::Requested);
                let grounds = work.and_then(|work| self.ledger.books.locked(|_| work.grounds()));
                return Err(Error::Cancelled { tracker, cause, grounds });
            }
        }
        Ok(())
    }
}
