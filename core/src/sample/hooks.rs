//! What the seam tells a sampler, and the ledger's methods for one.

use core::ptr;

use super::countdown::Countdown;
use super::{Sample, Sampler};
use crate::features::Optional;
use crate::hooks::abort_on_unwind;
use crate::ledger::base::sync::{
    Acquire, AtomicBool, AtomicPtr, AtomicUsize, Relaxed, Release, impl_empty,
};
use crate::ledger::form::{ROOT, SMALL_BELOW};
use crate::ledger::port::ScopeState;
use crate::ledger::seam::{Block, Heard};
use crate::scatter::scatter;
use crate::{Context, Ledger, Platform, Storage, Tracker};

/// What a ledger keeps for sampling.
pub struct Sampling {
    /// Set for good by the first tracker that counts, to spare other programs the search for one.
    has_counted: AtomicBool,
    sampler: AtomicPtr<()>,
}
impl_empty!([] Sampling { has_counted, sampler });

/// What a tracker keeps for sampling and counting.
pub struct Counts {
    /// Whether `allocations` and `allocated_bytes` are kept.
    is_counting: AtomicBool,
    allocations: AtomicUsize,
    allocated_bytes: AtomicUsize,
    /// The last step of the peak that a sampler was told of.
    reported_peak: AtomicUsize,
}
impl_empty!([] Counts { is_counting, allocations, allocated_bytes, reported_peak });

impl Counts {
    #[inline]
    pub fn reset(&self) {
        self.is_counting.store(false, Relaxed);
        self.allocations.store(0, Relaxed);
        self.allocated_bytes.store(0, Relaxed);
        self.reported_peak.store(0, Relaxed);
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Starts sampling the blocks of this ledger's allocators, or stops with `None`. Other threads
    /// may still be in the old observer when this returns. [`Fixed`](crate::Fixed) storage has no
    /// sampler.
    pub fn set_sampler(&self, sampler: Option<&'static Sampler>) {
        let Some(sampling) = self.state.sampling.get() else { return };
        let sampler: *const Sampler = sampler.map_or(ptr::null(), ptr::from_ref);
        // Release: partner of the Acquire in `sampler`.
        sampling.sampler.store(sampler.cast_mut().cast(), Release);
        // Recalling the root takes every context off the fast path, until the seam has heard from it.
        self.flush();
    }

    /// Runs `f` as an observer runs: in the root's scope, with refusals off, and unseen by the
    /// sampler. An observer's other code needs this while it holds the observer's locks.
    pub fn unobserved<R>(&self, f: impl FnOnce() -> R) -> R {
        self.in_scope(Some(ROOT), ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED, f)
    }

    #[inline]
    pub(crate) fn sampler(&self) -> Option<&'static Sampler> {
        // Acquire: partner of the Release in `set_sampler`, after which the sampler is whole.
        let sampler: *mut () = self.state.sampling.get()?.sampler.load(Acquire);
        // SAFETY: only `set_sampler` stores the pointer, from a `&'static Sampler`.
        unsafe { sampler.cast::<Sampler>().as_ref() }
    }

    /// Whether no observer is running here, not even beneath an interrupt handler. Without a
    /// context there is no telling.
    fn may_observe(&self) -> bool {
        let is_free = |context: &Context| !context.scope.get().has(ScopeState::UNOBSERVED);
        self.with_context(|context| context.is_some_and(is_free))
    }

    fn observe(&self, f: impl FnOnce()) {
        if self.may_observe() {
            self.unobserved(|| abort_on_unwind(f));
        }
    }

    #[inline(always)]
    pub(crate) fn note_allocated(&self, block: &Block) -> Heard {
        let is_wanted =
            |it: &Sampling| it.has_counted.load(Relaxed) || !it.sampler.load(Relaxed).is_null();
        match self.state.sampling.get().is_some_and(is_wanted) {
            true => self.count_and_sample(block),
            false => Heard::default(),
        }
    }

    #[inline(never)]
    fn count_and_sample(&self, block: &Block) -> Heard {
        let is_counted: bool = self.count(block);
        let Some(sampler) = self.sampler() else {
            return Heard { wants_next: is_counted, ..Heard::default() };
        };
        let draw: Option<u32> = match block.can_mark {
            true => self.with_context(|context| draw_at_random(context?, sampler, block.size)),
            false => Some(scatter(block.address)),
        };
        let draw: Option<u32> =
            draw.filter(|draw| sampler.picks(*draw, block.size) && self.may_observe());
        if draw.is_some() || (sampler.peak_step > 0 && block.growth > 0) {
            let owner: Tracker<'_, P, S> = self.live_ancestor(block.owner);
            draw.inspect(|draw| owner.report_block(sampler, block, *draw));
            owner.report_peaks(sampler);
        }
        let wants_next: bool =
            is_counted || !block.can_mark || sampler.countdown_interval().is_none();
        Heard { marks_block: draw.is_some(), wants_next, counts_down: true }
    }

    /// Counts a block in each tracker on its path that asks for that. Returns whether any does.
    fn count(&self, block: &Block) -> bool {
        let mut is_counted: bool = false;
        if self.state.sampling.get().is_some_and(|sampling| sampling.has_counted.load(Relaxed)) {
            let all = self.accounts(block.owner).filter_map(|account| account.state.counts.get());
            for counts in all.filter(|counts| counts.is_counting.load(Relaxed)) {
                counts.allocations.fetch_add(usize::from(block.growth > 0), Relaxed);
                counts.allocated_bytes.fetch_add(block.growth, Relaxed);
                is_counted = true;
            }
        }
        is_counted
    }

    /// Notes a block that is about to be freed or resized, while its address is still its own.
    #[inline]
    pub(crate) fn note_freed(&self, address: usize, size: usize, is_marked: bool) {
        if let Some(sampler) = self.sampler() {
            self.sample_free(sampler, address, size, is_marked);
        }
    }

    #[inline(never)]
    fn sample_free(&self, sampler: &Sampler, address: usize, size: usize, is_marked: bool) {
        if is_marked || sampler.picks(scatter(address), size) {
            self.observe(|| sampler.observer.freed(address));
        }
    }
}

/// A draw for a block whose owner can be marked, or `None` if the countdown lets the block pass.
fn draw_at_random(context: &Context, sampler: &Sampler, size: usize) -> Option<u32> {
    let countdown: Countdown<'_> = Countdown::of(context);
    let Some(interval) = sampler.countdown_interval().filter(|_| size < SMALL_BELOW) else {
        return Some(countdown.draw());
    };
    // The draw is any of those that pick the block, as `Sample::weight_at` expects.
    let among_picking = || (u64::from(countdown.draw()) * size as u64 / u64::from(interval)) as u32;
    countdown.picks(size as isize, interval).then(among_picking)
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Starts counting the blocks that are allocated or grown in and beneath this tracker, which
    /// keeps those allocations off the fast path. [`Fixed`](crate::Fixed) storage counts none.
    pub fn count_allocations(&self) {
        if let Some((sampling, counts)) =
            self.ledger.state.sampling.get().zip(self.state().counts.get())
        {
            sampling.has_counted.store(true, Relaxed);
            self.exactly(|_| counts.is_counting.store(true, Relaxed));
        }
    }

    /// The count of blocks since [`count_allocations`](Self::count_allocations).
    pub fn allocations(&self) -> usize {
        self.state().counts.get().map_or(0, |counts| counts.allocations.load(Relaxed))
    }

    /// The bytes of those blocks, however many have been freed. A block that grew counts for its growth.
    pub fn allocated_bytes(&self) -> usize {
        self.state().counts.get().map_or(0, |counts| counts.allocated_bytes.load(Relaxed))
    }

    fn report_block(&self, sampler: &Sampler, &Block { address, size, .. }: &Block, draw: u32) {
        #[cfg(feature = "alloc")]
        let serial: usize = self.serial();
        #[cfg(not(feature = "alloc"))]
        let serial: usize = 0;
        let weight: usize = size.max(sampler.interval as usize);
        let sample: Sample = Sample { address, size, weight, tracker: self.path(), serial, draw };
        self.ledger.observe(|| sampler.observer.allocated(&sample));
    }

    fn report_peaks(&self, sampler: &Sampler) {
        for tracker in self.lineage().take_while(|_| sampler.peak_step > 0) {
            let (Some(counts), peak) = (tracker.state().counts.get(), tracker.flushed_peak())
            else {
                return;
            };
            let step: usize = peak - peak % sampler.peak_step;
            // A peak that was reset starts its steps again, so a lower step is stored too.
            if step != counts.reported_peak.load(Relaxed) {
                self.ledger.observe(|| {
                    if counts.reported_peak.swap(step, Relaxed) < step {
                        sampler.observer.peak_stepped(&tracker.path(), peak);
                    }
                });
            }
        }
    }
}
