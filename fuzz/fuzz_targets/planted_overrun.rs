//! The `system` target with a fault planted: each block is a byte short, so the ledger writes its
//! tag past the end. ASan must stop this, or that target proves nothing about overruns.

#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};

use heapledger_core::Plain;
use heapledger_tests::model;

struct Short;

fn short(layout: Layout) -> Layout {
    Layout::from_size_align((layout.size() - 1).max(1), layout.align()).unwrap()
}

// SAFETY: it is not, on purpose.
unsafe impl GlobalAlloc for Short {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not 0.
        unsafe { System.alloc(short(layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { System.dealloc(block, short(layout)) }
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| model::check(Plain(Short), input));
