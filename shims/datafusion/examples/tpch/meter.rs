//! A count of the whole process's heap that owes nothing to the ledger.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use heapledger::Tracked;

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static HEAP: Metered = Metered(Tracked::system());

struct Metered(Tracked);

pub fn add(bytes: usize) {
    PEAK.fetch_max(LIVE.fetch_add(bytes, Relaxed) + bytes, Relaxed);
}

pub fn remove(bytes: usize) {
    LIVE.fetch_sub(bytes, Relaxed);
}

// SAFETY: each method passes its arguments and its result on unchanged.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        let block = unsafe { self.0.alloc(layout) };
        if !block.is_null() {
            add(layout.size());
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        remove(layout.size());
        // SAFETY: the contracts are the same.
        unsafe { self.0.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        let block = unsafe { self.0.realloc(block, layout, new_size) };
        if !block.is_null() {
            remove(layout.size());
            add(new_size);
        }
        block
    }
}

/// The output of `work`, and the most by which the heap grew while it ran.
pub async fn growth<T>(work: impl Future<Output = T>) -> (T, usize) {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    let output = work.await;
    (output, PEAK.load(Relaxed) - before)
}
