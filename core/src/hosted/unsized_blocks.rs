//! Blocks that are known only by their address, as in C.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use super::KnowsSizes;
use super::by_page::LARGEST;
use crate::ledger::alloc::blocks::TAKEN_FIRST_BELOW;
use crate::ledger::alloc::obtain;
use crate::ledger::alloc::owners::{Owner, UNCOUNTED, whole_block};
use crate::{Ledger, OwnerStore, Platform, Storage, Tracked};

/// An allocator in the manner of `malloc`: it counts as [`Tracked`] does, and a block is freed and
/// resized by its address alone.
///
/// Another `Tracked` of the same ledger may take its blocks from this one. Those must be made with
/// [`allocate_uncounted`](Self::allocate_uncounted), so that they count once (promise 1). The
/// backend records that, so any thread may free it. Another `Unsized` cannot be stacked in this way.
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
    /// given more. It keeps all the bits of its blocks' [`owners`](crate::Backend::owners).
    pub const unsafe fn with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        const { assert!(B::HEADER_BYTES == 0, "`free` goes by the class") };
        let tracked = Tracked::with(ledger, backend);
        Self { tracked }
    }

    /// A new block that is charged to the current scope, or null. The size may be 0.
    #[inline(always)]
    pub fn allocate(&self, size: usize, align: usize, zeroed: bool) -> *mut u8 {
        // SAFETY: the size is not 0.
        unsafe {
            match Layout::from_size_align(size.max(1), align.max(Self::ALIGN)) {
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
        match self.small_class(size) {
            // SAFETY: the class is a small request's.
            Some(class) => unsafe { self.tracked.allocate_cached(class) },
            None => ptr::null_mut(),
        }
    }

    /// [`allocate`](Self::allocate) with the least alignment, for when
    /// [`allocate_cached`](Self::allocate_cached) has just failed.
    #[inline(always)]
    pub fn allocate_after_miss(&self, size: usize) -> *mut u8 {
        match self.small_class(size) {
            // SAFETY: the class is that of this request, whose size is small.
            Some(class) => unsafe { self.tracked.allocate_small(Self::layout(size), class, false) },
            None => self.allocate_any(size),
        }
    }

    #[inline(never)]
    fn allocate_any(&self, size: usize) -> *mut u8 {
        self.allocate(size, Self::ALIGN, false)
    }

    /// The fast path of [`free`](Self::free) alone, for a block whose class and owner the backend has
    /// given. If it returns false, it did nothing.
    ///
    /// # Safety
    /// `block` is a live block of this allocator, with this size class and owner.
    #[inline(always)]
    pub unsafe fn free_own(&self, block: *mut u8, class: usize, owner: u32) -> bool {
        // SAFETY: the contracts are the same.
        unsafe { self.tracked.free_own(whole_block(block), Self::layout(class), Owner(owner)) }
    }

    /// [`free`](Self::free), for a block whose class and owner the backend has given.
    ///
    /// # Safety
    /// As for [`free_own`](Self::free_own).
    #[inline(always)]
    pub unsafe fn free_known(&self, block: *mut u8, class: usize, owner: u32) {
        let (block, tracked) = (whole_block(block), &self.tracked);
        // SAFETY: the contracts are the same.
        unsafe {
            match owner {
                UNCOUNTED => tracked.backend.free(block, Self::layout(class)),
                _ => tracked.free_known(block, Self::layout(class), Owner(owner)),
            }
        }
    }

    /// A new block that is never charged or refused, however it is resized, or null.
    #[inline(never)]
    pub fn allocate_uncounted(&self, size: usize, align: usize, zeroed: bool) -> *mut u8 {
        let Tracked { backend, .. } = &self.tracked;
        let Some(class) = self.tracked.class(size.max(1), align.max(Self::ALIGN)) else {
            return ptr::null_mut();
        };
        // SAFETY: the class is the backend's, and the block is new.
        unsafe {
            let block = obtain(backend, class, zeroed);
            if block.is_null() {
                return block;
            }
            block.expose_provenance(); // See `whole_block`.
            if !backend.owners().is_some_and(|store| store.set_owner(block, class, UNCOUNTED)) {
                backend.free(block, class);
                return ptr::null_mut();
            }
            block
        }
    }

    /// How many bytes of a block its holder may use.
    ///
    /// # Safety
    /// `block` is a live block of this allocator.
    #[inline]
    pub unsafe fn usable_size(&self, block: *mut u8) -> usize {
        // SAFETY: the block is live.
        unsafe { self.tracked.backend.usable_size_of(whole_block(block)) }
    }

    /// Frees a block, and credits the tracker that was charged.
    ///
    /// # Safety
    /// `block` is a live block of this allocator.
    #[inline]
    pub unsafe fn free(&self, block: *mut u8) {
        // SAFETY: the block is live, and has the class and the owner that the backend gives.
        unsafe {
            let (class, owner): (Layout, u32) = self.describe(whole_block(block));
            self.free_known(block, class.size(), owner);
        }
    }

    /// Resizes a block, which then has the alignment [`ALIGN`](Self::ALIGN), or returns null and
    /// leaves it as it was. The size may be 0.
    ///
    /// # Safety
    /// `block` is a live block of this allocator.
    #[inline]
    pub unsafe fn resize(&self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the block is live, and has the class and the owner that the backend gives.
        unsafe {
            let (class, owner): (Layout, u32) = self.describe(whole_block(block));
            self.resize_known(block, class.size(), owner, size)
        }
    }

    /// [`resize`](Self::resize), for a block whose class and owner the backend has given.
    ///
    /// # Safety
    /// As for [`free_own`](Self::free_own).
    #[inline(always)]
    pub unsafe fn resize_known(
        &self,
        block: *mut u8,
        class: usize,
        owner: u32,
        size: usize,
    ) -> *mut u8 {
        let (block, size, tracked) = (whole_block(block), size.max(1), &self.tracked);
        let Some(new) = self.small_class(size).or_else(|| tracked.class(size, Self::ALIGN)) else {
            return ptr::null_mut();
        };
        // SAFETY: the block is live, and has this class and owner.
        unsafe {
            let old: Layout = Self::layout(class);
            if new.size() == class {
                return block;
            } else if owner == UNCOUNTED {
                return self.resize_uncounted(block, old, size);
            }
            // A block in a slab can grow only by moving.
            if class <= LARGEST
                && (class..TAKEN_FIRST_BELOW).contains(&new.size())
                && let Some(grown) =
                    tracked.grow_by_moving(block, Owner(owner), (old, new), (class, size))
            {
                return grown;
            }
            tracked.resize_slowly(block, old, size)
        }
    }

    /// The backend's own resize could not be undone if the new block's owner found no memory.
    ///
    /// # Safety
    /// `block` came from [`whole_block`], for a live and uncounted block of this class.
    #[inline(never)]
    unsafe fn resize_uncounted(&self, block: *mut u8, class: Layout, size: usize) -> *mut u8 {
        let moved: *mut u8 = self.allocate_uncounted(size, Self::ALIGN, false);
        if !moved.is_null() {
            // SAFETY: the block is live, and a new block does not overlap it.
            unsafe {
                moved.copy_from_nonoverlapping(block, size.min(class.size()));
                self.tracked.backend.free(block, class);
            }
        }
        moved
    }

    /// The class of a request with the least alignment, if the fast path may serve the request.
    #[inline(always)]
    fn small_class(&self, size: usize) -> Option<Layout> {
        self.tracked.fast_class(Self::EMPTY, size).filter(|_| size != 0)
    }

    /// # Safety
    /// `size` is at most a size class.
    #[inline(always)]
    unsafe fn layout(size: usize) -> Layout {
        // SAFETY: a class makes a layout, and so does any smaller size.
        unsafe { Layout::from_size_align_unchecked(size, Self::ALIGN) }
    }

    /// A block's class and owner.
    ///
    /// # Safety
    /// `block` came from [`whole_block`], for a live block of this allocator.
    #[inline(always)]
    unsafe fn describe(&self, block: *mut u8) -> (Layout, u32) {
        // SAFETY: the block is live, and the backend answers with its class.
        unsafe {
            let class: Layout = Self::layout(self.tracked.backend.usable_size_of(block));
            (class, self.tracked.read_owner(block, class).0)
        }
    }
}
