//! What the allocators tell a sampler, and the ledger's methods for one.

use core::ptr;

use super::{Sample, Sampler};
use crate::batch::SMALL_BELOW;
use crate::charging::Deferring;
use crate::platform::{Context, Countdown, Platform, ScopeState};
use crate::scatter::scatter;
use crate::sync::{Acquire, AtomicBool, AtomicPtr, Optional, Relaxed, Release, impl_empty};
use crate::tracker::{Ledger, Storage, Tracker};
use crate::tree::{Extras, NodeRef, ROOT};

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
        let interval: u32 = sampler.map_or(0, Sampler::countdown_interval);
        let sampler = sampler.map_or(ptr::null(), ptr::from_ref);
        sampling.was_ever_used.store(true, Relaxed);
        // Every counter's path has the root, so recalling that takes each context off the fast
        // paths. It comes first, or one context could sample a block that another frees unheard.
        self.locked(|lock| {
            watch.sample_interval.store(interval, Relaxed);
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
            self.unobserved(|| abort_on_unwind(f));
        }
    }

    /// Notes a block that `owner` has just been charged for, through a handle or in its scope.
    /// Returns whether it was picked. With `can_mark`, the caller then marks its tag.
    #[inline]
    pub(crate) fn note_allocated(
        &self,
        owner: u32,
        block: *mut u8,
        size: usize,
        can_mark: bool,
    ) -> bool {
        self.sampling.get().is_some_and(|sampling| sampling.was_ever_used.load(Relaxed))
            && self.count_and_sample(owner, block.addr(), size, can_mark)
    }

    #[inline(never)]
    fn count_and_sample(&self, owner: u32, address: usize, size: usize, can_mark: bool) -> bool {
        // Threads may share an exclusive platform's scope, so the scope may have ended already.
        let heir: Option<Tracker<'_, P, S>> = P::IS_EXCLUSIVE.then(|| self.heir_handle(owner));
        let owner: u32 = heir.as_ref().map_or(owner, Tracker::id);
        for watch in self.tree().path(owner).filter_map(|at| at.node.watch()) {
            if watch.is_counting.load(Relaxed) {
                watch.allocations.fetch_add(1, Relaxed);
            }
        }
        let Some(sampler) = self.sampler() else { return false };
        let (owner, draw) = (self.tree().node(owner), self.pick(sampler, address, size, can_mark));
        draw.inspect(|draw| self.report(sampler, owner, address, size, *draw));
        self.report_peaks(sampler, owner);
        draw.is_some()
    }

    /// [`Self::note_allocated`] for a block that stays with `owner`, on which there may be no handle.
    #[inline]
    pub(crate) fn note_live(
        &self,
        owner: u32,
        block: *mut u8,
        size: usize,
        can_mark: bool,
    ) -> bool {
        let Some(sampler) = self.sampler() else { return false };
        let Some(draw) = self.pick(sampler, block.addr(), size, can_mark) else { return false };
        self.report(sampler, self.heir_handle(owner).node(), block.addr(), size, draw);
        true
    }

    /// A handle on the tracker that holds the blocks of `owner`, on which there may be none.
    fn heir_handle(&self, owner: u32) -> Tracker<'_, P, S> {
        // Under the ledger's lock no tracker shrinks or leaves its slot (T3). After a wrong credit
        // the id may be a spare slot's, and the node's lock waits for a build there.
        self.locked(|_| {
            let id: u32 = self.tree().known_owner(self.tree().heir_of(owner));
            let _whole = self.tree().lock(self.tree().node(id));
            self.handle(id)
        })
    }

    /// The draw of a block, if the sampler picks it and may hear of it.
    fn pick(&self, sampler: &Sampler, address: usize, size: usize, can_mark: bool) -> Option<u32> {
        let draw: u32 = match can_mark {
            true => self.with_context(|context| draw_at_random(context?, sampler, size))?,
            false => scatter(address),
        };
        (sampler.picks(draw, size) && self.may_observe()).then_some(draw)
    }

    /// The caller has a handle on `owner`, or is in its scope.
    #[inline(never)]
    fn report(
        &self,
        sampler: &Sampler,
        owner: NodeRef<'_, S>,
        address: usize,
        size: usize,
        draw: u32,
    ) {
        // SAFETY: the handle keeps every node on its path in place (T3).
        let tracker = unsafe { self.tree().path_text(owner) };
        let weight: usize = size.max(sampler.interval as usize);
        let serial: usize = owner.extras.full().map_or(0, |full| full.serial.load(Relaxed));
        let sample = Sample { address, size, weight, tracker, serial, draw };
        self.unobserved(|| abort_on_unwind(|| sampler.observer.allocated(&sample)));
    }

    /// The caller has a handle on `owner`, or is in its scope.
    fn report_peaks(&self, sampler: &Sampler, owner: NodeRef<'_, S>) {
        let tree = self.tree();
        // SAFETY: the handle keeps every node on its path in place (T3).
        let path = |node| unsafe { tree.path_text(node) };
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
    /// `is_marked` is `None` for an allocator that does not mark.
    #[inline]
    pub(crate) fn note_freed(&self, block: *mut u8, size: usize, is_marked: Option<bool>) {
        if is_marked != Some(false)
            && let Some(sampler) = self.sampler()
        {
            self.sample_free(sampler, block.addr(), size, is_marked.is_some());
        }
    }

    #[inline(never)]
    fn sample_free(&self, sampler: &Sampler, address: usize, size: usize, is_marked: bool) {
        if is_marked || sampler.picks(scatter(address), size) {
            self.observe(|| sampler.observer.freed(address));
        }
    }
}

/// Calls an observer. Unwinding out of a resize would leave its caller with a freed block, so the C
/// ABI turns a panic into an abort.
#[inline(always)]
extern "C" fn abort_on_unwind(observer: impl FnOnce()) {
    observer();
}

/// A draw for a block whose tag can be marked, or `None` if the countdown lets it pass.
fn draw_at_random(context: &Context, sampler: &Sampler, size: usize) -> Option<u32> {
    let (countdown, interval) = (&context.countdown, sampler.countdown_interval());
    countdown.set_interval(interval);
    if size >= SMALL_BELOW || interval < Countdown::LEAST_INTERVAL {
        return Some(countdown.draw());
    }
    // The draw is any of those that pick the block, as `Sample::weight_at` expects.
    let among_picking = || (u64::from(countdown.draw()) * size as u64 / u64::from(interval)) as u32;
    countdown.picks(size as isize).then(among_picking)
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Starts counting the blocks that are allocated or grown in and beneath this tracker, which
    /// keeps those allocations off the fast path. [`Fixed`](crate::Fixed) storage counts none.
    pub fn count_allocations(&self) {
        self.ledger.sampling.get().inspect(|sampling| sampling.was_ever_used.store(true, Relaxed));
        self.reconfigure(|locked| {
            _ = locked.node.watch().inspect(|watch| watch.is_counting.store(true, Relaxed))
        });
    }

    /// The count since [`count_allocations`](Self::count_allocations).
    pub fn allocations(&self) -> usize {
        self.node().watch().map_or(0, |watch| watch.allocations.load(Relaxed))
    }
}
