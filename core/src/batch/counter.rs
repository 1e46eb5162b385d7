//! The signed counter of bytes that no tracker has heard of yet. It takes no lock, and is the whole
//! of the fast path.

use core::ptr;

use super::tally_table::TallyTable;
use crate::hint::unlikely;
use crate::sync::{
    Acquire, AtomicIsize, AtomicPtr, AtomicU32, Relaxed, Release, fence, impl_empty, load_own,
};

/// A global allocator's fast path serves the size classes below this.
pub const SMALL_BELOW: usize = 4 << 10;

/// A block that is not small is *medium* below this size. From there on, the backend takes far
/// longer over a block than the slow path does.
pub const MEDIUM_BELOW: usize = 128 << 10;

/// In place of an id: the count, or the lane, is for no tracker.
const NOBODY: u32 = u32::MAX;

/// What the counter held at one time.
#[derive(Clone, Copy)]
pub struct Reading {
    pub count: isize,
    pub high: isize,
    pub lane: isize,
    pub lane_high: isize,
}
impl_empty!([] Reading { count, high, lane, lane_high });

/// What a batch's owner has charged and freed since it last flushed this into the leases.
///
/// The amounts have one writer (B1), and are atomic only so that a recall can read them. Each
/// operation is a plain load and a plain store.
#[repr(C)]
pub struct Counter {
    /// The bytes charged to one tracker, less those freed.
    count: AtomicIsize,
    /// The highest that the count has been (promise 6).
    high: AtomicIsize,
    /// The window: the count may move to any value from `lowest` to `highest`.
    highest: AtomicIsize,
    lowest: AtomicIsize,
    /// Minus the bytes freed of other owners. It falls from 0, as far as `lane_lowest`.
    lane: AtomicIsize,
    lane_lowest: AtomicIsize,
    /// The highest that the count and the lane were together, up to the lane's last free. That is
    /// how high the ancestors that the two share have been.
    lane_high: AtomicIsize,
    /// The ids that the count and the lane are for, or [`NOBODY`].
    id: AtomicU32,
    lane_owner: AtomicU32,
    /// The further owners that the lane is for, or null. Only the batch's owner reads this.
    tallies: AtomicPtr<TallyTable>,
}
impl_empty!([] Counter {
    count, high, highest, lowest, lane, lane_lowest, lane_high, id, lane_owner, tallies
});

impl Counter {
    #[inline(always)]
    pub fn is_for(&self, id: u32) -> bool {
        self.id.load(Relaxed) == id
    }

    /// Adds a charge to the count, if it stays inside the window.
    ///
    /// # Safety
    /// The caller is the batch's owner.
    #[inline(always)]
    pub unsafe fn charge(&self, bytes: isize) -> bool {
        // SAFETY: only the owner writes the count and its high point (B1).
        let own = |atomic| unsafe { load_own(atomic) };
        // The count stays within a cap, and `bytes` within `CAPACITY`, so this cannot wrap.
        let count = own(&self.count).wrapping_add(bytes);
        if count > self.highest.load(Relaxed) {
            unlikely();
            return false;
        }
        // Release: partner of the Acquire fence in `read`. A recall that sees this charge can see
        // every free that came before it, on any thread. See `recall_until_stable`.
        self.count.store(count, Release);
        if count > own(&self.high) {
            unlikely();
            self.high.store(count, Relaxed);
        }
        true
    }

    /// Whether [`Self::charge`] would take `bytes` now.
    #[inline(always)]
    pub fn has_room(&self, bytes: isize) -> bool {
        self.count().wrapping_add(bytes) <= self.highest.load(Relaxed)
    }

    /// Takes a free off the count, if it stays inside the window.
    #[inline(always)]
    pub fn free(&self, bytes: isize) -> bool {
        let count = self.count().wrapping_sub(bytes);
        if count < self.lowest.load(Relaxed) {
            unlikely();
            return false;
        }
        self.count.store(count, Relaxed);
        true
    }

    /// Takes a free off the lane, if the lane is for `owner` and stays inside its window. With
    /// `has_tallies`, an owner may be one with a tally.
    #[inline(always)]
    pub fn free_in_lane(&self, owner: u32, bytes: isize, has_tallies: bool) -> bool {
        if self.lane.load(Relaxed).wrapping_sub(bytes) < self.lane_lowest.load(Relaxed)
            || (self.lane_owner() != owner && !(has_tallies && self.free_in_tally(owner, bytes)))
        {
            return false;
        }
        // Loading the lane again spares a register, and so spares every free a stack frame.
        let before = self.lane.load(Relaxed);
        // `high` need not start again. The lane only falls, so an old high point plus the present
        // lane is never more than the sum was then.
        let together = self.high() + before;
        if together > self.lane_high.load(Relaxed) {
            unlikely();
            self.lane_high.store(together, Relaxed);
        }
        // Release: partner of the Acquire load in `read`. A reader that sees this free sees the
        // peak before it, and the tally that took it.
        self.lane.store(before - bytes, Release);
        // Release: partner of the Acquire fence in `read`. A reader that sees a later `high` sees
        // this free, and so does not add that high point to a lane that had already fallen.
        fence(Release);
        true
    }

    #[inline(always)]
    fn free_in_tally(&self, owner: u32, bytes: isize) -> bool {
        // SAFETY: the pointer is null, or is to a table that lasts (`Self::use_tallies`).
        let Some(table) = (unsafe { self.tallies.load(Relaxed).as_ref() }) else { return false };
        table.free(owner, bytes)
    }

    #[inline(always)]
    pub fn count(&self) -> isize {
        self.count.load(Relaxed)
    }

    #[inline(always)]
    pub fn high(&self) -> isize {
        self.high.load(Relaxed)
    }

    #[inline(always)]
    pub fn highest(&self) -> isize {
        self.highest.load(Relaxed)
    }

    /// Whether the count has not moved since the owner last flushed it.
    #[inline]
    pub fn is_idle(&self) -> bool {
        (self.count(), self.high()) == (0, 0)
    }

    /// Reads a counter whose owner may be moving it. No sum of the parts is more than was true,
    /// though one can be less by the charges that overlap the reading.
    #[inline(always)]
    pub fn read(&self) -> Reading {
        let (count, high) = (self.count(), self.high());
        // Acquire: partner of the Release fence in `free_in_lane`, and of the store in `charge`.
        fence(Acquire);
        // Acquire: partner of the Release store in `free_in_lane`.
        let lane = self.lane.load(Acquire);
        Reading { count, high, lane, lane_high: self.lane_high.load(Relaxed) }
    }

    #[inline]
    pub fn reset_count(&self) {
        self.count.store(0, Relaxed);
        self.high.store(0, Relaxed);
    }

    /// Lets the count move from `lowest` to `highest`, for the tracker `id`.
    #[inline]
    pub fn open(&self, id: u32, lowest: isize, highest: isize) {
        self.id.store(id, Relaxed);
        self.set_lowest(lowest);
        self.highest.store(highest, Relaxed);
    }

    #[inline]
    pub fn set_lowest(&self, lowest: isize) {
        self.lowest.store(lowest, Relaxed);
    }

    /// Has the count be for nobody.
    #[inline]
    pub fn forget_tracker(&self) {
        self.id.store(NOBODY, Relaxed);
    }

    /// Lets a lane at 0 fall to `lowest`, for `owner`.
    #[inline]
    pub fn open_lane(&self, owner: u32, lowest: isize) {
        self.lane_owner.store(owner, Relaxed);
        self.lane_lowest.store(lowest, Relaxed);
    }

    /// Has the open lane take the frees of the owners with a tally in `table` too.
    ///
    /// # Safety
    /// The table stays where it is for as long as this counter is used.
    #[inline]
    pub unsafe fn use_tallies(&self, table: &TallyTable) {
        self.tallies.store(ptr::from_ref(table).cast_mut(), Relaxed);
    }

    #[inline]
    pub fn lane_owner(&self) -> u32 {
        self.lane_owner.load(Relaxed)
    }

    /// Puts the lane back to 0, for nobody.
    #[inline]
    pub fn reset_lane(&self) {
        self.lane_owner.store(NOBODY, Relaxed);
        self.tallies.store(ptr::null_mut(), Relaxed);
        self.lane.store(0, Relaxed);
        self.lane_high.store(0, Relaxed);
    }

    /// Closes both windows, which sends the owner's next operation to the batch's lock.
    #[inline]
    pub fn close(&self) {
        self.highest.store(isize::MIN, Relaxed);
        self.lowest.store(isize::MAX, Relaxed);
        self.close_lane();
    }

    #[inline]
    pub fn close_lane(&self) {
        self.lane_lowest.store(isize::MAX, Relaxed);
    }
}
