//! Where memory comes from.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;

/// The allocator whose blocks the ledger counts.
///
/// The ledger never calls it under a lock. It rounds every request up with
/// [`usable_size`](Self::usable_size) first, so the size in every other method is a usable size,
/// and never 0.
///
/// # Safety
/// The methods must keep the contract of their namesakes in [`GlobalAlloc`], and must not unwind.
/// A block that the same ledger already counts, as when one `Tracked` wraps another, counts twice.
pub unsafe trait Backend {
    /// Whether its blocks may come from `malloc`, which `heapledger-malloc` would count again.
    const MAY_CALL_MALLOC: bool = true;

    /// What a block takes of the heap beyond its size class. It is charged with the block.
    const HEADER_BYTES: usize = 0;

    /// Whether it keeps each block's owner itself, as in a slab's descriptor or a side array. Blocks
    /// then carry no tag, and so keep their size. It must implement [`set_owner`](Self::set_owner)
    /// and [`owner`](Self::owner).
    const KEEPS_OWNERS: bool = false;

    /// Whether [`take_cached`](Self::take_cached) can give a block.
    const HAS_CACHE: bool = false;

    /// The size class of a request: at least its size, and `None` if there is none. The answer
    /// for a layout never changes, never falls as the size rises, and is its own size class.
    fn usable_size(&self, layout: Layout) -> Option<usize>;

    /// The size class of a request, or `None` where [`usable_size`](Self::usable_size) would take a
    /// call. The allocator's fast path inlines this. `align` is a power of two, and `size` may be
    /// too large for a layout.
    #[inline]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        self.usable_size(Layout::from_size_align(size, align).ok()?)
    }

    /// The size class of a live block, if the backend can tell from its address alone.
    ///
    /// # Safety
    /// `block` is a live block of this backend.
    unsafe fn usable_size_of(&self, block: *mut u8) -> Option<usize> {
        let _ = block;
        None
    }

    /// Stores the owner of a block that is new or was just resized. It is less than the number of
    /// trackers and dropped owners that the ledger has room for.
    ///
    /// # Safety
    /// `block` is a live block of this backend, with this layout.
    #[inline(always)]
    unsafe fn set_owner(&self, block: *mut u8, layout: Layout, owner: u32) {
        const { assert!(!Self::KEEPS_OWNERS, "a backend that keeps owners implements `set_owner`") };
        let _ = (block, layout, owner);
    }

    /// What [`set_owner`](Self::set_owner) last stored for a block.
    ///
    /// # Safety
    /// `block` is a live block of this backend with this layout, and has had its owner set.
    #[inline(always)]
    unsafe fn owner(&self, block: *mut u8, layout: Layout) -> u32 {
        const { assert!(!Self::KEEPS_OWNERS, "a backend that keeps owners implements `owner`") };
        let _ = (block, layout);
        0
    }

    /// A new block, or null.
    ///
    /// # Safety
    /// The size is a usable size for the alignment.
    unsafe fn allocate(&self, layout: Layout) -> *mut u8;

    /// A block from the thread's cache, if there is one and `admit` then agrees, and else null.
    /// It makes no call, so that the allocator's fast path needs no stack frame.
    ///
    /// # Safety
    /// As for [`allocate`](Self::allocate), and `admit` does not use this backend.
    #[inline(always)]
    unsafe fn take_cached(&self, layout: Layout, admit: impl FnOnce() -> bool) -> *mut u8 {
        let _ = (layout, admit);
        core::ptr::null_mut()
    }

    /// A new block of zeros, or null.
    ///
    /// # Safety
    /// As for [`allocate`](Self::allocate).
    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8;

    /// Frees a block.
    ///
    /// # Safety
    /// `block` is a live block of this backend, with this layout.
    unsafe fn free(&self, block: *mut u8, layout: Layout);

    /// Resizes a block and keeps its alignment, or returns null and leaves it as it was.
    ///
    /// # Safety
    /// As for [`free`](Self::free), and `new_size` is a usable size for the alignment.
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8;

    /// Gives the system back the free memory that the backend keeps. It is called when real memory
    /// is short, outside any allocation of the backend's and with no lock held.
    fn purge(&self) {}
}

/// Any [`GlobalAlloc`] as a backend without size classes: a block counts as the size asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain<A>(pub A);

impl<A> Deref for Plain<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

// SAFETY: each method is its namesake in `GlobalAlloc`.
unsafe impl<A: GlobalAlloc> Backend for Plain<A> {
    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        Some(layout.size())
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, _: usize) -> Option<usize> {
        Some(size)
    }

    #[inline]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe { self.0.alloc(layout) }
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.0.realloc(block, layout, new_size) }
    }
}

/// Memory for the tables of a [`Growing`](crate::Growing) ledger, which the ledger does not count.
///
/// # Safety
/// [`map`](Self::map) must return null, or zeroed memory that fits the layout and stays valid
/// until it is unmapped. Neither function may unwind or reach an allocator that the ledger counts.
/// They can be called under a lock and inside `with_context`, so in a kernel they must not sleep.
pub unsafe trait Pages {
    /// Zeroed memory, or null. The size is not 0, and the alignment is at most 128.
    fn map(layout: Layout) -> *mut u8;

    /// Gives memory back.
    ///
    /// # Safety
    /// `memory` came from [`map`](Self::map) with this layout, and is not used again.
    unsafe fn unmap(memory: *mut u8, layout: Layout);
}
