//! The signed untracked counter: the whole of the fast path.

use crate::platform::Platform;
use crate::sync::{
    Acquire, AtomicIsize, AtomicU32, Relaxed, Release, fence, impl_empty, load_own,
    partner_of_barrier, unlikely,
};

/// A global allocator's fast path serves size classes below this.
pub const INLINE_BELOW: usize = 4 << 10;

/// Matches no slot.
const NOBODY: u32 = u32::MAX;

/// What became of a free that was offered to the counter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Credit {
    Counted,
    /// It was counted, and passed an edge. The owner takes the batch's lock next (B6).
    Overrun,
    /// It is of a tracker that the counter does not count for.
    Declined,
}

/// What the counter held at one time.
#[derive(Clone, Copy)]
pub struct Reading {
    pub count: isize,
    pub mark: isize,
    pub lane: isize,
    pub lane_mark: isize,
}
impl_empty!([] Reading { count, mark, lane, lane_mark });

/// What a batch's owner has charged and freed since it last took the batch's lock.
///
/// It has one writer (B1), so the fields are atomic only to be readable by a recall. Each
/// operation is a plain load and store.
#[repr(C)]
pub struct Counter {
    /// The bytes charged to the focus, less those freed.
    count: AtomicIsize,
    /// The highest that the count has been (promise 6).
    mark: AtomicIsize,
    /// The edges. The count may be moved to any value from one to the other.
    upper: AtomicIsize,
    lower: AtomicIsize,
    /// The same for the frees of one other tracker. It only falls.
    lane: AtomicIsize,
    lane_edge: AtomicIsize,
    /// The highest that the count and the lane were together, up to the lane's last free. It is
    /// the mark of the ancestors that the two trackers share.
    lane_mark: AtomicIsize,
    /// The slots of the two trackers, or [`NOBODY`].
    focus: AtomicU32,
    lane_owner: AtomicU32,
}
impl_empty!([] Counter {
    count, mark, upper, lower, lane, lane_edge, lane_mark, focus, lane_owner
});

impl Counter {
    #[inline(always)]
    pub fn is_for(&self, slot: u32) -> bool {
        self.focus.load(Relaxed) == slot
    }

    /// Counts a charge of the focus, if it stays inside the edge.
    ///
    /// # Safety
    /// The caller is the owner.
    #[inline(always)]
    pub unsafe fn charge(&self, bytes: isize) -> bool {
        // SAFETY: only the owner writes the count and the mark (B1).
        let own = |atomic| unsafe { load_own(atomic) };
        // The count stays within a cap, and `bytes` within `CAPACITY`, so this cannot wrap.
        let count = own(&self.count).wrapping_add(bytes);
        if count > self.upper.load(Relaxed) {
            unlikely();
            return false;
        }
        // Release: partner of the Acquire fence in `read`. Who sees the charge can see every free
        // that came before it, on any thread.
        self.count.store(count, Release);
        if count > own(&self.mark) {
            self.mark.store(count, Relaxed);
        }
        true
    }

    /// Counts a free of the focus.
    #[inline(always)]
    pub fn credit(&self, bytes: isize, platform: &impl Platform) -> Credit {
        let count = self.count().wrapping_sub(bytes);
        self.count.store(count, Relaxed);
        Self::test_edge(count, &self.lower, platform)
    }

    /// Counts a free in the lane, if the lane is for `slot`.
    #[inline(always)]
    pub fn credit_lane(&self, slot: u32, bytes: isize, platform: &impl Platform) -> Credit {
        if self.lane_owner.load(Relaxed) != slot {
            return Credit::Declined;
        }
        Self::test_edge(self.lower_lane(bytes), &self.lane_edge, platform)
    }

    /// Takes `bytes` from the lane, and returns what it then holds.
    #[inline(always)]
    pub fn lower_lane(&self, bytes: isize) -> isize {
        // The mark need not start again, since the same count stands for less after each free.
        let before = self.lane.load(Relaxed);
        let top = self.mark() + before;
        if top > self.lane_mark.load(Relaxed) {
            unlikely();
            self.lane_mark.store(top, Relaxed);
        }
        let lane = before.wrapping_sub(bytes);
        // Release: partner of the Acquire load in `read`. Who sees the free sees the peak before it.
        self.lane.store(lane, Release);
        // Release: partner of the Acquire fence in `read`. Who sees a later mark sees the free.
        fence(Release);
        lane
    }

    /// The edge is read after the free is stored, so that a barrier leaves no free unseen (B6).
    #[inline(always)]
    fn test_edge(count: isize, edge: &AtomicIsize, platform: &impl Platform) -> Credit {
        partner_of_barrier(|| platform.barrier());
        if count >= edge.load(Relaxed) { Credit::Counted } else { Credit::Overrun }
    }

    #[inline(always)]
    pub fn count(&self) -> isize {
        self.count.load(Relaxed)
    }

    #[inline(always)]
    pub fn mark(&self) -> isize {
        self.mark.load(Relaxed)
    }

    /// Reads a counter whose owner may be moving it. No sum of the parts is more than was
    /// true, though one can be less by the charges that overlap the reading.
    #[inline(always)]
    pub fn read(&self) -> Reading {
        let (count, mark) = (self.count(), self.mark());
        // Acquire: partner of the Release fence in `lower_lane`, and of the store in `charge`.
        fence(Acquire);
        // Acquire: partner of the Release store in `lower_lane`.
        let lane = self.lane.load(Acquire);
        Reading { count, mark, lane, lane_mark: self.lane_mark.load(Relaxed) }
    }

    #[inline]
    pub fn reset(&self) {
        self.count.store(0, Relaxed);
        self.mark.store(0, Relaxed);
    }

    /// Lets the count move from `lowest` to `highest`, for `slot`.
    #[inline]
    pub fn open(&self, slot: u32, lowest: isize, highest: isize) {
        self.focus.store(slot, Relaxed);
        self.set_lowest(lowest);
        self.upper.store(highest, Relaxed);
    }

    #[inline]
    pub fn set_lowest(&self, lowest: isize) {
        self.lower.store(lowest, Relaxed);
    }

    /// Lets a lane at 0 fall to `lowest`, for `slot`.
    #[inline]
    pub fn open_lane(&self, slot: u32, lowest: isize) {
        self.lane_owner.store(slot, Relaxed);
        self.lane_edge.store(lowest, Relaxed);
    }

    /// Puts the lane back to 0, for nobody.
    #[inline]
    pub fn reset_lane(&self) {
        self.lane_owner.store(NOBODY, Relaxed);
        self.lane.store(0, Relaxed);
        self.lane_mark.store(0, Relaxed);
    }

    /// Has the count be for nobody.
    #[inline]
    pub fn drop_focus(&self) {
        self.focus.store(NOBODY, Relaxed);
    }

    /// Sends the owner's next operation to the batch's lock.
    #[inline]
    pub fn close(&self) {
        self.upper.store(isize::MIN, Relaxed);
        self.lower.store(isize::MAX, Relaxed);
        self.lane_edge.store(isize::MAX, Relaxed);
    }
}
