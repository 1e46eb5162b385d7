//! Faulting large blocks in with one call.

use core::alloc::Layout;
use core::ffi::c_int;

use heapledger_core::{Backend, MIB, OwnerStore};

use crate::keeping_errno;

const LEAST_BLOCK: usize = 16 * MIB;
/// The same on every architecture. A kernel before 5.14 answers `EINVAL`.
const MADV_POPULATE_WRITE: c_int = 23;

/// A backend, such as `Prefault(Jemalloc)`, whose blocks of 16 MiB and more are resident when
/// they are handed out, if the kernel is Linux 5.14 or later.
///
/// One system call then replaces a fault on each page. It pays where large blocks are filled, and
/// costs both time and real memory where they are not. A buffer that has just doubled is half
/// empty, so no backend does this by default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prefault<B>(pub B);

/// Faults in a large block from the offset `from` on, and returns it.
#[inline(always)]
fn populated(block: *mut u8, from: usize, size: usize) -> *mut u8 {
    if size >= LEAST_BLOCK && from < size && !block.is_null() {
        populate(block.wrapping_add(from), size - from);
    }
    block
}

#[cold]
fn populate(start: *mut u8, len: usize) {
    // SAFETY: the advice changes no byte, so the range may begin at the start of its first page.
    // If it fails, the pages are faulted in when they are touched.
    keeping_errno(|| unsafe {
        let lead = start.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise(start.wrapping_sub(lead).cast(), lead + len, MADV_POPULATE_WRITE)
    });
}

// SAFETY: each method is `B`'s, and prefaulting changes no byte.
unsafe impl<B: Backend> Backend for Prefault<B> {
    const HEADER_BYTES: usize = B::HEADER_BYTES;

    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        self.0.usable_size(layout)
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        self.0.usable_size_inline(size, align)
    }

    #[inline(always)]
    fn owners(&self) -> Option<&impl OwnerStore> {
        self.0.owners()
    }

    #[inline(always)]
    unsafe fn take_cached(&self, layout: Layout, admit: impl FnOnce(*mut u8) -> bool) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.0.take_cached(layout, admit) }
    }

    #[inline(always)]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        populated(unsafe { self.0.allocate(layout) }, 0, layout.size())
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        populated(unsafe { self.0.allocate_zeroed(layout) }, 0, layout.size())
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.0.free(block, layout) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let resident = if layout.size() >= LEAST_BLOCK { layout.size() } else { 0 };
        // SAFETY: the contracts are the same.
        populated(unsafe { self.0.resize(block, layout, new_size) }, resident, new_size)
    }

    fn purge(&self) {
        self.0.purge();
    }
}
