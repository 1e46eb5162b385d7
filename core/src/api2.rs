//! [`Allocator`] as an allocator of the `allocator-api2` crate.

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::alloc::AllocError;

use crate::Allocator;
use crate::Error;
use crate::Storage;
use crate::{Backend, Platform};

type Block = Result<NonNull<[u8]>, AllocError>;

/// The slice is as long as the request, so a block comes back with the layout that it was given.
#[inline]
fn slice(block: Result<NonNull<u8>, Error>, layout: Layout) -> Block {
    block.map(|block| NonNull::slice_from_raw_parts(block, layout.size())).map_err(|_| AllocError)
}

// SAFETY: blocks are the backend's, which every clone borrows and none owns.
unsafe impl<B: Backend, P: Platform, S: Storage> allocator_api2::alloc::Allocator
    for Allocator<'_, B, P, S>
{
    #[inline]
    fn allocate(&self, layout: Layout) -> Block {
        slice(self.try_allocate(layout), layout)
    }

    #[inline]
    fn allocate_zeroed(&self, layout: Layout) -> Block {
        slice(self.try_allocate_zeroed(layout), layout)
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.free(block, layout) }
    }

    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the contracts are the same.
        slice(unsafe { self.try_resize(block, old, new) }, new)
    }

    unsafe fn grow_zeroed(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the contracts are the same, and the grown block has the bytes that are zeroed.
        unsafe {
            let grown = self.grow(block, old, new)?;
            grown.cast::<u8>().add(old.size()).write_bytes(0, new.size() - old.size());
            Ok(grown)
        }
    }

    unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the contracts are the same.
        slice(unsafe { self.try_resize(block, old, new) }, new)
    }
}
