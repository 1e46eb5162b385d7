//! Memory for the ledger's own tables.

use core::alloc::Layout;
use core::ptr;

use heapledger_core::Pages;

use crate::keeping_errno;

/// Anonymous mappings, which reach no allocator and take memory only where they are written.
pub struct Mmap;

// SAFETY: a new anonymous mapping is zeroed and aligned to a page.
unsafe impl Pages for Mmap {
    fn map(layout: Layout) -> *mut u8 {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        keeping_errno(|| {
            // SAFETY: the kernel picks an unused address.
            let memory = unsafe { libc::mmap(ptr::null_mut(), layout.size(), access, kind, -1, 0) };
            if memory == libc::MAP_FAILED {
                return ptr::null_mut();
            }
            // SAFETY: the mapping is ours. One write to a sparse table must not cost a huge page.
            unsafe { libc::madvise(memory, layout.size(), libc::MADV_NOHUGEPAGE) };
            memory.cast()
        })
    }

    unsafe fn unmap(memory: *mut u8, layout: Layout) {
        // SAFETY: the caller gives back a whole mapping that it no longer uses.
        keeping_errno(|| unsafe { libc::munmap(memory.cast(), layout.size()) });
    }

    unsafe fn discard(start: *mut u8, bytes: usize) {
        // SAFETY: `sysconf` has no preconditions.
        let page: usize = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let skipped: usize = start.addr().wrapping_neg() % page;
        let whole: usize = bytes.saturating_sub(skipped) / page * page;
        if whole > 0 {
            // SAFETY: the pages lie inside the caller's range, whose contents it gives up.
            let discard =
                || unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_DONTNEED) };
            keeping_errno(discard);
        }
    }
}
