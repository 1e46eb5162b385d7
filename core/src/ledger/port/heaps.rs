//! Any [`GlobalAlloc`] as a backend.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Deref;

use super::Backend;

/// Any [`GlobalAlloc`] as a backend without size classes: a block counts as the size asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain<A>(pub A);

/// A [`GlobalAlloc`] that puts `HEADER` bytes before each block, and rounds the two up to a multiple
/// of `GRANULE`. A block counts as all of that, so a limit bounds what its tracker takes of the heap.
///
/// On a 32-bit target, embedded-alloc's `LlffHeap` is `Padded<_, 0, 8>` and its `TlsfHeap` is
/// `Padded<_, 8, 16>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Padded<A, const HEADER: usize, const GRANULE: usize>(pub A);

impl<A> Deref for Plain<A> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

impl<A, const HEADER: usize, const GRANULE: usize> Deref for Padded<A, HEADER, GRANULE> {
    type Target = A;

    fn deref(&self) -> &A {
        &self.0
    }
}

/// The four methods that are their namesakes in the wrapped `GlobalAlloc`.
macro_rules! forward_to_heap {
    () => {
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
    };
}

// SAFETY: the blocks are the heap's, and get their own layouts back.
unsafe impl<A: GlobalAlloc> Backend for Plain<A> {
    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        Some(layout.size())
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, _: usize) -> Option<usize> {
        Some(size)
    }

    forward_to_heap!();
}

// SAFETY: the blocks are the heap's, and get their own layouts back.
unsafe impl<A: GlobalAlloc, const HEADER: usize, const GRANULE: usize> Backend
    for Padded<A, HEADER, GRANULE>
{
    const HEADER_BYTES: usize = HEADER;

    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        const { assert!(GRANULE > 0, "a heap that does not round has a granule of 1") };
        Some(layout.size().checked_add(HEADER)?.checked_next_multiple_of(GRANULE)? - HEADER)
    }

    forward_to_heap!();
}
