//! The signed untracked counter: the half of a lease that its thread updates without a lock.
//!
//! Every access is a plain load or store. The fields are atomic only so that a recall can read the
//! count and close the range.

use super::peak::{Delta, NO_CHARGE};
use super::window::Window;
use crate::ledger::base::hint::unlikely;
use crate::ledger::base::sync::{
    Acquire, AtomicBool, AtomicIsize, AtomicU16, AtomicU32, Relaxed, Release, impl_empty, load_own,
};
use crate::ledger::form::{Caution, SMALL_BELOW};

/// A closed range has its `max` this far below 0 and its `min` this far above. So no count is in
/// range, even after every child lease has repaid its window.
const CLOSED: isize = isize::MAX / 4;

/// All zeros is a counter whose range is empty, so nothing can be deferred in it.
#[repr(C, align(64))]
pub struct Counter {
    /// Charges less frees that neither the node nor the parent lease's count includes.
    count: AtomicIsize,
    /// The count's range: the part of the lease's window that no child lease has borrowed.
    max: AtomicIsize,
    min: AtomicIsize,
    /// The count when it was last propagated, and its highest after any charge since.
    propagated: AtomicIsize,
    high: AtomicIsize,
    /// The lease's tracker.
    id: AtomicU32,
    /// The least request of a global allocator that depends on the limits of the tracker's path.
    threshold: AtomicU32,
    /// The neighbours in the node's list of [holders](super::holders), under the node's lock.
    pub next_holder: AtomicU32,
    pub previous_holder: AtomicU32,
    /// Whether the slot is in the table's queue (invariant 8), and the next slot there.
    pub next_queued: AtomicU16,
    pub is_queued: AtomicBool,
    /// See invariant 5.
    is_validated: AtomicBool,
    /// Whether the lease has propagated a change that its node has not seen.
    needs_flush: AtomicBool,
}
impl_empty!([] Counter {
    count, max, min, propagated, high, id, threshold, next_holder, previous_holder, next_queued,
    is_queued, is_validated, needs_flush
});

/// A new count that was in range when it was prepared. A recall may come before it is stored.
#[must_use]
pub struct Update<'c>(&'c Counter, isize);

impl Update<'_> {
    #[inline(always)]
    pub fn store_charge(self) {
        let Self(counter, count) = self;
        // Release: partner of the Acquire in `delta`. A recall that sees this charge can see every
        // free that came before the charge.
        counter.count.store(count, Release);
        if count > counter.high() {
            counter.high.store(count, Relaxed);
        }
    }

    #[inline(always)]
    pub fn store_free(self) {
        self.0.count.store(self.1, Relaxed);
    }
}

/// A recall calls these methods too, under the table's lock.
impl Counter {
    #[inline(always)]
    pub fn id(&self) -> u32 {
        self.id.load(Relaxed)
    }

    #[inline(always)]
    pub fn is_validated(&self) -> bool {
        self.is_validated.load(Relaxed)
    }

    /// The change since the last propagation.
    #[inline(always)]
    pub fn delta(&self) -> Delta {
        // Acquire: partner of the Release in `store_charge`.
        let (count, start) = (self.count.load(Acquire), self.propagated.load(Relaxed));
        Delta { net: count - start, high: self.high.load(Relaxed) - start }
    }

    pub fn close(&self) {
        self.is_validated.store(false, Relaxed);
        self.set_range(Window { up: -CLOSED, down: -CLOSED });
    }
}

/// Only the table's thread calls these methods. They need no lock.
impl Counter {
    #[inline(always)]
    pub fn count(&self) -> isize {
        // SAFETY: only the table's thread writes the count.
        unsafe { load_own(&self.count) }
    }

    #[inline(always)]
    fn high(&self) -> isize {
        // SAFETY: only the table's thread writes the high point.
        unsafe { load_own(&self.high) }
    }

    #[inline(always)]
    pub fn prepare_charge(&self, bytes: isize) -> Option<Update<'_>> {
        let count: isize = self.count() + bytes;
        if count > self.max.load(Relaxed) {
            unlikely();
            return None;
        }
        Some(Update(self, count))
    }

    #[inline(always)]
    pub fn prepare_free(&self, bytes: isize) -> Option<Update<'_>> {
        let count: isize = self.count() - bytes;
        if count < self.min.load(Relaxed) {
            unlikely();
            return None;
        }
        Some(Update(self, count))
    }

    /// Whether a charge with this `caution` may be made without the lock. A charge that depends on the
    /// limits needs validation, and must be small, since it may be a late update (promise 3).
    #[inline(always)]
    pub fn allows(&self, caution: Caution) -> bool {
        match caution {
            Caution::None => true,
            Caution::Refusable => false,
            Caution::Threshold(size) if size < self.threshold() as usize => true,
            Caution::Threshold(size) | Caution::Intercepted(size) => {
                size < SMALL_BELOW && self.is_validated()
            }
        }
    }

    #[inline(always)]
    pub fn threshold(&self) -> u32 {
        self.threshold.load(Relaxed)
    }

    /// Whether there has been a charge since the last propagation.
    #[inline(always)]
    pub fn has_charge(&self) -> bool {
        self.high() != NO_CHARGE
    }

    #[inline(always)]
    pub fn has_delta(&self) -> bool {
        self.has_charge() || self.count() != self.propagated.load(Relaxed)
    }

    #[inline(always)]
    pub fn needs_flush(&self) -> bool {
        self.has_delta() || self.needs_flush.load(Relaxed)
    }
}

/// Only the table's thread calls these methods, under the table's lock.
impl Counter {
    #[inline(always)]
    pub fn range(&self) -> Window {
        Window { up: self.max.load(Relaxed), down: -self.min.load(Relaxed) }
    }

    #[inline(always)]
    pub fn set_range(&self, range: Window) {
        self.max.store(range.up, Relaxed);
        self.min.store(-range.down, Relaxed);
    }

    /// What the lease could lend once `bytes` are added. A side is negative if they do not fit.
    #[inline(always)]
    pub fn spare_after(&self, bytes: isize) -> Window {
        self.range() - Window::taken_by(self.count() + bytes)
    }

    #[inline(always)]
    pub fn assign(&self, id: u32, threshold: u32) {
        self.id.store(id, Relaxed);
        self.threshold.store(threshold, Relaxed);
        self.is_validated.store(false, Relaxed);
        self.reset(Window::NONE);
    }

    #[inline(always)]
    pub fn validate(&self) {
        self.is_validated.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn mark_propagated(&self) {
        self.propagated.store(self.count(), Relaxed);
        self.high.store(NO_CHARGE, Relaxed);
        self.needs_flush.store(true, Relaxed);
    }

    /// Adds bytes that have been propagated already, and so leaves the delta as it is.
    #[inline(always)]
    pub fn add_propagated(&self, bytes: isize) {
        self.count.store(self.count() + bytes, Relaxed);
        self.propagated.store(self.propagated.load(Relaxed) + bytes, Relaxed);
        if self.has_charge() {
            self.high.store(self.high() + bytes, Relaxed);
        }
    }

    #[inline(always)]
    pub fn reset(&self, range: Window) {
        self.count.store(0, Relaxed);
        self.propagated.store(0, Relaxed);
        self.high.store(NO_CHARGE, Relaxed);
        self.needs_flush.store(false, Relaxed);
        self.set_range(range);
    }
}
