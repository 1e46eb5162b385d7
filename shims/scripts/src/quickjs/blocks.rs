//! The allocator of a QuickJS runtime.

use std::ptr;
use std::sync::Arc;

use rquickjs::allocator::Allocator;

use super::state::Shared;
use crate::heap::{Heap, PREFIX};

/// What comes before each of QuickJS's blocks. It starts in the prefix of a block of the heap.
struct Header {
    /// What QuickJS asked for, since QuickJS does not say that when it frees the block.
    size: usize,
    newer: *mut Header,
    older: *mut Header,
}

/// The bytes before each block. It keeps the alignment of the heap's blocks.
const HEADER: usize = 3 * PREFIX;
/// The part of a header that lies in the heap's block.
const EXTRA: usize = HEADER - PREFIX;

/// The runtime's live blocks, in a list.
///
/// After a refusal, QuickJS forgets an object on many of its paths. The list lets the allocator free
/// what is left when the runtime has gone.
pub struct Blocks {
    heap: Heap,
    shared: Arc<Shared>,
    newest: *mut Header,
}

impl Blocks {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self { heap: Heap::new(&shared.limiter), shared: shared.clone(), newest: ptr::null_mut() }
    }

    fn allocate(&mut self, size: usize, zeroed: bool) -> *mut u8 {
        let whole: usize = size.saturating_add(EXTRA);
        let made = self.shared.serve(size, || self.heap.allocate(whole, zeroed, &*self.shared));
        // SAFETY: the block is new, and has room for a header and that size.
        if made.is_null() { made } else { unsafe { self.link(made, size) } }
    }

    /// Puts a block of the heap first in the list, and returns the part that is QuickJS's.
    ///
    /// # Safety
    /// `made` is a live block of the heap that is not in the list, and has [`EXTRA`] bytes more than `size`.
    unsafe fn link(&mut self, made: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: a prefix is aligned for a header, and every header in the list is live.
        unsafe {
            let header: *mut Header = made.sub(PREFIX).cast();
            header.write(Header { size, newer: ptr::null_mut(), older: self.newest });
            if let Some(older) = self.newest.as_mut() {
                older.newer = header;
            }
            self.newest = header;
            made.add(EXTRA)
        }
    }

    /// Takes a block out of the list, and returns the heap's block and what QuickJS asked for.
    ///
    /// # Safety
    /// `block` came from [`Self::link`], and is still in the list.
    unsafe fn unlink(&mut self, block: *mut u8) -> (*mut u8, usize) {
        // SAFETY: every header in the list is live.
        unsafe {
            let Header { size, newer, older } = block.sub(HEADER).cast::<Header>().read();
            match newer.as_mut() {
                Some(newer) => newer.older = older,
                None => self.newest = older,
            }
            if let Some(older) = older.as_mut() {
                older.newer = newer;
            }
            (block.sub(EXTRA), size)
        }
    }
}

// SAFETY: each block is as large as was asked, is aligned for a `usize`, and is given back to the heap
// with the size in its header.
unsafe impl Allocator for Blocks {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.allocate(size, false)
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        self.allocate(count.saturating_mul(size), true)
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe {
            let (made, size): (*mut u8, usize) = self.unlink(block);
            self.heap.free(made, size + EXTRA);
        }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the caller gives a live block of this allocator, which outlives a failed attempt.
        unsafe {
            let (made, old): (*mut u8, usize) = self.unlink(block);
            let sizes: (usize, usize) = (old + EXTRA, size.saturating_add(EXTRA));
            let resized = self.shared.serve(size, || self.heap.resize(made, sizes, &*self.shared));
            if resized.is_null() {
                self.link(made, old);
                return resized;
            }
            self.link(resized, size)
        }
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe { (*block.sub(HEADER).cast::<Header>()).size }
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        while !self.newest.is_null() {
            // SAFETY: rquickjs drops the allocator after the runtime, so nothing uses the block.
            unsafe { self.dealloc(self.newest.cast::<u8>().add(HEADER)) };
        }
    }
}
