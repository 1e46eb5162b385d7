//! The one heap behind `malloc` and `operator new`.

use std::ffi::{c_int, c_void};

use heapledger::{Jemalloc, Ledger};
use heapledger_core::Unsized;

pub type Heap = Unsized<'static, Jemalloc, Ledger>;

// SAFETY: jemalloc knows the size of every block, and needs no alignment to free or resize a block
// when it is given that size.
pub static HEAP: Heap = unsafe { Heap::with(heapledger::ledger(), Jemalloc) };

/// A new block, or null. It is counted here unless a `Tracked` is about to count it.
#[inline(always)]
pub fn allocate(size: usize, align: usize, zeroed: bool) -> *mut c_void {
    if heapledger::is_in_backend() {
        HEAP.allocate_uncounted(size, align, zeroed).cast()
    } else {
        HEAP.allocate(size, align, zeroed).cast()
    }
}

/// # Safety
/// `block` is null, or a live block of this heap.
#[inline(always)]
pub unsafe fn release(block: *mut c_void) {
    if !block.is_null() {
        // SAFETY: the block is live.
        unsafe { HEAP.free(block.cast()) }
    }
}

pub fn set_errno(value: c_int) {
    // SAFETY: the location is this thread's.
    unsafe { *libc::__errno_location() = value };
}

/// Fails as C does: with null, and the cause in `errno`.
#[cold]
pub fn fail<T>(cause: c_int) -> *mut T {
    set_errno(cause);
    std::ptr::null_mut()
}
