//! The size class of a block from its address, for a `free` that is given no size.

use core::alloc::Layout;

use super::LARGEST;
use crate::alloc::PageOwners;
use crate::platform::{Backend, Pages};
#[cfg(not(loom))]
use crate::sync::empty;
use crate::tracker::OwnerMap;

/// A backend that notes each block's class under the page where the block starts. Looking it up
/// takes no call, and behind a cache only a miss writes it.
pub struct PageClasses<B, M: Pages> {
    backend: B,
    /// 0 stands for a class that is not noted.
    classes: PageOwners<M>,
}

impl<B: Backend, M: Pages> PageClasses<B, M> {
    /// # Safety
    /// All live blocks of `backend` that start in one aligned 4 KiB have one size class.
    #[cfg(not(loom))]
    pub const unsafe fn new(backend: B) -> Self {
        Self { backend, classes: empty!() }
    }

    /// Overwrites what an earlier block left, so a live block's entry is never stale. If the map
    /// has no memory, there is no entry either.
    #[inline(always)]
    fn noted(&self, block: *mut u8, size: usize) -> *mut u8 {
        let class: u32 = if size <= LARGEST { size as u32 } else { 0 };
        // Other threads read the entry's cache line, so it is written only to change it.
        if !block.is_null() && self.classes.get(block.addr()) != class {
            self.classes.set(block.addr(), class);
        }
        block
    }

    /// The class of a live block if it is noted, or else 0. It is 0 for any address in memory that
    /// never was the backend's, and for null.
    #[inline(always)]
    pub fn class_at(&self, block: *mut u8) -> usize {
        self.classes.get(block.addr()) as usize
    }
}

// SAFETY: each method is the inner backend's, and a noted class is the one that its block has.
unsafe impl<B: Backend, M: Pages> Backend for PageClasses<B, M> {
    const MAY_CALL_MALLOC: bool = B::MAY_CALL_MALLOC;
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
    unsafe fn usable_size_of(&self, block: *mut u8) -> Option<usize> {
        match self.class_at(block) {
            // SAFETY: the contracts are the same.
            0 => unsafe { self.backend.usable_size_of(block) },
            class => Some(class),
        }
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
        // SAFETY: the contracts are the same.
        unsafe { self.backend.free(block, class) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, class: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        self.noted(unsafe { self.backend.resize(block, class, new_size) }, new_size)
    }

    fn purge(&self) {
        self.backend.purge();
    }
}
