//! The program whose size is measured, with and without the ledger.

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;

use heapledger_core::{Fixed, Ledger};
use heapledger_stub::Stub;

/// Calls each method of an allocator with arguments that the compiler cannot see.
#[inline(never)]
pub fn use_heap(heap: &impl GlobalAlloc) -> Option<()> {
    let layout = || black_box(Layout::new::<[u32; 4]>());
    let granted = |block: *mut u8| (!block.is_null()).then_some(black_box(block));
    // SAFETY: no size is 0, and each block is given back once, with its layout.
    unsafe {
        let block = granted(heap.alloc(layout()))?;
        let zeros = granted(heap.alloc_zeroed(layout()))?;
        let grown = granted(heap.realloc(zeros, layout(), black_box(32)))?;
        for (block, layout) in black_box(&[(block, layout()), (grown, Layout::new::<[u32; 8]>())]) {
            heap.dealloc(*block, *layout);
        }
    }
    Some(())
}

/// Fills the table with trackers that refuse what passes their limits, uses the heap in the scope
/// of each, and reads its figures.
#[allow(dead_code, reason = "the image without a ledger leaves it out")]
pub fn use_limits(ledger: &Ledger<Stub, Fixed<8>>, heap: &impl GlobalAlloc) -> Option<()> {
    let mut tracker = ledger.root();
    for _ in 1..black_box(8) {
        let builder = tracker.child(black_box("task")).limit(black_box(1024));
        tracker = builder.refuse_from(black_box(0)).build().ok()?;
        tracker.scope(|| use_heap(heap))?;
        (tracker.used() == 0 && tracker.peak() == 17 + 33).then_some(())?;
    }
    Some(())
}
