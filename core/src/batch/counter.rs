//! The signed untracked counter: the whole of the fast path.

use crate::sync::{AtomicIsize, AtomicU32, AtomicUsize, Relaxed, impl_empty};

/// The bytes charged to the focus, less those freed, since the owner last took the batch's lock.
///
/// It has one writer (B1), so the fields are atomic only to be readable by a recall. Each
/// operation is a plain load and store.
#[repr(C)]
pub struct Counter {
    count: AtomicIsize,
    /// The highest that the count has been (promise 6).
    mark: AtomicIsize,
    /// The edges. The count may be moved to any value strictly between them.
    upper: AtomicIsize,
    lower: AtomicIsize,
    /// The least request that a global allocator may refuse for the focus.
    threshold: AtomicUsize,
    focus: AtomicU32,
}
impl_empty!([] Counter { count, mark, upper, lower, threshold, focus });

impl Counter {
    /// Counts a charge, if it is for the focus and stays inside the edge. Returns the earlier
    /// mark, for [`Self::lower_mark`].
    #[inline(always)]
    pub fn charge(&self, slot: u32, bytes: isize) -> Option<isize> {
        if self.focus() != slot {
            return None;
        }
        // The count stays within a cap, and `bytes` within `CAPACITY`, so this cannot wrap.
        let count = self.count().wrapping_add(bytes);
        if count >= self.upper.load(Relaxed) {
            return None;
        }
        self.count.store(count, Relaxed);
        let mark = self.mark();
        if count > mark {
            self.mark.store(count, Relaxed);
        }
        Some(mark)
    }

    /// Counts a free, if it is for the focus and stays inside the edge.
    #[inline(always)]
    pub fn credit(&self, slot: u32, bytes: isize) -> bool {
        if self.focus() != slot {
            return false;
        }
        let count = self.count().wrapping_sub(bytes);
        if count <= self.lower.load(Relaxed) {
            return false;
        }
        self.count.store(count, Relaxed);
        true
    }

    /// Takes a charge that the backend failed out of the mark.
    pub fn lower_mark(&self, earlier: isize) {
        self.mark.store(self.mark().min(earlier), Relaxed);
    }

    #[inline(always)]
    pub fn count(&self) -> isize {
        self.count.load(Relaxed)
    }

    #[inline(always)]
    pub fn mark(&self) -> isize {
        self.mark.load(Relaxed)
    }

    #[inline(always)]
    pub fn focus(&self) -> u32 {
        self.focus.load(Relaxed)
    }

    #[inline(always)]
    pub fn threshold(&self) -> usize {
        self.threshold.load(Relaxed)
    }

    #[inline]
    pub fn set_focus(&self, slot: u32) {
        self.focus.store(slot, Relaxed);
    }

    #[inline]
    pub fn reset(&self) {
        self.count.store(0, Relaxed);
        self.mark.store(0, Relaxed);
    }

    /// Lets the count move from `lowest` to `highest`.
    #[inline]
    pub fn open(&self, lowest: isize, highest: isize, threshold: usize) {
        self.lower.store(lowest - 1, Relaxed);
        self.upper.store(highest + 1, Relaxed);
        self.threshold.store(threshold, Relaxed);
    }

    /// Sends the owner's next operation to the batch's lock.
    #[inline]
    pub fn close(&self) {
        self.lower.store(isize::MAX, Relaxed);
        self.upper.store(isize::MIN, Relaxed);
    }
}
