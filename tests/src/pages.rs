//! Memory for the tables of a ledger under test. The loom models include this file too.

use std::alloc::{GlobalAlloc, Layout, System};

use heapledger_core::Pages;

/// The system's allocator.
pub struct SystemPages;

// SAFETY: the memory is zeroed, and no ledger under test counts it.
unsafe impl Pages for SystemPages {
    fn map(layout: Layout) -> *mut u8 {
        // SAFETY: the ledger never asks for 0 bytes.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn unmap(memory: *mut u8, layout: Layout) {
        // SAFETY: the memory came from `map` with this layout.
        unsafe { System.dealloc(memory, layout) }
    }
}
