//! What one slot of the table stores, and a tracker's settings.

use super::counters::{CAPACITY, Counters, countable};
use super::extras::Watch;
use super::interception::OptIn;
use super::links::{END, LinkWord, Links};
use super::records::Unnamed;
use super::standing::Standing;
use super::work::{Kind, Work, WorkSettings};
use super::{Extras, Full, Records, Tables, Zeroed};
use crate::error::Cause;
use crate::sync::{
    Acquire, AtomicIsize, AtomicU32, AtomicWord, Optional, Relaxed, Release, empty, impl_empty,
};
use crate::wait_list::Waiters;

/// The most that one batch defers for a tracker, unless the tracker sets its own cap.
const DEFAULT_CAP: isize = 4 << 20;

type IfRecords<S, T> = <<S as Tables>::Records as Records>::IfAny<T>;

/// One tracker.
///
/// What descendants read comes first, and is seldom written. What each flush writes comes last,
/// and has a cache line of its own.
#[repr(C)]
pub struct Node<S: Tables> {
    align: [<S::Extras as Extras>::NodeAlign; 0],
    /// A packed [`Place`], and the cause of cancellation. Written as T3 says.
    place: AtomicU32,
    /// The tracker's id, where that is not its slot.
    id: IfRecords<S, AtomicU32>,
    /// What refusable charges must fit under: the limit, or the root's ceiling if that is lower.
    bound: Bound,
    /// The complement of the refusal threshold, so that 0 means none.
    threshold: AtomicWord,
    pub standing: Standing,
    pub extras: S::Extras,
    pub(super) links: Links<S::Extras>,
    /// The children that have shrunk to records. Written under this node's lock.
    pub unnamed: IfRecords<S, Unnamed>,
    pub(super) refusals: AtomicWord,
    /// The futures to wake when the tracker is cancelled. Its lock is this node's.
    pub waiters: Waiters,
    pub faults: Injector,
    pub(super) counters: Counters<S::Extras>,
}
impl_empty!([S: Tables] Node<S> {
    align, place, id, bound, threshold, standing, extras, links, unnamed, refusals, waiters, faults,
    counters
});

// SAFETY: with `Full` extras, every field is an integer, a flag, a raw pointer, an unlocked spin
// lock or an array of bytes, and starts as 0.
unsafe impl<S: Tables<Extras = Full>> Zeroed for Node<S> {}

#[cfg(feature = "testing")]
type Injector = super::faults::Injector;
#[cfg(not(feature = "testing"))]
type Injector = ();

/// A number of bytes, stored as [`CAPACITY`] less that number, so that 0 means no bound.
pub struct Bound(AtomicIsize);
impl_empty!([] Bound = Self(empty!()));

impl Bound {
    #[inline]
    pub(super) fn get(&self) -> isize {
        CAPACITY - self.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn set(&self, bytes: Option<usize>) {
        self.0.store(CAPACITY - bytes.and_then(countable).unwrap_or(CAPACITY), Relaxed);
    }
}

/// Where a tracker hangs in the tree. The root and vacant slots have depth 0.
#[derive(Clone, Copy)]
pub struct Place {
    /// In a node, the parent's slot. In an owner record, the parent's id.
    pub parent: u32,
    pub depth: u32,
}

impl Place {
    pub const NOWHERE: Self = Self { parent: 0, depth: 0 };
    /// The parent takes the top 24 bits and the depth the bottom 4, which leaves these.
    const CAUSE: u32 = 0xf0;

    #[inline(always)]
    pub fn unpack(word: u32) -> Self {
        Self { parent: word >> 8, depth: word & 0xf }
    }

    #[inline(always)]
    pub fn pack(self) -> u32 {
        self.parent << 8 | self.depth
    }
}

/// What a new tracker is given besides its name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub limit: Option<usize>,
    pub cap: Option<usize>,
    pub threshold: Option<usize>,
    pub work: WorkSettings,
    pub opt_in: OptIn,
}

impl<S: Tables> Node<S> {
    #[inline(always)]
    pub fn place(&self) -> Place {
        Place::unpack(self.place.load(Relaxed))
    }

    /// Moves the node, and clears its cause of cancellation.
    #[inline(always)]
    pub(super) fn set_place(&self, place: Place) {
        self.place.store(place.pack(), Relaxed);
    }

    /// The tracker's id, or `None` in a ledger whose ids are slots.
    #[inline(always)]
    pub(super) fn own_id(&self) -> Option<u32> {
        self.id.get().map(|id| id.load(Relaxed))
    }

    pub(super) fn set_id(&self, new: u32) {
        self.id.get().inspect(|id| id.store(new, Relaxed));
    }

    /// The limit, or [`CAPACITY`].
    #[inline]
    pub fn limit(&self) -> isize {
        self.extras.full().map_or(&self.bound, |full| &full.limit).get()
    }

    pub fn stated_limit(&self) -> Option<usize> {
        let limit = self.limit();
        (limit < CAPACITY).then_some(limit as usize)
    }

    #[inline]
    pub fn bound(&self) -> isize {
        self.bound.get()
    }

    pub(super) fn store_limit(&self, limit: Option<usize>) {
        self.extras.full().map_or(&self.bound, |full| &full.limit).set(limit);
        self.update_bound();
    }

    pub(super) fn store_ceiling(&self, ceiling: Option<usize>) {
        self.work().inspect(|work| work.ceiling.set(ceiling));
        self.update_bound();
    }

    /// The second bound, or [`CAPACITY`].
    #[inline]
    pub fn ceiling(&self) -> isize {
        self.work().map_or(CAPACITY, |work| work.ceiling.get())
    }

    #[inline]
    fn update_bound(&self) {
        if let Some(full) = self.extras.full() {
            self.bound.set(Some(full.limit.get().min(self.ceiling()) as usize));
        }
    }

    /// The most that one lease may defer, in either direction (promise 5).
    #[inline]
    pub fn cap(&self) -> isize {
        match self.extras.full().map_or(0, |full| full.cap.load(Relaxed)) {
            0 => DEFAULT_CAP.min(self.limit() / 16),
            own => own - 1,
        }
    }

    pub fn set_cap(&self, cap: Option<usize>) {
        // The greatest cap keeps a lease's arithmetic inside the range above `CAPACITY`.
        let stored = cap.map_or(0, |cap| cap.min(isize::MAX as usize >> 8) as isize + 1);
        self.extras.full().inspect(|full| full.cap.store(stored, Relaxed));
    }

    /// The least size of a global allocator's request that may be refused here.
    #[inline]
    pub fn threshold(&self) -> usize {
        !self.threshold.load(Relaxed)
    }

    pub(super) fn store_threshold(&self, threshold: Option<usize>) {
        self.threshold.store(!threshold.unwrap_or(usize::MAX), Relaxed);
    }

    /// What the victim rule knows of the tracker, in a ledger that has an arbiter's settings.
    #[inline(always)]
    pub fn work(&self) -> Option<&Work> {
        self.extras.full()?.work()
    }

    /// What sampling keeps for the tracker, in a ledger that can sample.
    #[inline(always)]
    pub fn watch(&self) -> Option<&Watch> {
        self.extras.full()?.watch()
    }

    /// Adds a handle. The caller already keeps the node in place (T3).
    #[inline]
    pub fn retain(&self) {
        // Forgotten handles must not wrap the count. Past the middle of its range, it sticks.
        if self.counters.handles.fetch_add(1, Relaxed) > usize::MAX / 2 {
            self.counters.handles.store(usize::MAX / 4 * 3, Relaxed);
        }
    }

    /// Removes a handle, and returns whether it was the last.
    #[inline]
    #[must_use]
    pub fn release(&self) -> bool {
        // Release: partner of the Acquire in `has_handles`.
        self.counters.handles.fetch_sub(1, Release) == 1
    }

    pub fn has_handles(&self) -> bool {
        // Acquire: partner of the Release in `release`. Whoever reuses the slot comes after every
        // read of its name, and sees every charge that was made through a handle.
        self.counters.handles.load(Acquire) != 0
    }

    /// Without the ledger's lock, the answer may be out of date.
    pub fn has_children(&self) -> bool {
        self.links.first_child.get() != END
    }

    /// Whether it is marked as a query or a load.
    pub fn is_marked(&self) -> bool {
        self.work().is_some_and(|work| work.kind() != Kind::Unmarked)
    }

    /// Whether a cause of cancellation is stored, which [`Self::cause`] may yet rule out.
    #[inline]
    pub fn may_be_cancelled(&self) -> bool {
        self.place.load(Relaxed) & Place::CAUSE != 0
    }

    /// Why this tracker itself was cancelled, if it was. The rule's stop of an unmarked leaf ends
    /// when the leaf gets a child.
    pub fn cause(&self) -> Option<Cause> {
        let code = (self.place.load(Relaxed) & Place::CAUSE) >> Place::CAUSE.trailing_zeros();
        Cause::from_code(code).filter(|cause| {
            !cause.is_shortage() || self.is_marked() || !self.standing.has_had_child()
        })
    }

    /// Whether the rule has stopped it only for as long as a shortage lasts.
    pub fn is_stopped_for_now(&self) -> bool {
        self.cause().is_some_and(Cause::is_shortage) && !self.is_marked()
    }

    /// Records why the tracker is cancelled. The caller holds the ledger's lock.
    pub(super) fn set_cause(&self, cause: Option<Cause>) {
        let bits = cause.map_or(0, |cause| cause as u32) << Place::CAUSE.trailing_zeros();
        self.place.store(self.place().pack() | bits, Relaxed);
    }
}
