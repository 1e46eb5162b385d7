//! What the allocators tell a sampler, and the ledger's methods for one.

use core::ptr;

use super::{Sample, Sampler};
use crate::charging::Deferring;
use crate::platform::{Context, Platform, ScopeState};
use crate::sync::{Acquire, AtomicBool, AtomicPtr, Optional, Relaxed, Release, impl_empty};
use crate::tracker::{Ledger, Storage, Tracker};
use crate::tree::{NodeRef, ROOT};

/// What a ledger keeps for sampling.
pub struct Sampling {
    /// Set for good by the first sampler or counting tracker, to spare other programs the search.
    was_ever_used: AtomicBool,
    sampler: AtomicPtr<()>,
}
impl_empty!([] Sampling { was_ever_used, sampler });

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Starts sampling the blocks of this ledger's allocators, or stops with `None`. Other threads
    /// may still be in the old observer when this returns. [`Fixed`](crate::Fixed) storage has no
    /// sampler.
    pub fn set_sampler(&self, sampler: Option<&'static Sampler>) {
        let root = self.tree().root();
        let (Some(sampling), Some(watch)) = (self.sampling.get(), root.node.watch()) else {
            return;
        };
        let sampler = sampler.map_or(ptr::null(), ptr::from_ref);
        sampling.was_ever_used.store(true, Relaxed);
        // Every counter's path has the root, so recalling that takes each context off the fast
        // paths. It comes first, or one context could sample a block that another frees unheard.
        self.locked(|lock| {
            watch.is_sampled.store(!sampler.is_null(), Relaxed);
            // Release: partner of the Acquire in `sampler`.
            self.charging.with_recalled(lock, root, || {
                sampling.sampler.store(sampler.cast_mut().cast(), Release)
            });
        });
    }

    /// Runs `f` as an observer runs: in the root's scope, with refusals off, and unseen by the
    /// sampler. An observer's other code needs this while it holds the observer's locks.
    pub fn unobserved<R>(&self, f: impl FnOnce() -> R) -> R {
        self.in_scope(
            Some(ROOT),
            |inner, _| inner.with(ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED),
            f,
        )
    }

    #[inline]
    fn sampler(&self) -> Option<&'static Sampler> {
        // Acquire: partner of the Release in `set_sampler`, after which the sampler is whole.
        let sampler = self.sampling.get()?.sampler.load(Acquire);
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
            self.unobserved(f);
        }
    }

    /// Notes a block that `owner` has just been charged for, through a handle or in its scope.
    #[inline]
    pub(crate) fn note_allocated(&self, owner: u32, block: *mut u8, size: usize) {
        if self.sampling.get().is_some_and(|sampling| sampling.was_ever_used.load(Relaxed)) {
            self.count_and_sample(owner, block.addr(), size);
        }
    }

    #[inline(never)]
    fn count_and_sample(&self, owner: u32, address: usize, size: usize) {
        for watch in self.tree().path(owner).filter_map(|at| at.node.watch()) {
            if watch.is_counting.load(Relaxed) {
                watch.allocations.fetch_add(1, Relaxed);
            }
        }
        if let Some(sampler) = self.sampler() {
            self.sample(sampler, self.tree().node(owner), address, size);
        }
    }

    /// Offers the sampler a live block of `owner`, on which there may be no handle.
    #[inline]
    pub(crate) fn note_live(&self, owner: u32, block: *mut u8, size: usize) {
        let is_due = |sampler: &&Sampler| sampler.picks(block.addr(), size);
        if let Some(sampler) = self.sampler().filter(is_due).filter(|_| self.may_observe()) {
            // Under this lock no tracker shrinks or leaves its slot (T3).
            let heir =
                self.locked(|_| self.handle(self.tree().known_owner(self.tree().heir_of(owner))));
            self.sample(sampler, heir.node(), block.addr(), size);
        }
    }

    /// The caller has a handle on `owner`, or is in its scope.
    #[inline(never)]
    fn sample(&self, sampler: &Sampler, owner: NodeRef<'_, S>, address: usize, size: usize) {
        let tree = self.tree();
        // SAFETY: the handle keeps every node on its path in place (T3).
        let path = |node| unsafe { tree.path_text(node) };
        if sampler.picks(address, size) {
            let weight = size.max(sampler.interval as usize);
            let sample = Sample { address, size, weight, tracker: path(owner) };
            self.observe(|| sampler.observer.allocated(&sample));
        }
        for node in tree.path_from_slot(owner.slot).take_while(|_| sampler.peak_step > 0) {
            let (Some(watch), peak) = (node.node.watch(), node.peak()) else { return };
            if peak.saturating_sub(watch.reported_peak.load(Relaxed)) >= sampler.peak_step {
                self.observe(|| {
                    let step = peak - peak % sampler.peak_step;
                    if watch.reported_peak.fetch_max(step, Relaxed) < step {
                        sampler.observer.peak_stepped(&path(node), peak);
                    }
                });
            }
        }
    }

    /// Notes a block that is about to be freed or resized, while its address is still its own.
    #[inline]
    pub(crate) fn note_freed(&self, block: *mut u8, size: usize) {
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
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Starts counting the blocks that are allocated or grown in and beneath this tracker, which
    /// keeps those allocations off the fast path. [`Fixed`](crate::Fixed) storage counts none.
    pub fn count_allocations(&self) {
        self.ledger.sampling.get().inspect(|sampling| sampling.was_ever_used.store(true, Relaxed));
        self.reconfigure(|node| {
            _ = node.watch().inspect(|watch| watch.is_counting.store(true, Relaxed))
        });
    }

    /// The count since [`count_allocations`](Self::count_allocations).
    pub fn allocations(&self) -> usize {
        self.node().watch().map_or(0, |watch| watch.allocations.load(Relaxed))
    }
}
