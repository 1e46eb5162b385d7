//! Where memory comes from.

use core::alloc::Layout;
use core::convert::Infallible;

/// The allocator whose blocks the ledger counts.
///
/// The ledger never calls it under a lock. The ledger rounds every request up with
/// [`usable_size`](Self::usable_size) first, so the size in every other method is a usable size,
/// and never 0.
///
/// # Safety
/// The methods must keep the contract of their namesakes in [`GlobalAlloc`](core::alloc::GlobalAlloc),
/// and must not unwind. A block that the same ledger already counts, as when one `Tracked` wraps
/// another, counts twice.
pub unsafe trait Backend {
    /// What a block takes of the heap beyond its size class. It is charged with the block.
    const HEADER_BYTES: usize = 0;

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

    /// Where the backend keeps its blocks' owners, if it does. Blocks then carry no tag, and so
    /// keep their size. The answer never changes.
    #[inline(always)]
    fn owners(&self) -> Option<&impl OwnerStore> {
        None::<&Infallible>
    }

    /// A new block, or null.
    ///
    /// # Safety
    /// The size is a usable size for the alignment.
    unsafe fn allocate(&self, layout: Layout) -> *mut u8;

    /// A block that the thread has at hand, if there is one and `admit` then agrees to it, and else null.
    /// It makes no call, so that the allocator's fast path needs no stack frame.
    ///
    /// # Safety
    /// As for [`allocate`](Self::allocate), and `admit` uses nothing of this backend but its owners.
    #[inline(always)]
    unsafe fn take_cached(&self, layout: Layout, admit: impl FnOnce(*mut u8) -> bool) -> *mut u8 {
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

/// A place for blocks' owners other than their tags, such as a slab's descriptor or a side array.
/// No method may unwind or use the ledger.
pub trait OwnerStore {
    /// Whether the store keeps all 32 bits. If not, an owner is less than the number of trackers and
    /// dropped owners that the ledger has room for.
    const KEEPS_ALL_BITS: bool = false;

    /// Stores the owner of a block that is new or was just resized. Returns false if there is no
    /// memory for that. The block must then read as the root's, which is 0.
    ///
    /// # Safety
    /// `block` is a live block of the store's backend, with this layout.
    unsafe fn set_owner(&self, block: *mut u8, layout: Layout, owner: u32) -> bool;

    /// [`set_owner`](Self::set_owner) for a block that [`take_cached`](Backend::take_cached) offers.
    /// It may return false with nothing done, and should where it would need a call.
    ///
    /// # Safety
    /// `block` is being offered to the caller by the store's backend, for this layout.
    #[inline(always)]
    unsafe fn set_owner_inline(&self, block: *mut u8, layout: Layout, owner: u32) -> bool {
        // SAFETY: nothing else uses the block.
        unsafe { self.set_owner(block, layout, owner) }
    }

    /// What [`set_owner`](Self::set_owner) last stored for a block.
    ///
    /// # Safety
    /// As for `set_owner`, which has been called for the block.
    unsafe fn owner(&self, block: *mut u8, layout: Layout) -> u32;
}

/// The store of a backend that has none.
impl OwnerStore for Infallible {
    unsafe fn set_owner(&self, _: *mut u8, _: Layout, _: u32) -> bool {
        match *self {}
    }

    unsafe fn owner(&self, _: *mut u8, _: Layout) -> u32 {
        match *self {}
    }
}
