//! An overflow heap for a ledger under test. The loom models include this file too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ptr::NonNull;

use heapledger_core::OverflowHeap;

/// The system's allocator, with a record of the blocks for each test's thread. It panics if a
/// block comes back that is not its own, or with another layout.
pub struct Disk;

thread_local! {
    static LIVE: RefCell<HashMap<NonNull<u8>, Layout>> = RefCell::default();
    static IS_FULL: Cell<bool> = const { Cell::new(false) };
}

impl Disk {
    /// The total size of the live blocks.
    pub fn live_bytes() -> usize {
        LIVE.with_borrow(|live| live.values().map(Layout::size).sum())
    }

    /// Makes every request fail, or stops that.
    pub fn set_full(is_full: bool) {
        IS_FULL.set(is_full);
    }

    /// What is really allocated, which leaves room to resize in place.
    fn padded(layout: Layout) -> Layout {
        Layout::from_size_align(layout.size().next_power_of_two(), layout.align()).unwrap()
    }
}

// SAFETY: each block is `System`'s, with the padded layout.
unsafe impl OverflowHeap for Disk {
    fn allocate(&self, layout: Layout, _zeroed: bool) -> Option<NonNull<u8>> {
        // SAFETY: the size is not 0.
        let new = || NonNull::new(unsafe { System.alloc_zeroed(Self::padded(layout)) });
        let block: NonNull<u8> = (!IS_FULL.get()).then(new)??;
        LIVE.with_borrow_mut(|live| live.insert(block, layout));
        Some(block)
    }

    unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        assert_eq!(LIVE.with_borrow_mut(|live| live.remove(&block)), Some(layout));
        // SAFETY: the block is live, and was allocated with this layout.
        unsafe { System.dealloc(block.as_ptr(), Self::padded(layout)) };
    }

    unsafe fn resize_in_place(&self, block: NonNull<u8>, layout: Layout, size: usize) -> bool {
        let new: Layout = Layout::from_size_align(size, layout.align()).unwrap();
        let fits: bool = !IS_FULL.get() && Self::padded(new) == Self::padded(layout);
        if fits {
            assert_eq!(LIVE.with_borrow_mut(|live| live.insert(block, new)), Some(layout));
        }
        fits
    }
}
