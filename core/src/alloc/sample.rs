//! Watching allocations: sampling blocks, reporting peaks in steps, and counting.
//!
//! None of it is on the fast path. A context that is being watched is kept off that path.

use core::ops::RangeInclusive;
use core::ptr;

use crate::platform::{Context, Platform, ScopeState};
use crate::scope::{Ledger, Storage, Tracker};
use crate::sync::Relaxed;
use crate::text::Path;
use crate::tree::{Extras, reported, scatter};

/// Hears of the blocks that a [`Sampler`] picks.
///
/// It is called from inside the allocator, with no lock of the ledger held, and must not unwind.
/// It may allocate: its own blocks are the root's, are never refused and are not sampled.
pub trait Observer: Sync {
    /// A block was picked. A resize is a free and then an allocation.
    fn allocated(&self, sample: &Sample);

    /// A block that would be picked is about to be freed. It may be older than the sampler.
    fn freed(&self, address: usize);

    /// A tracker's peak has passed another multiple of the step. This is noticed at an allocation
    /// in or beneath the tracker, once a batch has published the peak.
    fn peak_stepped(&self, tracker: &Path, peak: usize) {
        let _ = (tracker, peak);
    }
}

/// One block that was picked.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// Where it starts.
    pub address: usize,
    /// Its size class.
    pub size: usize,
    /// The bytes that it stands for. Over many live blocks, the weights add up to their sizes.
    pub weight: usize,
    /// The tracker that was charged.
    pub tracker: Path,
}

impl Sample {
    /// Its weight under a longer interval, or `None` if that would not pick it. A longer interval
    /// picks only blocks that a shorter one does, so an observer can thin out what it has kept.
    pub fn weight_at(&self, interval: usize) -> Option<usize> {
        is_drawn(self.address, self.size, interval).then(|| self.size.max(interval))
    }
}

/// True for a share `size / interval` of addresses.
fn is_drawn(address: usize, size: usize, interval: usize) -> bool {
    (u128::from(scatter(address)) * interval as u128) >> 32 < size as u128
}

/// Which blocks to pick, and whom to tell. See [`Ledger::set_sampler`].
///
/// A hash of a block's address decides, so a free finds the same answer with nothing stored. An
/// address that is reused repeats its answer: that suits a profile of live blocks, and not a
/// count of allocations.
pub struct Sampler {
    /// One block is picked for about this many bytes, and every block at least this large is.
    pub interval: u32,
    /// Only blocks whose size class is in this range are picked.
    pub sizes: RangeInclusive<usize>,
    /// The step for [`Observer::peak_stepped`], or 0 for none.
    pub peak_step: usize,
    /// Whom to tell.
    pub observer: &'static dyn Observer,
}

impl Sampler {
    fn picks(&self, address: usize, size: usize) -> bool {
        self.sizes.contains(&size) && is_drawn(address, size, self.interval as usize)
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Starts sampling the blocks of this ledger's allocators, or stops with `None`. Other threads
    /// may still be in the old observer when this returns. [`Fixed`](crate::Fixed) storage has no
    /// sampler.
    pub fn set_sampler(&self, sampler: Option<&'static Sampler>) {
        let sampler = sampler.map_or(ptr::null(), ptr::from_ref);
        self.books.set_sampler(sampler.cast_mut().cast());
    }

    /// Runs `f` as an observer runs: in the root's scope, with refusals off, and unseen by the
    /// sampler. An observer's other code needs this while it holds the observer's locks.
    pub fn unobserved<R>(&self, f: impl FnOnce() -> R) -> R {
        let _entered = self.enter(|scope| {
            scope.word = crate::tree::ROOT;
            scope.set(ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED, true);
        });
        f()
    }

    #[inline]
    fn sampler(&self) -> Option<&'static Sampler> {
        // SAFETY: only `set_sampler` stores the pointer, from a `&'static Sampler`.
        unsafe { self.books.sampler().cast::<Sampler>().as_ref() }
    }

    /// Whether no observer is running here, not even beneath an interrupt handler. Without a
    /// context there is no telling.
    fn may_observe(&self) -> bool {
        let is_free = |context: &Context| !context.scope.get().has(ScopeState::UNOBSERVED);
        self.books.platform.with_context(|context| context.is_some_and(is_free))
    }

    fn observe(&self, f: impl FnOnce()) {
        if self.may_observe() {
            self.unobserved(f);
        }
    }

    /// Notes a block that `slot` has just been charged for, through a handle.
    #[inline]
    pub(super) fn note_allocated(&self, slot: u32, block: *mut u8, size: usize) {
        if self.books.is_watched() {
            self.count_allocation(slot);
            if let Some(sampler) = self.sampler() {
                self.sample(sampler, slot, block.addr(), size);
            }
        }
    }

    #[inline(never)]
    fn count_allocation(&self, slot: u32) {
        for full in self.books.tree.path(slot).filter_map(|level| level.node.extras.full()) {
            if full.is_counting() {
                full.allocations.fetch_add(1, Relaxed);
            }
        }
    }

    /// Offers the sampler a live block of `slot`, on which there may be no handle.
    #[inline]
    pub(super) fn note_live(&self, slot: u32, block: *mut u8, size: usize) {
        let is_due = |sampler: &&Sampler| sampler.picks(block.addr(), size);
        if let Some(sampler) = self.sampler().filter(is_due).filter(|_| self.may_observe()) {
            // Under this lock the slot is not being reused (T3).
            let owner = self.books.locked(|_| Tracker::retain(self, slot));
            self.sample(sampler, owner.slot, block.addr(), size);
        }
    }

    /// The caller has a handle on `slot`, or is in its scope.
    #[inline(never)]
    fn sample(&self, sampler: &Sampler, slot: u32, address: usize, size: usize) {
        let tree = &self.books.tree;
        // SAFETY: the handle keeps every slot on its path (T3).
        let path = |slot| unsafe { tree.path_text(slot) };
        if sampler.picks(address, size) {
            let weight = size.max(sampler.interval as usize);
            let sample = Sample { address, size, weight, tracker: path(slot) };
            self.observe(|| sampler.observer.allocated(&sample));
        }
        for level in tree.path(slot).take_while(|_| sampler.peak_step > 0) {
            let Some(full) = level.node.extras.full() else { return };
            let peak = reported(level.node.peak());
            if peak.saturating_sub(full.reported_peak.load(Relaxed)) >= sampler.peak_step {
                self.observe(|| {
                    let step = peak - peak % sampler.peak_step;
                    if full.reported_peak.fetch_max(step, Relaxed) < step {
                        sampler.observer.peak_stepped(&path(level.slot), peak);
                    }
                });
            }
        }
    }

    /// Notes a block that is about to be freed or resized, while its address is still its own.
    #[inline]
    pub(super) fn note_freed(&self, block: *mut u8, size: usize) {
        if let Some(sampler) = self.sampler() {
            self.sample_free(sampler, block.addr(), size);
        }
    }

    #[inline(never)]
    fn sample_free(&self, sampler: &Sampler, address: usize, size: usize) {
        if sampler.picks(address, size) {
            self.observe(|| sampler.observer.freed(address));
        }
    }

    /// Calls `resize` on a block of `slot`. It is noted as freed, and as live again on failure.
    #[inline]
    pub(super) fn noting_resize(
        &self,
        slot: u32,
        block: *mut u8,
        size: usize,
        resize: impl FnOnce() -> *mut u8,
    ) -> *mut u8 {
        self.note_freed(block, size);
        let resized = resize();
        if resized.is_null() {
            self.note_live(slot, block, size);
        }
        resized
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Starts counting the blocks that are allocated or grown in and beneath this tracker, which
    /// keeps those allocations off the fast path. [`Fixed`](crate::Fixed) storage counts none.
    pub fn count_allocations(&self) {
        self.ledger.books.watch();
        self.ledger.books.reconfigure(self.level(), |node| {
            node.extras.full().inspect(|full| full.counting.store(true, Relaxed));
        });
    }

    /// The count since [`count_allocations`](Self::count_allocations).
    pub fn allocations(&self) -> usize {
        self.node().extras.full().map_or(0, |full| full.allocations.load(Relaxed))
    }
}
