//! What a node stores besides its counters: little in firmware, and more where there are batches.

use core::ops::Deref;

use super::interception::Interception;
use super::links::LinkWord;
use super::node::{Bound, Settings};
use super::totals::AtomicTotals;
use super::work::Work;
use crate::sync::{
    Absent, AtomicBool, AtomicIsize, AtomicU16, AtomicU32, AtomicUsize, CacheLine, Empty, OneLine,
    Optional, Present, Relaxed, Shared, impl_empty,
};
use crate::text::Name;

/// The part of a node that depends on the kind of ledger.
pub trait Extras: Empty + Send + Sync + 'static {
    /// Whether this is [`Full`].
    const IS_FULL: bool;
    /// What a name is given as.
    type Name<'n>: Deref<Target = str> + Copy;
    /// What a link to another node is stored in.
    type Link: LinkWord;
    /// Types with the alignments of a node, and of its counters.
    type NodeAlign: Empty + Send + Sync;
    type CountersAlign: Empty + Send + Sync;
    /// A field that only a ledger with [`Full`] extras has.
    type IfFull<T: Empty + Send + Sync>: Optional<T>;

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
    const IS_FULL: bool = false;
    type Name<'n> = &'static str;
    type Link = AtomicU16;
    type NodeAlign = ();
    type CountersAlign = ();
    type IfFull<T: Empty + Send + Sync> = Absent;

    #[inline(always)]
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

/// The extras of a ledger with batches. What descendants read comes first, and is seldom written.
#[repr(C)]
pub struct Full {
    /// One more than the tracker's own cap, or 0 for the default.
    pub(super) cap: AtomicIsize,
    pub(super) limit: Bound,
    /// Whether `held` is above the bound. It spares descendants a read of the counters' cache line.
    pub(super) is_overdrawn: AtomicBool,
    interception: IfIntercept,
    watch: IfSample,
    name: Shared<Name>,
    /// Rises each time that a slot is taken, and so tells apart two trackers that had the same.
    pub serial: AtomicUsize,
    pub(super) totals: AtomicTotals,
    work: IfArbiter,
}
impl_empty!([] Full { cap, limit, is_overdrawn, interception, watch, name, serial, totals, work });

// A leaf that is off takes no room in a node.
#[cfg(feature = "arbiter")]
type IfArbiter = Present<Work>;
#[cfg(not(feature = "arbiter"))]
type IfArbiter = Absent;
#[cfg(feature = "intercept")]
type IfIntercept = Present<Interception>;
#[cfg(not(feature = "intercept"))]
type IfIntercept = Absent;
#[cfg(feature = "sample")]
type IfSample = Present<Watch>;
#[cfg(not(feature = "sample"))]
type IfSample = Absent;

/// What sampling and counting keep for one tracker.
pub struct Watch {
    /// Whether `allocations` is kept.
    pub is_counting: AtomicBool,
    /// In the root: the interval that contexts count down, or 0 if the ledger has no sampler.
    pub sample_interval: AtomicU32,
    pub allocations: AtomicUsize,
    /// The last step of the peak that a sampler was told of.
    pub reported_peak: AtomicUsize,
}
impl_empty!([] Watch { is_counting, sample_interval, allocations, reported_peak });

impl Full {
    #[inline(always)]
    pub fn interception(&self) -> Option<&Interception> {
        self.interception.get()
    }

    #[inline(always)]
    pub fn watch(&self) -> Option<&Watch> {
        self.watch.get()
    }

    #[inline(always)]
    pub fn work(&self) -> Option<&Work> {
        self.work.get()
    }

    /// [`Self::work`], for the code that exists only where that does.
    #[cfg(feature = "arbiter")]
    pub fn arbiter_work(&self) -> &Work {
        &self.work.0
    }

    /// Forgets the slot's last tracker, and takes the settings of a new one.
    #[inline]
    pub(super) fn reset(&self, settings: &Settings) {
        self.totals.reset();
        self.work().inspect(|work| work.reset(settings.work));
        if let Some(watch) = self.watch() {
            watch.is_counting.store(false, Relaxed);
            watch.allocations.store(0, Relaxed);
            watch.reported_peak.store(0, Relaxed);
        }
    }
}

impl Extras for Full {
    const IS_FULL: bool = true;
    type Name<'n> = &'n str;
    type Link = AtomicU32;
    type NodeAlign = CacheLine;
    type CountersAlign = OneLine;
    type IfFull<T: Empty + Send + Sync> = Present<T>;

    #[inline(always)]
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
