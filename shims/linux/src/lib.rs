//! Facts about Linux for heapledger, and jemalloc as its backend. Programs reach these through
//! the `heapledger` crate. On other systems this crate is empty.

#![cfg(target_os = "linux")]

#[cfg(feature = "file-heap")]
mod file_heap;
#[cfg(feature = "jemalloc")]
mod jemalloc;
mod loaded;
pub mod memory;
mod moving;
mod pages;
mod prefault;
mod stay_loaded;
mod threads;

#[cfg(feature = "file-heap")]
pub use file_heap::{FileHeap, HeapFork};
#[cfg(feature = "jemalloc")]
pub use jemalloc::{JEMALLOC_BY_PAGE, Jemalloc};
pub use loaded::Loaded;
pub use moving::{is_huge_growth, move_in_pieces};
pub use pages::Mmap;
pub use prefault::Prefault;
pub use stay_loaded::stay_loaded;
pub use threads::{ExitHook, cpu_id, now, on_fork, relax, without_cancellation};

/// Runs `f` and puts `errno` back, since C's `free` must leave it alone.
fn keeping_errno<R>(f: impl FnOnce() -> R) -> R {
    // SAFETY: the location is this thread's, and is valid for as long as the thread runs.
    unsafe {
        let errno = libc::__errno_location();
        let saved = *errno;
        let result = f();
        *errno = saved;
        result
    }
}
