//! The `stats_alloc` crate: totals, and no limit.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::LazyLock;

use stats_alloc::StatsAlloc;
use tikv_jemallocator::Jemalloc;

/// Its constructor is not `const` on stable Rust. This adds a load and a branch to each call.
struct Lazy(LazyLock<StatsAlloc<Jemalloc>>);

#[global_allocator]
static HEAP: Lazy = Lazy(LazyLock::new(|| StatsAlloc::new(Jemalloc)));

// SAFETY: each method is the inner allocator's.
unsafe impl GlobalAlloc for Lazy {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.0.realloc(block, layout, new_size) }
    }
}

fn main() {
    heapledger_contenders::main_without_scopes();
}
