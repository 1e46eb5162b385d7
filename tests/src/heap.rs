//! A backend that checks how it is used, and fails on demand.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_core::{Backend, KnowsSizes};

/// The system's allocator, with size classes that are multiples of a step.
///
/// It panics if a block comes back with another layout, or is still live when this is dropped.
pub struct CheckedHeap {
    step: usize,
    least_align: usize,
    live: Mutex<HashMap<usize, Layout>>,
    failing: AtomicBool,
}

impl CheckedHeap {
    /// A heap whose size classes are the multiples of `step`. With 1, it has none.
    pub fn with_step(step: usize) -> Self {
        Self { step, least_align: 1, live: Mutex::default(), failing: AtomicBool::new(false) }
    }

    /// Has it treat every lesser alignment as this one, as `malloc` does.
    pub fn aligning_to(mut self, least_align: usize) -> Self {
        self.least_align = least_align;
        self
    }

    fn aligned(&self, layout: Layout) -> Layout {
        layout.align_to(self.least_align).unwrap()
    }

    /// Makes every request fail, or stops that.
    pub fn set_failing(&self, failing: bool) {
        self.failing.store(failing, Relaxed);
    }

    /// The total size of the live blocks.
    pub fn live_bytes(&self) -> usize {
        self.live.lock().unwrap().values().map(Layout::size).sum()
    }

    fn hand_out(&self, layout: Layout, obtain: impl FnOnce() -> *mut u8) -> *mut u8 {
        assert!(layout.size() > 0 && layout.size().is_multiple_of(self.step), "{layout:?}");
        let block = if self.failing.load(Relaxed) { std::ptr::null_mut() } else { obtain() };
        if !block.is_null() {
            self.live.lock().unwrap().insert(block.addr(), layout);
        }
        block
    }

    fn take_back(&self, block: *mut u8, layout: Layout) {
        assert_eq!(self.live.lock().unwrap().remove(&block.addr()), Some(layout));
    }
}

// SAFETY: each method is its namesake of `System`.
unsafe impl Backend for CheckedHeap {
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        layout.size().checked_next_multiple_of(self.step)
    }

    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        let layout: Layout = self.aligned(layout);
        // SAFETY: the size is not 0.
        self.hand_out(layout, || unsafe { System.alloc(layout) })
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        let layout: Layout = self.aligned(layout);
        // SAFETY: the size is not 0.
        self.hand_out(layout, || unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        let layout: Layout = self.aligned(layout);
        self.take_back(block, layout);
        // SAFETY: the block is live, and has this layout.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let layout: Layout = self.aligned(layout);
        self.hand_out(Layout::from_size_align(new_size, layout.align()).unwrap(), || {
            self.take_back(block, layout);
            // SAFETY: the block is live, and has this layout.
            let resized = unsafe { System.realloc(block, layout, new_size) };
            assert!(!resized.is_null(), "the system is out of memory");
            resized
        })
    }
}

// SAFETY: the map has each live block's latest layout.
unsafe impl KnowsSizes for CheckedHeap {
    unsafe fn usable_size_of(&self, block: *mut u8) -> usize {
        self.live.lock().unwrap()[&block.addr()].size()
    }
}

impl Drop for CheckedHeap {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.live_bytes() == 0, "blocks were leaked");
    }
}
