//! The signed untracked counter: the whole of the fast path.

use crate::sync::{AtomicIsize, AtomicU32, Relaxed, impl_empty};

/// A global allocator's fast path serves size classes below this.
pub const INLINE_BELOW: usize = 4 << 10;

/// Matches no slot and no scope.
const NOBODY: u32 = u32::MAX;

/// Who is asking to use the counter.
#[derive(Clone, Copy)]
pub enum Gate {
    /// A caller that has dealt with thresholds and watchers itself.
    Checked,
    /// The fast paths of a global allocator, which deal with nothing else.
    InlineCharge,
    InlineFree,
}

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
    /// The focus for each [`Gate`], or [`NOBODY`] where that one is shut.
    focus: [AtomicU32; 3],
}
impl_empty!([] Counter { count, mark, upper, lower, focus });

impl Counter {
    /// Counts a charge, if it is for the focus and stays inside the edge.
    #[inline(always)]
    pub fn charge(&self, gate: Gate, slot: u32, bytes: isize) -> bool {
        if self.focus(gate) != slot {
            return false;
        }
        // The count stays within a cap, and `bytes` within `CAPACITY`, so this cannot wrap.
        let count = self.count().wrapping_add(bytes);
        if count >= self.upper.load(Relaxed) {
            return false;
        }
        self.count.store(count, Relaxed);
        if count > self.mark() {
            self.mark.store(count, Relaxed);
        }
        true
    }

    /// Counts a free, if it is for the focus and stays inside the edge.
    #[inline(always)]
    pub fn credit(&self, gate: Gate, slot: u32, bytes: isize) -> bool {
        if self.focus(gate) != slot {
            return false;
        }
        let count = self.count().wrapping_sub(bytes);
        if count <= self.lower.load(Relaxed) {
            return false;
        }
        self.count.store(count, Relaxed);
        true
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
    fn focus(&self, gate: Gate) -> u32 {
        self.focus[gate as usize].load(Relaxed)
    }

    /// Sets the focus, and says which of the fast paths may serve it.
    #[inline]
    pub fn set_focus(&self, slot: u32, inline_charges: bool, inline_frees: bool) {
        for (focus, open) in self.focus.iter().zip([true, inline_charges, inline_frees]) {
            focus.store(if open { slot } else { NOBODY }, Relaxed);
        }
    }

    #[inline]
    pub fn reset(&self) {
        self.count.store(0, Relaxed);
        self.mark.store(0, Relaxed);
    }

    /// Lets the count move from `lowest` to `highest`.
    #[inline]
    pub fn open(&self, lowest: isize, highest: isize) {
        self.set_lowest(lowest);
        self.upper.store(highest + 1, Relaxed);
    }

    #[inline]
    pub fn set_lowest(&self, lowest: isize) {
        self.lower.store(lowest - 1, Relaxed);
    }

    /// Sends the owner's next operation to the batch's lock.
    #[inline]
    pub fn close(&self) {
        self.lower.store(isize::MAX, Relaxed);
        self.upper.store(isize::MIN, Relaxed);
    }
}
