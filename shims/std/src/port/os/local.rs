//! Each thread's state, in an ordinary thread-local.

use std::cell::Cell;
use std::ptr;

use heapledger_core::Context;

use crate::cache::Caches;
use crate::process::Thread;

thread_local! {
    // With a constant start and no destructor, it never allocates and outlives all that do.
    static THREAD: Thread = const {
        Thread {
            context: Context::new(),
            in_backend: Cell::new(false),
            #[cfg(feature = "interposer")]
            malloc_frame: Cell::new(0),
            denials: Cell::new(0),
            has_exit_hook: Cell::new(false),
            caches: Caches::new(),
        }
    };
}

/// The running thread's state, which is valid for as long as that thread runs.
#[inline(always)]
pub fn this_thread() -> *const Thread {
    THREAD.with(ptr::from_ref)
}
