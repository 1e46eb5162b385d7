//! What a tracker stores besides its counters: little in firmware, and more where there are batches.

use core::ops::Deref;

use super::entry::Lending;
use super::node::Bound;
use super::table::{Absent, Table};
use super::totals::Inherited;
use super::work::Work;
use crate::sync::{
    AtomicBool, AtomicIsize, AtomicUsize, CacheLine, Empty, Lock, OneLine, Relaxed, Shared,
    impl_empty,
};
use crate::text::Name;

/// The part of a tracker that depends on the kind of ledger.
pub trait Extras: Empty + Send + Sync + 'static {
    /// What the name is given as.
    type Name<'n>: Deref<Target = str> + Copy;
    /// Types with the alignments of the tracker, and of its counters.
    type Align: Empty + Send + Sync;
    type Line: Empty + Send + Sync;
    /// It has one item if there are batches.
    type Lending: Table<Item = Lock<Lending>> + Send;

    fn full(&self) -> Option<&Full>;

    /// # Safety
    /// The name is not set while the reference lives.
    unsafe fn name(&self) -> &str;

    /// # Safety
    /// Nothing else reads or sets the name meanwhile.
    unsafe fn set_name(&self, name: Self::Name<'_>);
}

/// Firmware's extras: a borrowed name.
pub struct Lean {
    name: Shared<Option<&'static str>>,
}
impl_empty!([] Lean { name });

impl Extras for Lean {
    type Name<'n> = &'static str;
    type Align = ();
    type Line = ();
    type Lending = Absent<Lock<Lending>>;

    #[inline]
    fn full(&self) -> Option<&Full> {
        None
    }

    unsafe fn name(&self) -> &str {
        // SAFETY: the caller rules out writers.
        unsafe { self.name.get() }.unwrap_or_default()
    }

    unsafe fn set_name(&self, name: &'static str) {
        // SAFETY: the caller has exclusive access.
        unsafe { self.name.replace(Some(name)) };
    }
}

/// The extras of a ledger with batches. What is seldom written comes first.
#[repr(C)]
pub struct Full {
    /// One more than the tracker's own cap, or 0 for the default.
    pub(super) cap: AtomicIsize,
    pub(super) limit: Bound,
    pub(super) ceiling: Bound,
    /// Whether `held` is above the bound. It spares descendants a look at the counters' line.
    pub(super) overdrawn: AtomicBool,
    /// Whether `allocations` is kept.
    pub counting: AtomicBool,
    /// In the root: whether the ledger has a sampler.
    pub sampled: AtomicBool,
    name: Shared<Name>,
    pub(super) serial: AtomicUsize,
    pub allocations: AtomicUsize,
    /// The last step of the peak that a sampler was told of.
    pub reported_peak: AtomicUsize,
    pub(super) forced_past_limit: AtomicUsize,
    pub(super) inherited: Inherited,
    pub work: Work,
}
impl_empty!([] Full {
    cap, limit, ceiling, overdrawn, counting, sampled, allocations, reported_peak, forced_past_limit,
    inherited, serial, work, name
});

impl Full {
    #[inline]
    pub fn is_counting(&self) -> bool {
        self.counting.load(Relaxed)
    }

    #[inline]
    pub fn is_sampled(&self) -> bool {
        self.sampled.load(Relaxed)
    }

    /// Whether something needs to see each allocation in the tracker.
    #[inline]
    pub(super) fn is_watched(&self) -> bool {
        self.is_counting() || self.is_sampled()
    }
}

impl Extras for Full {
    type Name<'n> = &'n str;
    type Align = CacheLine;
    type Line = OneLine;
    type Lending = [Lock<Lending>; 1];

    #[inline]
    fn full(&self) -> Option<&Full> {
        Some(self)
    }

    unsafe fn name(&self) -> &str {
        // SAFETY: the caller rules out writers.
        unsafe { self.name.get() }.as_str()
    }

    unsafe fn set_name(&self, name: &str) {
        // SAFETY: the caller has exclusive access.
        unsafe { self.name.replace(Name::of(name)) };
    }
}
