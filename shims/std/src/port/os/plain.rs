//! The hooks elsewhere, from `std` alone. There is no CPU id, so a thread defers only its buffer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::process::Thread;

// Before Rust 1.93, `thread_local!` can call the global allocator, which uses it here.
// That overflows the stack or aborts. WebAssembly without threads uses plain statics.
#[cfg(not(all(target_family = "wasm", not(target_feature = "atomics"))))]
#[rustversion::before(1.93)]
compile_error!(
    "on this system heapledger needs Rust 1.93, whose thread-locals an allocator may use"
);

/// The system's allocator, which the ledger counts only when it is reached through a `Tracked`.
pub struct Pages;

// SAFETY: the memory is zeroed, and `System` never calls the global allocator.
unsafe impl heapledger_core::Pages for Pages {
    fn map(layout: Layout) -> *mut u8 {
        // SAFETY: the ledger never asks for 0 bytes.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn unmap(memory: *mut u8, layout: Layout) {
        // SAFETY: the memory came from `map` with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}

pub fn cpu_id() -> Option<usize> {
    None
}

pub fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

pub fn relax(attempts: u32) {
    if attempts < 64 { std::hint::spin_loop() } else { std::thread::yield_now() }
}

/// `std` has no way to hear of one.
pub fn watch_forks() {}

struct EndOfThread;

impl Drop for EndOfThread {
    fn drop(&mut self) {
        Thread::end();
    }
}

thread_local! {
    static END: EndOfThread = const { EndOfThread };
}

/// Arranges for the ledger to hear when this thread ends. Returns whether it will.
pub fn watch_thread() -> bool {
    END.try_with(|_| ()).is_ok()
}
