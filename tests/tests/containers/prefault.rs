//! Which blocks are resident before they are touched.

#![cfg(target_os = "linux")]

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use heapledger::{Backend, MIB, Plain, Prefault};

/// Gives every block fresh pages, which an allocator with a cache would not.
struct FreshPages;

// SAFETY: each block is a mapping of its own. The test asks for no alignment.
unsafe impl GlobalAlloc for FreshPages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping disturbs nothing, and has room for the offset.
        unsafe {
            let start = libc::mmap(ptr::null_mut(), layout.size() + OFFSET, access, kind, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            start.cast::<u8>().add(OFFSET)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: this is the block's whole mapping.
        unsafe { libc::munmap(block.sub(OFFSET).cast(), layout.size() + OFFSET) };
    }
}

/// Like `malloc`'s, the blocks do not start at a page.
const OFFSET: usize = 16;

/// Whether all of a block's pages are resident.
fn is_resident(block: *mut u8, size: usize) -> bool {
    let mut pages = vec![1; size / 4096 + 1];
    let start = block.wrapping_sub(OFFSET).cast();
    // SAFETY: there is a byte for every page, of whatever size.
    assert_eq!(unsafe { libc::mincore(start, size + OFFSET, pages.as_mut_ptr()) }, 0);
    pages.iter().all(|page| page & 1 == 1)
}

#[test]
fn blocks_of_16_mib_and_more_are_resident_where_the_kernel_can_do_it() {
    // SAFETY: an empty range changes nothing, and is an error only if the advice is unknown.
    let is_supported = unsafe { libc::madvise(ptr::null_mut(), 0, libc::MADV_POPULATE_WRITE) } == 0;
    let backend = Prefault(Plain(FreshPages));
    let layout = |size| Layout::array::<u8>(size).unwrap();
    // SAFETY: each block is used with the size that it was last given.
    unsafe {
        let block = backend.allocate(layout(16 * MIB - 1));
        assert!(!is_resident(block, 16 * MIB - 1));
        block.write(7);
        let block = backend.resize(block, layout(16 * MIB - 1), 20 * MIB);
        assert_eq!(is_resident(block, 20 * MIB), is_supported);
        let block = backend.resize(block, layout(20 * MIB), 30 * MIB);
        assert_eq!((is_resident(block, 30 * MIB), block.read()), (is_supported, 7));
        backend.free(block, layout(30 * MIB));

        let block = backend.allocate(layout(16 * MIB));
        assert_eq!(is_resident(block, 16 * MIB), is_supported);
        backend.free(block, layout(16 * MIB));
    }
}
