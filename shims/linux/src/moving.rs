//! Growing a huge block without holding two copies of it.

use core::alloc::Layout;

use heapledger_core::{Backend, MIB};

use crate::keeping_errno;

/// A huge page, so that giving a piece back splits none.
const PIECE: usize = 2 * MIB;

/// Whether a block that grows to `new_size` is worth [moving in pieces](move_in_pieces).
#[inline]
pub fn is_huge_growth(layout: Layout, new_size: usize) -> bool {
    layout.size() >= 2 * PIECE && new_size > layout.size()
}

/// [`Backend::resize`] for a heap that would copy: the old pages go back to the system as they are
/// copied. Otherwise the block is resident twice for a moment, which no checkpoint can see coming.
///
/// # Safety
/// As for [`Backend::resize`], and the block grows. The backend's blocks are private anonymous memory.
#[cold]
pub unsafe fn move_in_pieces(
    backend: &impl Backend,
    block: *mut u8,
    layout: Layout,
    new_size: usize,
) -> *mut u8 {
    // SAFETY: a usable size makes a layout. The block is the caller's, and only whole pages that lie
    // inside the block and have been copied are given back.
    unsafe {
        let moved = backend.allocate(Layout::from_size_align_unchecked(new_size, layout.align()));
        if moved.is_null() {
            return moved;
        }
        let mut done: usize = 0;
        while done < layout.size() {
            let len: usize = (PIECE - (block.addr() + done) % PIECE).min(layout.size() - done);
            moved.add(done).copy_from_nonoverlapping(block.add(done), len);
            if len == PIECE {
                keeping_errno(|| libc::madvise(block.add(done).cast(), len, libc::MADV_DONTNEED));
            }
            done += len;
        }
        backend.free(block, layout);
        moved
    }
}
