//! The core on the simulated machine, where a test decides who runs when.

mod adoption;
mod allocators;
mod bad_input;
mod budget;
mod cache;
mod dropped;
mod edges;
mod futures;
mod growth;
mod kills;
mod lanes;
mod overruns;
mod ports;
mod promises;
mod properties;
mod scale;
mod scenarios;
mod scopes;
mod tallies;
mod unsized_blocks;
mod watching;

use std::alloc::{GlobalAlloc, Layout};

use heapledger_core::{Error, Storage};
use heapledger_tests::sim::SimTracker;

fn child<'l>(parent: &SimTracker<'l>, name: &str, limit: Option<usize>) -> SimTracker<'l> {
    let tracker = parent.child(name).build().unwrap();
    tracker.set_limit(limit);
    tracker
}

/// Usage and peak.
fn figures<S: Storage>(tracker: &SimTracker<'_, S>) -> (usize, usize) {
    (tracker.used_exact(), tracker.peak())
}

fn refuser<T>(result: Result<T, Error>) -> String {
    match result.err() {
        Some(Error::Refused { tracker, .. }) => tracker.to_string(),
        other => panic!("expected a refusal, got {other:?}"),
    }
}

/// A block of a global allocator, freed on drop by whichever thread is running.
struct Block<'h> {
    heap: &'h dyn GlobalAlloc,
    start: *mut u8,
    layout: Layout,
}

impl<'h> Block<'h> {
    fn new(heap: &'h dyn GlobalAlloc, size: usize) -> Option<Self> {
        Self::aligned(heap, size, 1)
    }

    fn aligned(heap: &'h dyn GlobalAlloc, size: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no test asks for 0 bytes here.
        let start = unsafe { heap.alloc_zeroed(layout) };
        (!start.is_null()).then(|| Self { heap, start, layout })
    }

    fn resize(&mut self, size: usize) -> bool {
        // SAFETY: the block is live, and has this layout.
        let start = unsafe { self.heap.realloc(self.start, self.layout, size) };
        if !start.is_null() {
            self.start = start;
            self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        }
        !start.is_null()
    }

    fn bytes(&mut self) -> &mut [u8] {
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
