use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;

use heapledger::{Plain, Prefault, Tracked};
use heapledger_core::CheckedTags;

/// Writes one byte past a block, and returns what its tracker holds after the free.
fn left_after_an_overrun(heap: &impl GlobalAlloc) -> usize {
    let tracker = heapledger::root().child("overrun").build().unwrap();
    let layout = Layout::new::<[u8; 40]>();
    // SAFETY: the byte after the request lies inside the backend's block.
    unsafe {
        let block = black_box(tracker.scope(|| heap.alloc(layout)));
        block.add(40).write_volatile(0);
        heap.dealloc(block, layout);
    }
    tracker.used_exact()
}

#[test]
fn checked_tags_check_under_std() {
    let heap = Tracked::new(CheckedTags::new(Plain(System)));
    assert_eq!((left_after_an_overrun(&heap), heap.backend().damaged()), (0, 1));
}

#[test]
fn checked_tags_check_beneath_prefault() {
    let heap = Tracked::new(Prefault(CheckedTags::new(Plain(System))));
    assert_eq!((left_after_an_overrun(&heap), heap.backend().0.damaged()), (0, 1));
}

#[test]
fn checked_tags_may_be_stacked() {
    let heap = Tracked::new(CheckedTags::new(CheckedTags::new(Plain(System))));
    assert_eq!((left_after_an_overrun(&heap), heap.backend().damaged()), (0, 1));
}
