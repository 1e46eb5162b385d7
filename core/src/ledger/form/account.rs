//! What both forms store for each tracker.

use crate::ledger::base::bytes::{CAPACITY, countable, reported, saturated};
use crate::ledger::base::error::Cause;
use crate::ledger::base::hint::unlikely;
use crate::ledger::base::sync::{
    AtomicBool, AtomicIsize, AtomicU8, AtomicU16, AtomicU32, AtomicWord, Empty, Relaxed, impl_empty,
};
use crate::ledger::base::waiters::Waiters;

/// What a new tracker is given besides its name.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub limit: Option<usize>,
    pub cap: Option<usize>,
    pub threshold: Option<usize>,
    pub is_intercepted: bool,
}

/// Why a tracker's work is stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stop {
    pub cause: Cause,
    /// Whether the tracker may run again once the shortage is over.
    pub is_temporary: bool,
    /// For a shortage, the depth of the tracker that was short.
    pub limit_depth: u8,
}

/// One tracker's figures and settings.
///
/// Anybody may read a field. Unless its comment says otherwise, a field is written only under the
/// form's lock for the account. All zeros is the root with no limit, so some fields are complements.
#[repr(C)]
pub struct Account<D> {
    /// The bytes that have reached the tracker. It is negative while frees are ahead of charges.
    used: AtomicIsize,
    peak: AtomicWord,
    /// [`CAPACITY`] less the limit.
    limit: AtomicIsize,
    /// The complement of the least size that a global allocator may refuse in this tracker.
    threshold: AtomicWord,
    pub refusals: AtomicWord,
    /// The futures to wake when the tracker is cancelled.
    pub waiters: Waiters,
    /// The parent's id.
    parent: AtomicU32,
    /// How often the tracker has passed its limit. It wraps.
    pub overruns: AtomicU16,
    depth: AtomicU8,
    /// A packed [`Stop`], or 0.
    stop: AtomicU8,
    /// While any bit is set, every checkpoint at and beneath the tracker goes to the seam.
    pub alerts: AtomicU8,
    /// Whether forced requests that do not fit go to the seam, here and in descendants.
    pub is_intercepted: AtomicBool,
    /// Builders of children set it, without a lock.
    pub has_had_child: AtomicBool,
    /// Whether the program's last handle has gone. Whoever gives the program a new one clears it.
    pub is_dropped: AtomicBool,
    /// The storage of the features above the seam.
    pub state: D,
}
impl_empty!([D: Empty] Account<D> {
    used, peak, limit, threshold, refusals, waiters, parent, overruns, depth, stop, alerts,
    is_intercepted, has_had_child, is_dropped, state
});

impl<D> Account<D> {
    /// Forgets the last tracker that had this account, and hangs a new one beneath `parent`.
    #[inline(always)]
    pub fn start(&self, parent_id: u32, parent: &Self, settings: &Settings) {
        // Every charge beneath the parent may read this cache line, so it is written only once.
        if !parent.has_had_child.load(Relaxed) {
            parent.has_had_child.store(true, Relaxed);
        }
        self.used.store(0, Relaxed);
        self.peak.store(0, Relaxed);
        self.refusals.store(0, Relaxed);
        self.parent.store(parent_id, Relaxed);
        self.overruns.store(0, Relaxed);
        self.depth.store(parent.depth() + 1, Relaxed);
        self.stop.store(0, Relaxed);
        self.alerts.store(0, Relaxed);
        self.has_had_child.store(false, Relaxed);
        self.is_dropped.store(false, Relaxed);
        self.is_intercepted.store(settings.is_intercepted, Relaxed);
        self.set_limit(settings.limit);
        self.set_threshold(settings.threshold);
    }

    /// Takes the account out of the tree.
    #[inline(always)]
    pub fn vacate(&self) {
        self.depth.store(0, Relaxed);
    }

    #[inline(always)]
    pub fn parent(&self) -> u32 {
        self.parent.load(Relaxed)
    }

    /// It is 0 for the root, and for an account that is not in the tree.
    #[inline(always)]
    pub fn depth(&self) -> u8 {
        self.depth.load(Relaxed)
    }

    /// The count as it is stored, for arithmetic that wraps.
    #[inline(always)]
    pub fn count(&self) -> isize {
        self.used.load(Relaxed)
    }

    /// The usage to report.
    #[inline]
    pub fn used(&self) -> usize {
        reported(self.count())
    }

    #[inline(always)]
    pub fn add(&self, bytes: isize) {
        self.used.store(self.count().wrapping_add(bytes), Relaxed);
    }

    /// [`Self::add`] and [`Self::raise_peak`], with one load of the count.
    #[inline(always)]
    pub fn add_and_raise_peak(&self, bytes: isize) {
        let count: isize = self.count().wrapping_add(bytes);
        self.used.store(count, Relaxed);
        if count as usize > self.peak() {
            // A negative count is reported as 0, which is no peak.
            if reported(count) == 0 {
                return unlikely();
            }
            self.peak.store(count as usize, Relaxed);
        }
    }

    #[inline]
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Notes that the usage has been `used` at some moment (promise 6).
    #[inline(always)]
    pub fn raise_peak(&self, used: usize) {
        if used > self.peak() {
            self.peak.store(used, Relaxed);
        }
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.used(), Relaxed);
    }

    /// The limit, or [`CAPACITY`].
    #[inline(always)]
    pub fn limit(&self) -> isize {
        CAPACITY - self.limit.load(Relaxed)
    }

    #[inline]
    pub fn set_limit(&self, limit: Option<usize>) {
        self.limit.store(CAPACITY - limit.and_then(countable).unwrap_or(CAPACITY), Relaxed);
    }

    #[inline(always)]
    pub fn is_over_limit(&self) -> bool {
        saturated(self.count()) > self.limit()
    }

    #[inline(always)]
    pub fn threshold(&self) -> usize {
        !self.threshold.load(Relaxed)
    }

    #[inline]
    pub fn set_threshold(&self, threshold: Option<usize>) {
        self.threshold.store(!threshold.unwrap_or(usize::MAX), Relaxed);
    }

    #[inline(always)]
    pub fn count_refusal(&self) {
        self.refusals.store(self.refusals.load(Relaxed).saturating_add(1), Relaxed);
    }

    #[inline(always)]
    pub fn count_overrun(&self) {
        self.overruns.store(self.overruns.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// The tracker's own stop. Its descendants share the fate, but not this field.
    pub fn stop(&self) -> Option<Stop> {
        let bits: u8 = self.stop.load(Relaxed);
        let cause: Cause = Cause::from_code(bits & 0x7)?;
        Some(Stop { cause, is_temporary: bits & 0x8 != 0, limit_depth: bits >> 4 })
    }

    pub fn set_stop(&self, stop: Option<Stop>) {
        let pack = |it: Stop| it.cause as u8 | u8::from(it.is_temporary) << 3 | it.limit_depth << 4;
        self.stop.store(stop.map_or(0, pack), Relaxed);
    }

    /// Whether the tracker is neither stopped nor on alert.
    #[inline(always)]
    pub fn is_calm(&self) -> bool {
        self.stop.load(Relaxed) | self.alerts.load(Relaxed) == 0
    }
}
