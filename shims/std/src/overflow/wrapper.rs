//! The allocator that adds the disk to the core's.
//!
//! For a request that is to overflow, [`remedy`](super::remedy) has the core return null, and
//! leaves the reason in [`REFUSED`]. The wrapper then serves the request from disk. It knows those
//! blocks by their addresses, so the core never sees one.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::{self, NonNull};

use super::REFUSED;
use super::disk::{self, Disk, Record};
use crate::{current, without_refusals};

#[repr(transparent)]
pub struct Overflowing<A>(A);

impl<A: GlobalAlloc> Overflowing<A> {
    #[inline(always)]
    pub fn wrap(memory: &A) -> &Self {
        // SAFETY: the type is transparent.
        unsafe { &*ptr::from_ref(memory).cast() }
    }

    /// Answers a request for a new block, for which memory has just given null.
    ///
    /// # Safety
    /// The size is not 0.
    #[cold]
    #[inline(never)]
    unsafe fn after_null(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let Some(overflow) = REFUSED.take() else { return ptr::null_mut() };
        let on_disk = Disk::get().and_then(|disk| Some((disk, disk.allocate(layout, zeroed)?)));
        // SAFETY: the block is new, and has this layout.
        unsafe {
            let Some((disk, block)) = on_disk else { return self.force(layout, zeroed) };
            let record: Record = current().count_on_disk(overflow, layout.size());
            disk.record(block, layout).write_unaligned(record);
            block.as_ptr()
        }
    }

    /// A new block in memory, whatever the limits are.
    ///
    /// # Safety
    /// The size is not 0.
    unsafe fn force(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the contracts are the same.
        without_refusals(|| unsafe {
            if zeroed { self.0.alloc_zeroed(layout) } else { self.0.alloc(layout) }
        })
    }

    /// Answers a request for a block in memory to grow, for which memory has just given null.
    ///
    /// # Safety
    /// `block` is a live block in memory with the layout `old`.
    #[cold]
    #[inline(never)]
    unsafe fn after_null_growth(&self, block: *mut u8, old: Layout, new: Layout) -> *mut u8 {
        let Some(overflow) = REFUSED.take() else { return ptr::null_mut() };
        let on_disk = Disk::get().and_then(|disk| Some((disk, disk.allocate(new, false)?)));
        // SAFETY: the old block is live, and the one on disk is new.
        unsafe {
            let Some((disk, moved)) = on_disk else {
                return without_refusals(|| self.0.realloc(block, old, new.size()));
            };
            disk.record(moved, new).write_unaligned(current().count_on_disk(overflow, new.size()));
            self.move_block(block, old, moved.as_ptr(), new)
        }
    }

    /// Growth is a request for the whole block, which comes back to memory if that has room.
    ///
    /// # Safety
    /// `block` is a live block on disk with the layout `old`.
    #[cold]
    #[inline(never)]
    unsafe fn grow_on_disk(&self, block: NonNull<u8>, old: Layout, new: Layout) -> *mut u8 {
        // SAFETY: the block stays as it was until it is resized or moved, which ends the request.
        unsafe {
            let mut moved: *mut u8 = self.0.alloc(new);
            if moved.is_null() {
                if let Some((overflow, disk)) = REFUSED.get().zip(Disk::get())
                    && disk.resize_in_place(block, old, new)
                {
                    REFUSED.set(None);
                    let record: Record = current().count_on_disk(overflow, new.size());
                    drop(disk.record(block, new).replace(record));
                    return block.as_ptr();
                }
                moved = self.after_null(new, false);
            }
            self.move_block(block.as_ptr(), old, moved, new)
        }
    }

    /// A shrink is never refused, and stays with its owner if the disk has room (promise 2).
    ///
    /// # Safety
    /// `block` is a live block on disk with the layout `old`.
    #[cold]
    #[inline(never)]
    unsafe fn shrink_on_disk(&self, block: NonNull<u8>, old: Layout, new: Layout) -> *mut u8 {
        // SAFETY: the block stays as it was until it is resized or moved, which ends the request.
        unsafe {
            if let Some(disk) = Disk::get() {
                if disk.resize_in_place(block, old, new) {
                    (*disk.record(block, new)).resize(new.size());
                    return block.as_ptr();
                }
                if let Some(moved) = disk.allocate(new, false) {
                    moved.copy_from_nonoverlapping(block, new.size());
                    let mut record: Record = disk.free(block, old);
                    record.resize(new.size());
                    disk.record(moved, new).write_unaligned(record);
                    return moved.as_ptr();
                }
            }
            self.move_block(block.as_ptr(), old, self.force(new, false), new)
        }
    }

    /// Copies a block to `moved` and frees it, unless `moved` is null. Returns `moved`.
    ///
    /// # Safety
    /// `block` is a live block with the layout `old`, and `moved` is another with the layout `new`.
    unsafe fn move_block(
        &self,
        block: *mut u8,
        old: Layout,
        moved: *mut u8,
        new: Layout,
    ) -> *mut u8 {
        if !moved.is_null() {
            // SAFETY: both blocks have this many bytes.
            unsafe {
                moved.copy_from_nonoverlapping(block, old.size().min(new.size()));
                self.dealloc(block, old);
            }
        }
        moved
    }
}

/// # Safety
/// `block` is a live block on disk with this layout.
#[cold]
#[inline(never)]
unsafe fn free_on_disk(block: *mut u8, layout: Layout) {
    // SAFETY: the contracts are the same, and no block is null.
    drop(Disk::get().map(|disk| unsafe { disk.free(NonNull::new_unchecked(block), layout) }));
}

// SAFETY: a block is memory's or the disk's, and its address sends it back there.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Overflowing<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe {
            let block: *mut u8 = self.0.alloc(layout);
            if block.is_null() { self.after_null(layout, false) } else { block }
        }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe {
            let block: *mut u8 = self.0.alloc_zeroed(layout);
            if block.is_null() { self.after_null(layout, true) } else { block }
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe {
            if disk::contains(block) {
                free_on_disk(block, layout)
            } else {
                self.0.dealloc(block, layout)
            }
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same. They make the new layout valid, and the block not null.
        unsafe {
            let new: Layout = Layout::from_size_align_unchecked(new_size, old.align());
            if !disk::contains(block) {
                let resized: *mut u8 = self.0.realloc(block, old, new_size);
                if resized.is_null() { self.after_null_growth(block, old, new) } else { resized }
            } else if new_size > old.size() {
                self.grow_on_disk(NonNull::new_unchecked(block), old, new)
            } else {
                self.shrink_on_disk(NonNull::new_unchecked(block), old, new)
            }
        }
    }
}
