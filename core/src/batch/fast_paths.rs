//! Which requests of a global allocator go straight to the counter.
//!
//! The context says so, since the fast path reads nothing else before the counter. There are two
//! ways in. The first is one comparison. The second is for a watched lease, and checks what watches.
//! A medium block that may be refusable takes the batch's lock on its way (B4).

use super::counter::{MEDIUM_BELOW, SMALL_BELOW};
use super::lease::Leases;
use super::lease_key::{LeaseIndex, LeaseSet};
use super::{BatchTables, Batching, OwnBatch};
use crate::charging::Heeds;
use crate::hint::unlikely;
use crate::platform::{Context, Platform};
use crate::sync::{Relaxed, impl_empty};
use crate::tree::{Node, Tables};

/// In a context's `clear_at`: its path may be overdrawn. Every count of overdrafts is even.
const NOT_CLEAR: u32 = 1;

/// What watches a batch's leases. Changing such a setting recalls the leases.
pub struct Watched {
    /// Every lease that anything watches.
    any: LeaseSet,
    /// Those with a threshold that a small request reaches.
    by_threshold: LeaseSet,
    /// Those that medium requests reach a threshold of, and that nothing else watches.
    only_medium: LeaseSet,
    /// Those that must see every allocation, to count it or to inject a fault.
    wholly: LeaseSet,
    /// The sampler's interval when the root's lease was taken, or 0.
    sample_interval: u32,
}
impl_empty!([] Watched { any, by_threshold, only_medium, wholly, sample_interval });

impl Watched {
    /// Notes what watches `node`, whose lease has just been taken at `index`.
    #[inline]
    pub fn insert<S: Tables>(&mut self, index: LeaseIndex, node: &Node<S>) {
        let interval: u32 = node.watch().map_or(0, |watch| watch.sample_interval.load(Relaxed));
        let is_counting: bool = node.watch().is_some_and(|watch| watch.is_counting.load(Relaxed));
        #[cfg(feature = "testing")]
        let is_counting: bool = is_counting || node.faults.is_on();
        let has_threshold: bool = node.threshold() < SMALL_BELOW;
        let watches_small: bool = interval != 0 || is_counting || has_threshold;
        if watches_small || node.threshold() < MEDIUM_BELOW {
            self.any.insert(index);
            self.only_medium.set(index, !watches_small);
            self.by_threshold.set(index, has_threshold);
            self.wholly.set(index, is_counting);
        }
        if index.is_root() {
            self.sample_interval = interval;
        }
    }

    #[inline]
    pub fn remove(&mut self, index: LeaseIndex) {
        self.any.remove(index);
    }
}

impl Leases {
    /// Opens the fast paths for the tracker `id`, whose `path` the counter has been opened for.
    #[inline(always)]
    pub fn open_fast_paths(&self, context: &Context, id: u32, path: LeaseSet) {
        context.set_fast_paths(Some(id));
        if path.overlaps(self.watched.any) {
            self.open_watched_paths(context, id, path & self.watched.any);
        }
    }

    #[cold]
    fn open_watched_paths(&self, context: &Context, id: u32, watched: LeaseSet) {
        let Watched { by_threshold, only_medium, wholly, sample_interval, .. } = self.watched;
        context.is_watched.set(true);
        if watched & only_medium == watched {
            return;
        }
        context.clear_at.set(NOT_CLEAR);
        context.fast_charges.set(None);
        context.fast_frees.set(Some(id).filter(|_| sample_interval == 0));
        context.watched.set(Some(id).filter(|_| !watched.overlaps(wholly)));
        context.may_refuse.set(watched.overlaps(by_threshold));
        #[cfg(feature = "sample")]
        context.countdown.set_interval(sample_interval);
    }
}

impl<P: Platform, S: BatchTables> Batching<P, S> {
    /// # Safety
    /// One of the context's fast paths is open.
    #[inline(always)]
    unsafe fn open_batch<'b>(&'b self, context: &'b Context) -> OwnBatch<'b> {
        // SAFETY: only a batch's owner opens a fast path, and it closes all when it gives that up.
        unsafe { self.own_batch(context).unwrap_unchecked() }
    }

    /// Calls `count` if a medium block for the tracker `id` may go to the counter, and returns whether
    /// that agreed too. It is told whether the block may be refusable.
    #[inline(always)]
    pub(super) fn on_medium_path(
        &self,
        context: &Context,
        id: u32,
        count: impl FnOnce(OwnBatch<'_>, bool) -> bool,
    ) -> bool {
        let is_on_second_path: bool = context.watched.is(id);
        #[cfg(feature = "sample")]
        let is_on_second_path: bool = is_on_second_path && !context.countdown.is_running();
        // SAFETY: a fast path is open.
        (context.fast_charges.is(id) || is_on_second_path)
            && count(unsafe { self.open_batch(context) }, context.is_watched.get())
    }

    /// Adds a refusable charge to the count, which is for `id`, if the window proves that it fits.
    #[inline(always)]
    pub(super) fn charge_if_proven(&self, own: OwnBatch<'_>, id: u32, bytes: isize) -> bool {
        let _no_recall = own.lock::<P>(); // B4
        own.counter.is_for(id) && self.is_clear(own.context, id) && own.charge(bytes)
    }

    /// Whether no tracker on the count's path is overdrawn. The context keeps the answer for the
    /// fast path, so that one overdrawn tracker does not slow every other that has a threshold.
    #[inline(always)]
    pub(super) fn is_clear(&self, context: &Context, id: u32) -> bool {
        !self.tree.may_be_overdrawn() || {
            context.clear_at.set(self.tree.clear_at(id).unwrap_or(NOT_CLEAR));
            context.clear_at.get() != NOT_CLEAR
        }
    }

    /// Calls `count` if a small block of `size` bytes for the tracker `id` may take a fast path, and
    /// returns whether that agreed too.
    #[inline(always)]
    pub(super) fn on_fast_path(
        &self,
        context: &Context,
        id: u32,
        size: isize,
        heeds: Heeds,
        count: impl FnOnce(OwnBatch<'_>) -> bool,
    ) -> bool {
        // SAFETY: this is called only once a fast path is found open.
        let count = || count(unsafe { self.open_batch(context) });
        if context.fast_charges.is(id) {
            return count();
        }
        unlikely();
        if !context.watched.is(id) {
            return false;
        }
        // A window proves that a charge fits, unless a tracker is overdrawn.
        if context.may_refuse.get()
            && let overdrafts = self.tree.overdrafts()
            && overdrafts != context.clear_at.get()
        {
            unlikely();
            if self.tree.may_be_overdrawn() {
                return false;
            }
            context.clear_at.set(overdrafts);
        }
        #[cfg(feature = "sample")]
        if context.countdown.is_running() {
            let may_pass =
                heeds == Heeds::ThresholdsAndSampler && context.countdown.lets_pass(size);
            return (may_pass && count()).then(|| context.countdown.pass(size)).is_some();
        }
        let _ = (size, heeds);
        count()
    }

    /// A marked tag equals no id, so a block that a sampler picked always takes the slow path.
    #[inline(always)]
    pub(super) fn free_on_fast_path(
        &self,
        context: &Context,
        owner: u32,
        bytes: isize,
        heeds: Heeds,
    ) -> bool {
        // SAFETY: this is called only once a fast path is found open.
        let own = || unsafe { self.open_batch(context) };
        if context.fast_frees.is(owner) {
            return own().counter.free(bytes);
        }
        unlikely();
        if !context.fast_frees.is_anybody() {
            unlikely();
            if heeds != Heeds::ThresholdsAndSampler || !context.watched.is_anybody() {
                return false;
            }
            if context.watched.is(owner) {
                return own().counter.free(bytes);
            }
        }
        own().counter.free_in_lane(owner, bytes, Self::HAS_TALLIES)
    }
}
