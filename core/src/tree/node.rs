//! What one slot of the table stores.

use super::CAPACITY;
use super::extras::{Extras, Full};
use super::work::WorkSettings;
use crate::error::Cause;
use crate::sync::{
    Acquire, AtomicIsize, AtomicPtr, AtomicU32, AtomicUsize, AtomicWord, Relaxed, Release, empty,
    impl_empty,
};

/// The most that one batch defers for a tracker, unless the tracker sets its own cap.
const DEFAULT_CAP: isize = 4 << 20;

/// One tracker: 40 bytes on a 32-bit target, and its [`Extras`].
///
/// What is read for each descendant's sake comes first, and is seldom written. What each
/// publication writes comes last, and fills one cache line.
#[repr(C)]
pub struct Node<X: Extras> {
    align: [X::Align; 0],
    /// The parent's slot, above 4 bits for the cause of cancellation and 4 of depth. Written under
    /// the ledger's lock.
    place: AtomicU32,
    /// What refusable charges must fit under: the limit, or the root's ceiling if that is lower.
    bound: Bound,
    /// The complement of the refusal threshold, so that 0 means none.
    threshold: AtomicWord,
    pub extras: X,
    /// The number of children above [`MARKED`]. Written under the ledger's lock.
    family: AtomicU32,
    pub(super) refusals: AtomicWord,
    /// The first of the futures parked in this tracker, under its lock.
    pub parked: AtomicPtr<()>,
    pub faults: Injector,
    line: [X::Line; 0],
    /// The tracker's lock, if it has one.
    pub(super) lending: X::Lending,
    /// `used`, plus every lease's allowance and every reservation in flight. True usage is never
    /// more, so whatever fits above this fits (promise 3).
    pub(super) held: AtomicIsize,
    /// The bytes that batches have published. Negative while frees are ahead of their charges.
    pub(super) used: AtomicIsize,
    pub(super) peak: AtomicIsize,
    handles: AtomicUsize,
}
impl_empty!([X: Extras] Node<X> {
    align, place, bound, threshold, extras, family, refusals, parked, faults, line, lending, held,
    used, peak, handles
});

#[cfg(feature = "testing")]
type Injector = super::faults::Injector;
#[cfg(not(feature = "testing"))]
type Injector = ();

/// A number of bytes, stored as [`CAPACITY`] less that number, so that 0 means no bound.
pub(super) struct Bound(AtomicIsize);
impl_empty!([] Bound = Self(empty!()));

impl Bound {
    #[inline]
    fn get(&self) -> isize {
        CAPACITY - self.0.load(Relaxed)
    }

    fn set(&self, bytes: Option<usize>) {
        self.0.store(CAPACITY - bytes.and_then(super::countable).unwrap_or(CAPACITY), Relaxed);
    }
}

const DEPTH: u32 = 0xf;
const CAUSE_SHIFT: u32 = 4;
const CAUSE: u32 = 0xf << CAUSE_SHIFT;

const MARKED: u32 = 1;
const CHILD: u32 = 2;

/// Where a tracker hangs in the tree. The root and slots that were never used have depth 0.
#[derive(Clone, Copy)]
pub struct Place {
    pub parent: u32,
    pub depth: u32,
}

impl Place {
    /// The parent's slot, or `None` for the root.
    #[inline(always)]
    pub fn above(self) -> Option<u32> {
        (self.depth > 0).then_some(self.parent)
    }
}

/// What a new tracker is given besides its name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub limit: Option<usize>,
    pub cap: Option<usize>,
    pub threshold: Option<usize>,
    pub work: WorkSettings,
}

impl<X: Extras> Node<X> {
    #[inline]
    pub fn place(&self) -> Place {
        let word = self.place.load(Relaxed);
        Place { parent: word >> 8, depth: word & DEPTH }
    }

    #[inline]
    pub fn used(&self) -> isize {
        self.used.load(Relaxed)
    }

    #[inline]
    pub fn held(&self) -> isize {
        self.held.load(Relaxed)
    }

    #[inline]
    pub fn peak(&self) -> isize {
        self.peak.load(Relaxed)
    }

    pub fn refusals(&self) -> usize {
        self.refusals.load(Relaxed)
    }

    /// The limit, or [`CAPACITY`].
    #[inline]
    pub fn limit(&self) -> isize {
        self.extras.full().map_or(&self.bound, |full| &full.limit).get()
    }

    #[inline]
    pub fn bound(&self) -> isize {
        self.bound.get()
    }

    pub fn stated_limit(&self) -> Option<usize> {
        let limit = self.limit();
        (limit < CAPACITY).then_some(limit as usize)
    }

    /// Whether forced charges or a lower limit have left the allowances without cover, so that
    /// they do not prove that a charge fits.
    #[inline]
    pub fn is_overdrawn(&self) -> bool {
        let flag = self.extras.full().map(|full| full.overdrawn.load(Relaxed));
        flag.unwrap_or_else(|| self.held() > self.bound())
    }

    /// Follows a change to `held` or the bound, under the tracker's lock.
    #[inline]
    pub(super) fn update_overdrawn(&self) {
        if let Some(full) = self.extras.full()
            && let overdrawn = self.held() > self.bound()
            && overdrawn != full.overdrawn.load(Relaxed)
        {
            full.overdrawn.store(overdrawn, Relaxed);
        }
    }

    /// What is left under the bound if every allowance is spent.
    #[inline]
    pub fn room(&self) -> isize {
        self.bound().saturating_sub(self.held())
    }

    /// The most that one lease may defer, in either direction (promise 5).
    #[inline]
    pub fn cap(&self) -> isize {
        match self.extras.full().map_or(0, |full| full.cap.load(Relaxed)) {
            0 => DEFAULT_CAP.min(self.limit() / 16),
            own => own - 1,
        }
    }

    #[inline]
    pub fn threshold(&self) -> usize {
        !self.threshold.load(Relaxed)
    }

    pub fn set_limit(&self, limit: Option<usize>) {
        match self.extras.full() {
            Some(full) => self.set_either_bound(full, &full.limit, limit),
            None => self.bound.set(limit),
        }
    }

    /// Sets a second bound, which only refusable charges heed. [`Lean`] trackers have none.
    pub fn set_ceiling(&self, ceiling: Option<usize>) {
        if let Some(full) = self.extras.full() {
            self.set_either_bound(full, &full.ceiling, ceiling);
        }
    }

    fn set_either_bound(&self, full: &Full, which: &Bound, bytes: Option<usize>) {
        which.set(bytes);
        self.bound.set(Some(full.limit.get().min(full.ceiling.get()) as usize));
        self.update_overdrawn();
    }

    /// Whether allocations of less than `size` in this tracker may skip all but the counter.
    #[inline]
    pub fn allows_inline(&self, size: usize) -> bool {
        self.threshold() >= size && !self.extras.full().is_some_and(Full::is_watched)
    }

    pub fn set_cap(&self, cap: Option<usize>) {
        // The bound keeps a lease's arithmetic inside the range above `CAPACITY`.
        let stored = cap.map_or(0, |cap| cap.min(isize::MAX as usize >> 8) as isize + 1);
        if let Some(full) = self.extras.full() {
            full.cap.store(stored, Relaxed);
        }
    }

    pub fn set_threshold(&self, threshold: Option<usize>) {
        self.threshold.store(!threshold.unwrap_or(usize::MAX), Relaxed);
    }

    /// Rises with each tracker built, so a child's is above its parent's. 0 in [`Lean`] trackers.
    #[cfg(feature = "alloc")]
    pub fn serial(&self) -> usize {
        self.extras.full().map_or(0, |full| full.serial.load(Relaxed))
    }

    /// Starts a new tracker in a vacant slot, with one handle.
    pub(super) fn reset(&self, place: Place, settings: Settings) {
        self.place.store(place.parent << 8 | place.depth, Relaxed);
        self.family.store(0, Relaxed);
        self.handles.store(1, Relaxed);
        self.set_limit(settings.limit);
        self.set_cap(settings.cap);
        self.set_threshold(settings.threshold);
        if let Some(full) = self.extras.full() {
            full.work.reset(settings.work);
            full.counting.store(false, Relaxed);
            for count in [&full.allocations, &full.reported_peak, &full.forced_past_limit] {
                count.store(0, Relaxed);
            }
        }
        #[cfg(feature = "testing")]
        self.faults.set(super::Faults::Off);
    }

    #[inline]
    pub fn retain(&self) {
        // Forgotten handles must not wrap the count. Past the middle of its range, it sticks.
        if self.handles.fetch_add(1, Relaxed) > usize::MAX / 2 {
            self.handles.store(usize::MAX / 4 * 3, Relaxed);
        }
    }

    #[inline]
    pub fn release(&self) {
        // Release: partner of the Acquire in `has_handles`.
        self.handles.fetch_sub(1, Release);
    }

    pub fn has_handles(&self) -> bool {
        // Acquire: partner of the Release in `release`. Whoever reuses the slot comes after every
        // read of its name, and sees every charge that was made through a handle.
        self.handles.load(Acquire) != 0
    }

    pub fn has_children(&self) -> bool {
        self.family.load(Relaxed) >= CHILD
    }

    pub(super) fn add_child(&self) {
        self.update_family(|family| family.wrapping_add(CHILD));
    }

    pub(super) fn remove_child(&self) {
        self.update_family(|family| family.wrapping_sub(CHILD));
    }

    /// Why this tracker itself was cancelled, if it was.
    #[inline]
    pub fn cause(&self) -> Option<Cause> {
        match self.place.load(Relaxed) & CAUSE {
            0 => None,
            bits => Cause::from_code(bits >> CAUSE_SHIFT),
        }
    }

    /// Cancels the tracker. The first cause stays. The caller holds the ledger's lock.
    pub fn cancel(&self, cause: Cause) {
        let word = self.place.load(Relaxed);
        if word & CAUSE == 0 {
            self.place.store(word | (cause as u32) << CAUSE_SHIFT, Relaxed);
        }
    }

    /// A scratch bit for whoever holds the ledger's lock.
    pub fn is_marked(&self) -> bool {
        self.family.load(Relaxed) & MARKED != 0
    }

    pub fn set_marked(&self, marked: bool) {
        self.update_family(|family| if marked { family | MARKED } else { family & !MARKED });
    }

    fn update_family(&self, update: impl FnOnce(u32) -> u32) {
        self.family.store(update(self.family.load(Relaxed)), Relaxed);
    }
}
