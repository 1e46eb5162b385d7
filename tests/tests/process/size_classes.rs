//! A block counts as what jemalloc says it is.

use std::alloc::{GlobalAlloc, Layout};

use heapledger::{GIB, Jemalloc};
use heapledger_core::KnowsSizes;

use crate::{HEAP, tracker};

#[test]
fn the_charge_equals_sallocx() {
    let query = tracker(GIB);
    let bound = HEAP.strict_allocator(&query);
    let large = (14..26).flat_map(|bits| [-1, 0, 1, 4097].map(|by| ((1 << bits) + by) as usize));
    for size in (1..=16_400).chain(large) {
        let aligns = if size < 300 || size % 61 == 0 || size > 16_400 { 0..18 } else { 0..5 };
        for layout in aligns.map(|bits| Layout::from_size_align(size, 1 << bits).unwrap()) {
            for allocator in [&HEAP as &dyn GlobalAlloc, &bound] {
                // SAFETY: the size is not 0, and the block is freed with its own layout.
                query.scope(|| unsafe {
                    let block = allocator.alloc(layout);
                    assert!(block.addr().is_multiple_of(layout.align()));
                    query.set_cap(None); // Publishes, so that one load is exact.
                    assert_eq!(query.used(), Jemalloc.usable_size_of(block), "{layout:?}");
                    allocator.dealloc(block, layout);
                });
            }
        }
    }
    assert_eq!(query.used_exact(), 0);
}
