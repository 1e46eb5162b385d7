//! Stopping a tracker's work, and waking the futures that do that work.

use super::Tracker;
use crate::ledger::base::error::{Cause, Error, Grounds};
use crate::ledger::base::sync::Relaxed;
use crate::ledger::base::waiters::repeat_despite_panic;
use crate::ledger::form::{Event, MAX_DEPTH, Stop};
use crate::ledger::port::Platform;
use crate::ledger::seam::{Review, Seam};

impl<P: Platform, S: Seam> Tracker<'_, P, S> {
    /// Stops the work of this tracker and its descendants, for good: their checkpoints fail, and
    /// futures in [`run`](Self::run) are woken and end. Charges are still counted as before.
    pub fn cancel(&self) {
        self.end(Cause::Requested);
    }

    /// Ends a request's other tasks when the request itself is done, as [`cancel`](Self::cancel)
    /// does. Their error has [`Cause::Finished`], and no cancellation is counted.
    pub fn finish(&self) {
        self.end(Cause::Finished);
    }

    fn end(&self, cause: Cause) {
        let _deferred = self.ledger.defer_kills();
        self.stop(Stop { cause, is_temporary: false, limit_depth: 0 }, || true);
        self.wake_subtree();
    }

    /// Whether this tracker or an ancestor is cancelled or finished. An unmarked tracker that was
    /// stopped for a shortage counts only until the shortage is over.
    pub fn is_cancelled(&self) -> bool {
        let _deferred = self.ledger.defer_kills();
        self.lineage().any(|tracker| tracker.own_stop().is_some())
    }

    /// Stores a stop, unless the tracker has one that lasts as long. `confirm` runs under the
    /// account's lock just before, and may veto the stop. Returns whether the stop was stored. The
    /// caller then [wakes](Self::wake_subtree) the work.
    pub(crate) fn stop(&self, stop: Stop, confirm: impl FnOnce() -> bool) -> bool {
        let is_new: bool = self.exactly(|account| {
            let is_new: bool =
                account.stop().is_none_or(|old| old.is_temporary && !stop.is_temporary)
                    && confirm();
            if is_new {
                account.set_stop(Some(stop));
            }
            is_new
        });
        if is_new && stop.cause != Cause::Finished {
            self.count(Event::Cancellation);
        }
        is_new
    }

    /// Wakes the futures that are parked in this tracker and its descendants.
    pub(crate) fn wake_subtree(&self) {
        let mut rest = self.descendants(MAX_DEPTH);
        let mut at: Option<Self> = Some(self.clone());
        repeat_despite_panic(|| {
            // SAFETY: this is under the account's lock, which is its list's.
            match at.as_ref()?.locked(|account| unsafe { account.waiters.pop() }) {
                Some(waker) => waker.wake(),
                None => at = rest.next(),
            }
            Some(())
        });
    }

    /// This tracker's own stop, with the grounds for it. A stop whose shortage is over ends here.
    pub(crate) fn own_stop(&self) -> Option<(Stop, Option<Grounds>)> {
        let stop: Stop = self.account().stop()?;
        if !stop.cause.is_shortage() {
            return Some((stop, None));
        }
        match S::review_stop(self) {
            Review::Holds(grounds) => Some((stop, grounds)),
            Review::Ended => self.locked(|account| {
                // The program may have cancelled the tracker for good meanwhile.
                account.set_stop(account.stop().filter(|now| *now != stop));
                Some((account.stop()?, None))
            }),
        }
    }

    /// Fails if this tracker or an ancestor is stopped, and names the nearest that is.
    pub(crate) fn check_cancelled(&self) -> Result<(), Error> {
        self.lineage().try_for_each(|stopped| {
            let Some((Stop { cause, limit_depth, .. }, grounds)) = stopped.own_stop() else {
                return Ok(());
            };
            let limit_depth: Option<u8> = cause.is_shortage().then_some(limit_depth);
            Err(Error::Cancelled { tracker: stopped.path(), cause, grounds, limit_depth })
        })
    }

    /// While an alert is on, every checkpoint at and beneath this tracker goes to the seam, and so does
    /// every refusable charge. Each feature has a `bit` of its own.
    pub(crate) fn set_alert(&self, bit: u8, is_on: bool) {
        if (self.account().alerts.load(Relaxed) & bit != 0) != is_on {
            self.exactly(|account| {
                let others: u8 = account.alerts.load(Relaxed) & !bit;
                account.alerts.store(others | if is_on { bit } else { 0 }, Relaxed);
            });
        }
    }
}
