//! Blocks that are known only by their address, as in C.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use super::KnowsSizes;
use crate::ledger::alloc::obtain;
use crate::ledger::alloc::owners::{Owner, whole_block};
use crate::ledger::form::SMALL_BELOW;
use crate::ledger::seam::LargeOwners;
use crate::{Ledger, OwnerStore, Platform, Storage, Tracked};

/// The owner of a block that is charged to no tracker. It differs from every id,
/// so the fast path need not test for it.
const NOBODY: u32 = u32::MAX - 1;

/// An allocator in the manner of `malloc`: it counts as [`Tracked`] does, and a block is freed and
/// resized by its address alone.
///
/// Another `Tracked` of the same ledger may take its blocks from this one. Those must be made with
/// [`allocate_uncounted`](Self::allocate_uncounted), so that they count once (promise 1). The
/// ledger records that, so any thread may free it. Another `Unsized` cannot be stacked in this way.
pub struct Unsized<'l, B, L> {
    tracked: Tracked<'l, B, L>,
}

impl<'l, B: KnowsSizes, P: Platform, S: Storage> Unsized<'l, B, Ledger<P, S>> {
    /// The least alignment of a block, which suits any of C's types.
    pub const ALIGN: usize = 2 * size_of::<usize>();

    /// A layout with that alignment.
    const EMPTY: Layout = match Layout::from_size_align(0, Self::ALIGN) {
        Ok(layout) => layout,
        Err(_) => unreachable!(),
    };

    /// An allocator for a ledger with [`Growing`](crate::Growing) storage.
    ///
    /// # Safety
    /// The backend frees and resizes a block with the alignment [`ALIGN`](Self::ALIGN), even if it was
    /// given more. It does not keep its blocks' [`owners`](crate::Backend::owners).
    pub const unsafe fn with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        const { assert!(S::TAG_BYTES == size_of_val(&NOBODY), "the ledger's tags are too narrow") };
        const { assert!(B::HEADER_BYTES == 0, "`free` goes by the tag and the class") };
        let tracked = Tracked::with(ledger, backend);
        Self { tracked }
    }

    /// A new block that is charged to the current scope, or null. The size may be 0.
    #[inline(always)]
    pub fn allocate(&self, size: usize, align: usize, zeroed: bool) -> *mut u8 {
        // SAFETY: `Tracked` takes a size of 0, since the tag gives the block a size.
        unsafe {
            match Layout::from_size_align(size, align.max(Self::ALIGN)) {
                Ok(layout) if zeroed => self.tracked.alloc_zeroed(layout),
                Ok(layout) => self.tracked.alloc(layout),
                Err(_) => ptr::null_mut(),
            }
        }
    }

    /// The fast path of [`allocate`](Self::allocate) alone, which makes no call: a block from the
    /// thread's cache with the least alignment, or null with nothing done.
    #[inline(always)]
    pub fn allocate_cached(&self, size: usize) -> *mut u8 {
        match self.tracked.fast_class(Self::EMPTY, size.min(SMALL_BELOW)) {
            // SAFETY: the class is a small request's.
            Some(class) => unsafe { self.tracked.allocate_cached(class) },
            None => ptr::null_mut(),
        }
    }

    /// The fast path of [`free`](Self::free) alone. If it returns false, it did nothing.
    ///
    /// # Safety
    /// `class` is 0, or `block` is a live block of this allocator and has that size class.
    #[inline(always)]
    pub unsafe fn free_small(&self, block: *mut u8, class: usize) -> bool {
        // SAFETY: the block is live, and a small class has a tag.
        (1..SMALL_BELOW).contains(&class)
            && unsafe {
                let block: *mut u8 = whole_block(block);
                let class: Layout = Layout::from_size_align_unchecked(class, Self::ALIGN);
                self.tracked.free_own(block, class, self.tracked.read_owner(block, class))
            }
    }

    /// A new block that is never charged or refused, however it is resized, or null.
    #[inline(never)]
    pub fn allocate_uncounted(&self, size: usize, align: usize, zeroed: bool) -> *mut u8 {
        let Tracked { backend, .. } = &self.tracked;
        let Some(class) = self.tracked.class(size, align.max(Self::ALIGN)) else {
            return ptr::null_mut();
        };
        // SAFETY: the class is the backend's, and the block is new.
        unsafe {
            let block = obtain(backend, class, zeroed);
            if block.is_null() {
                return block;
            }
            block.expose_provenance(); // See `whole_block`.
            if Self::is_tagged(class) {
                self.tracked.write_owner(block, class, Owner(NOBODY));
            } else if !self.tracked.ledger.state.uncounted.set_owner(block, class, NOBODY) {
                backend.free(block, class);
                return ptr::null_mut();
            }
            block
        }
    }

    /// How many bytes of a block its holder may use. That leaves out the tag.
    ///
    /// # Safety
    /// `block` is a live block of this allocator.
    #[inline]
    pub unsafe fn usable_size(&self, block: *mut u8) -> usize {
        // SAFETY: the block is live.
        Self::usable(unsafe { self.class_of(whole_block(block)) }).size()
    }

    /// Frees a block, and credits the tracker that was charged.
    ///
    /// # Safety
    /// `block` is a live block of this allocator.
    #[inline]
    pub unsafe fn free(&self, block: *mut u8) {
        let (block, tracked) = (whole_block(block), &self.tracked);
        // SAFETY: the block is live, and its usable bytes have its class.
        unsafe {
            let class: Layout = self.class_of(block);
            if !self.is_counted(block, class) {
                self.free_uncounted(block, class);
            } else {
                let owner: Owner = tracked.read_owner(block, class);
                Tracked::free_foreign(block, class.size(), Self::ALIGN, owner, tracked);
            }
        }
    }

    /// Resizes a block, which then has the alignment [`ALIGN`](Self::ALIGN), or returns null and
    /// leaves it as it was. The size may be 0.
    ///
    /// # Safety
    /// `block` is a live block of this allocator.
    pub unsafe fn resize(&self, block: *mut u8, size: usize) -> *mut u8 {
        let block = whole_block(block);
        // SAFETY: the block is live, and its usable bytes have its class. `Tracked` checks the new
        // size itself, and a new block does not overlap the old.
        unsafe {
            let class = self.class_of(block);
            let old = Self::usable(class);
            if self.is_counted(block, class) {
                return self.tracked.realloc(block, old, size);
            }
            if self.tracked.class(size, Self::ALIGN) == Some(class) {
                return block;
            }
            // The backend's resize could not be undone if the new address found no entry.
            let moved = self.allocate_uncounted(size, Self::ALIGN, false);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(old.size()));
                self.free_uncounted(block, class);
            }
            moved
        }
    }

    #[inline(always)]
    fn is_tagged(class: Layout) -> bool {
        class.size() < S::LargeOwners::LEAST_BLOCK
    }

    /// The largest request that has this class.
    #[inline(always)]
    fn usable(class: Layout) -> Layout {
        let tag = if Self::is_tagged(class) { S::TAG_BYTES } else { 0 };
        // SAFETY: a class holds its tag, and a smaller size keeps a layout valid.
        unsafe { Layout::from_size_align_unchecked(class.size() - tag, Self::ALIGN) }
    }

    /// # Safety
    /// `block` came from [`whole_block`], for a live block of this allocator.
    #[inline(always)]
    unsafe fn class_of(&self, block: *mut u8) -> Layout {
        // SAFETY: the backend answers with the size of a layout that it was given.
        unsafe {
            let size = self.tracked.backend.usable_size_of(block);
            Layout::from_size_align_unchecked(size, Self::ALIGN)
        }
    }

    /// # Safety
    /// As for [`Self::class_of`], which gave the class.
    #[inline(always)]
    unsafe fn is_counted(&self, block: *mut u8, class: Layout) -> bool {
        if Self::is_tagged(class) {
            // SAFETY: the block is live, and has this class.
            unsafe { self.tracked.read_owner(block, class) != Owner(NOBODY) }
        } else {
            // SAFETY: the block is live, and the store reads any address.
            unsafe { self.tracked.ledger.state.uncounted.owner(block, class) != NOBODY }
        }
    }

    /// # Safety
    /// As for [`Self::is_counted`], which was false.
    #[inline(never)]
    unsafe fn free_uncounted(&self, block: *mut u8, class: Layout) {
        if !Self::is_tagged(class) {
            // A counted block may get this address next, and those do not write this map.
            // SAFETY: the block is live.
            unsafe { self.tracked.ledger.state.uncounted.set_owner(block, class, 0) };
        }
        // SAFETY: the block is live, and has this class.
        unsafe { self.tracked.backend.free(block, class) };
    }
}
