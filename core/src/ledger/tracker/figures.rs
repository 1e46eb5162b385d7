//! Reading a tracker's figures, and changing its settings.

use super::{Ledger, Tracker};
use crate::ledger::base::bytes::CAPACITY;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{Account, Deferring, Event, Form, MAX_DEPTH, Totals};
use crate::ledger::port::Platform;
use crate::ledger::seam::Seam;

impl<P: Platform, S: Seam> Tracker<'_, P, S> {
    /// The bytes in use, in one load. It leaves out what threads have deferred, so it may be off
    /// in either direction, by at most `cpus × budget + threads × buffer` and `threads × cap`.
    #[inline]
    pub fn used(&self) -> usize {
        self.account().used()
    }

    /// The bytes in use, with what every thread has deferred. It visits each thread that has a
    /// lease on this tracker.
    pub fn used_exact(&self) -> usize {
        if Ledger::<P, S>::HAS_LEASES { self.exactly(Account::used) } else { self.used() }
    }

    /// What threads have deferred: [`used_exact`](Self::used_exact) less [`used`](Self::used).
    /// Unlike `used_exact`, it leaves those bytes deferred.
    pub fn deferred(&self) -> isize {
        let _deferred = self.ledger.defer_kills();
        self.ledger.form.deferred(self.id)
    }

    /// The most bytes that were in use since the tracker was built, or since
    /// [`reset_peak`](Self::reset_peak). It visits each thread that has a lease on this tracker.
    ///
    /// It is exact if the tracker is charged and credited only in its own scope, by one thread at
    /// a time. Promise 6 has the other cases.
    pub fn peak(&self) -> usize {
        if Ledger::<P, S>::HAS_LEASES {
            self.exactly(|account| account.raise_peak(account.used()));
        }
        self.flushed_peak()
    }

    /// The [`peak`](Self::peak) without what threads have deferred. It takes no lock, so a signal
    /// handler may call it.
    pub fn flushed_peak(&self) -> usize {
        self.account().peak()
    }

    /// Starts this tracker's [`peak`](Self::peak) again from its present usage, as for the peak of
    /// each interval. Its ancestors and descendants keep theirs.
    pub fn reset_peak(&self) {
        self.exactly(Account::reset_peak);
    }

    /// How many charges this tracker itself has refused.
    pub fn refusals(&self) -> usize {
        self.account().refusals.load(Relaxed)
    }

    /// The events at and beneath this tracker since it was built.
    ///
    /// [`Fixed`](crate::Fixed) storage counts only those of present trackers, and no forced bytes.
    /// There, each tracker's own cancellations and failed checkpoints stop at 255.
    pub fn totals(&self) -> Totals {
        let _deferred = self.ledger.defer_kills();
        let mut totals: Totals = self.ledger.form.events(self.id);
        if !Ledger::<P, S>::HAS_LEASES {
            self.descendants(MAX_DEPTH).for_each(|it| totals += self.ledger.form.events(it.id));
        }
        totals
    }

    /// The tracker's own limit.
    pub fn limit(&self) -> Option<usize> {
        let limit: isize = self.account().limit();
        (limit < CAPACITY).then_some(limit as usize)
    }

    /// Sets or lifts the limit. A limit below the usage is allowed, and refuses new charges.
    pub fn set_limit(&self, limit: Option<usize>) {
        self.exactly(|account| account.set_limit(limit));
    }

    /// Changes the [cap](super::Builder::cap). `None` restores the default.
    pub fn set_cap(&self, cap: Option<usize>) {
        let _deferred = self.ledger.defer_kills();
        self.ledger.form.set_cap(self.id, cap);
    }

    /// Changes the [refusal threshold](super::Builder::refuse_from). `None` removes it.
    pub fn set_refuse_from(&self, size: Option<usize>) {
        // A lease copies the threshold when it is opened, so the recall must come after the store.
        self.locked(|account| account.set_threshold(size));
        self.exactly(|_| ());
    }

    /// See [`Form::exactly`].
    #[inline]
    pub(crate) fn exactly<R>(&self, f: impl FnOnce(&Account<S::TrackerState>) -> R) -> R {
        let _deferred = self.ledger.defer_kills();
        self.ledger.form.exactly(self.id, f)
    }

    /// See [`Form::locked`].
    #[inline]
    pub(crate) fn locked<R>(&self, f: impl FnOnce(&Account<S::TrackerState>) -> R) -> R {
        self.ledger.form.locked(self.id, f)
    }

    /// Counts an event of this tracker.
    pub(crate) fn count(&self, event: Event) {
        self.ledger.form.count(self.id, event);
    }
}
