//! What most tests on the simulated machine use.

use std::alloc::{GlobalAlloc, Layout};

use heapledger_core::{Error, Storage};

use crate::sim::SimTracker;

/// A new tracker beneath `parent`.
pub fn child<'l>(parent: &SimTracker<'l>, name: &str, limit: Option<usize>) -> SimTracker<'l> {
    let tracker = parent.child(name).build().unwrap();
    tracker.set_limit(limit);
    tracker
}

/// Usage and peak.
pub fn figures<S: Storage>(tracker: &SimTracker<'_, S>) -> (usize, usize) {
    (tracker.used_exact(), tracker.peak())
}

/// The path of the tracker that refused.
pub fn refuser<T>(result: Result<T, Error>) -> String {
    match result.err() {
        Some(Error::Refused { tracker, .. }) => tracker.to_string(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// A block of a global allocator, freed on drop by whichever thread is running.
pub struct Block<'h> {
    heap: &'h dyn GlobalAlloc,
    /// The block's address.
    pub start: *mut u8,
    layout: Layout,
}

impl<'h> Block<'h> {
    /// A block of zeros, unless the allocator gives null.
    pub fn new(heap: &'h dyn GlobalAlloc, size: usize) -> Option<Self> {
        Self::aligned(heap, size, 1)
    }

    /// [`Self::new`] with an alignment.
    pub fn aligned(heap: &'h dyn GlobalAlloc, size: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no test asks for 0 bytes here.
        let start = unsafe { heap.alloc_zeroed(layout) };
        (!start.is_null()).then(|| Self { heap, start, layout })
    }

    /// Returns whether the allocator resized the block.
    pub fn resize(&mut self, size: usize) -> bool {
        // SAFETY: the block is live, and has this layout.
        let start = unsafe { self.heap.realloc(self.start, self.layout, size) };
        if !start.is_null() {
            self.start = start;
            self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        }
        !start.is_null()
    }

    /// The block's contents.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is live. Tests read only bytes that were zeroed or written.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.layout.size()) }
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: the block is live, and has this layout.
        unsafe { self.heap.dealloc(self.start, self.layout) }
    }
}
