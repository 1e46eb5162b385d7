//! The size class of a block from its address, for a `free` that is given no size.

use core::alloc::Layout;

use super::{LARGEST, STEP};
use crate::hosted::PageOwners;
#[cfg(not(loom))]
use crate::ledger::base::sync::empty;
use crate::ledger::base::sync::{AtomicUsize, Relaxed};
use crate::{Backend, KnowsSizes, Pages};

const PAGE: usize = 4096;

/// What is noted for every class above [`LARGEST`].
const LARGE: usize = LARGEST + STEP;

/// 2³² divided by each class, rounded up. A number under 2¹⁶ is a multiple of the class exactly if
/// its product with the reciprocal wraps to less than the reciprocal.
static RECIPROCALS: [u32; LARGE / STEP + 1] = {
    let (mut reciprocals, mut index) = ([0; LARGE / STEP + 1], 1);
    while index < reciprocals.len() {
        reciprocals[index] = u32::MAX / (index * STEP) as u32 + 1;
        index += 1;
    }
    reciprocals
};

/// A backend that notes each block's class under the page where the block starts. Looking it up
/// takes no call, and behind a cache only a miss writes it.
pub struct PageClasses<B, M: Pages> {
    backend: B,
    /// An entry's low half is the class, or 0. Its high half is where in the page a block starts.
    classes: PageOwners<M>,
    /// Not 0 once the map has had no memory for an entry. Relaxed: whatever hands that block to
    /// another thread also publishes this.
    has_gaps: AtomicUsize,
}

impl<B: Backend, M: Pages> PageClasses<B, M> {
    /// # Safety
    /// All live blocks of `backend` that start in one aligned 4 KiB have one size class, which is a
    /// multiple of 8, and lie a multiple of that class apart.
    #[cfg(not(loom))]
    pub const unsafe fn new(backend: B) -> Self {
        Self { backend, classes: empty!(), has_gaps: empty!() }
    }

    /// Overwrites what an earlier block left, so a live block's entry is never stale. If the map
    /// has no memory, there is no entry either.
    #[inline(always)]
    fn noted(&self, block: *mut u8, size: usize) -> *mut u8 {
        let class: usize = size.min(LARGE);
        // Other threads read the entry's cache line, so it is written only to change it.
        if !block.is_null() && self.class_at(block) != class {
            let entry: usize = ((block.addr() % PAGE) << 16) | class;
            if !self.classes.set(block.addr(), entry as u32) {
                self.has_gaps.store(1, Relaxed);
            }
        }
        block
    }

    /// Clears the entry of a block that is about to be freed, if no other block shares the entry.
    #[inline(always)]
    fn forget(&self, block: *mut u8, class: Layout) {
        if class.size() > LARGEST {
            self.classes.set(block.addr(), 0);
        }
    }

    /// The class of a live block if it is noted, or else 0. All classes above 14 KiB give one value.
    ///
    /// It is 0 for null, for memory that never was the backend's, for an address inside a live
    /// block of up to 14 KiB that starts in the same page, and for a larger block that was freed.
    #[inline(always)]
    pub fn class_at(&self, block: *mut u8) -> usize {
        let entry: usize = self.classes.get(block.addr()) as usize;
        let (class, start): (usize, usize) = (entry & 0xffff, entry >> 16);
        // SAFETY: `noted` writes no class above `LARGE`.
        let reciprocal: u32 = unsafe { *RECIPROCALS.get_unchecked(class / STEP) };
        let distance: u32 = (block.addr() % PAGE).abs_diff(start) as u32;
        if distance.wrapping_mul(reciprocal) < reciprocal { class } else { 0 }
    }

    /// False only if no live block starts at this address.
    #[inline]
    pub fn may_be_live(&self, block: *mut u8) -> bool {
        self.class_at(block) != 0 || self.has_gaps.load(Relaxed) != 0
    }
}

// SAFETY: each method is the inner backend's, and a noted class is the one that its block has.
unsafe impl<B: Backend, M: Pages> Backend for PageClasses<B, M> {
    const HEADER_BYTES: usize = B::HEADER_BYTES;

    #[inline(always)]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        self.backend.usable_size(layout)
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        self.backend.usable_size_inline(size, align)
    }

    #[inline(always)]
    unsafe fn allocate(&self, class: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        self.noted(unsafe { self.backend.allocate(class) }, class.size())
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, class: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        self.noted(unsafe { self.backend.allocate_zeroed(class) }, class.size())
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, class: Layout) {
        self.forget(block, class);
        // SAFETY: the contracts are the same.
        unsafe { self.backend.free(block, class) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, class: Layout, new_size: usize) -> *mut u8 {
        self.forget(block, class);
        // SAFETY: the contracts are the same.
        let moved: *mut u8 = unsafe { self.backend.resize(block, class, new_size) };
        if moved.is_null() {
            self.noted(block, class.size());
        }
        self.noted(moved, new_size)
    }

    fn purge(&self) {
        self.backend.purge();
    }
}

// SAFETY: a noted class is the one that its block has.
unsafe impl<B: KnowsSizes, M: Pages> KnowsSizes for PageClasses<B, M> {
    #[inline(always)]
    unsafe fn usable_size_of(&self, block: *mut u8) -> usize {
        match self.class_at(block) {
            // SAFETY: the contracts are the same.
            0 | LARGE => unsafe { self.backend.usable_size_of(block) },
            class => class,
        }
    }
}
