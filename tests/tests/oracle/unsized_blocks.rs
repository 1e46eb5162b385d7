//! Blocks that are known only by their address, which the malloc shim is built on.

use std::sync::atomic::Ordering::Relaxed;

use heapledger_core::Unsized;
use heapledger_tests::sim::{SimLedger, Thread};
use heapledger_tests::slabs::SlabHeap;

use crate::child;

/// A request, and the size class that it gets.
const SIZES: [(usize, usize); 6] =
    [(0, 16), (16, 16), (17, 32), (3584, 3584), (9000, 10240), (20_000, 20_480)];

/// Resizes a block between each two sizes, and checks its usable bytes and its owner's usage.
fn resize_between_all_sizes(counted: bool) {
    let ledger: Box<SimLedger> = Box::default();
    let query = child(&ledger.root(), "query", None);
    // SAFETY: the heap knows each block's size and owner, and no block is given more than the least alignment.
    let heap = unsafe { Unsized::with(&ledger, SlabHeap::by_page(4096)) };
    let check = |block: *mut u8, (_, class): (usize, usize)| {
        // SAFETY: the block is live.
        assert_eq!((unsafe { heap.usable_size(block) }, block.addr() % 16), (class, 0));
        assert_eq!(
            [query.used_exact(), ledger.root().used_exact()],
            [usize::from(counted) * class; 2]
        );
    };
    let thread = Thread::on(&ledger, 0);
    for (first, second) in SIZES.into_iter().flat_map(|first| SIZES.map(|second| (first, second))) {
        // SAFETY: each block is used within its usable size, and is freed once.
        let sequence = || unsafe {
            let block = if counted {
                heap.allocate(first.0, 1, true)
            } else {
                heap.allocate_uncounted(first.0, 1, true)
            };
            check(block, first);
            let bytes = std::slice::from_raw_parts_mut(block, first.1);
            assert!(bytes.iter().all(|byte| *byte == 0));
            bytes.fill(0xff);
            let block = heap.resize(block, second.0);
            check(block, second);
            assert!(
                std::slice::from_raw_parts(block, first.1.min(second.0))
                    .iter()
                    .all(|byte| *byte == 0xff)
            );
            heap.free(block);
            // This one is likely to get the same address, and must be credited.
            heap.free(heap.allocate(second.0, 1, false));
        };
        thread.run(|| query.scope(sequence));
        assert_eq!(ledger.root().used_exact(), 0);
    }
}

#[test]
fn counted_blocks_are_charged_their_class() {
    resize_between_all_sizes(true);
}

#[test]
fn uncounted_blocks_stay_uncounted() {
    resize_between_all_sizes(false);
}

/// Makes two blocks in one page of a heap that has no memory for arrays, of which one is counted.
fn share_a_page_without_an_array(is_first_counted: bool) {
    let ledger: Box<SimLedger> = Box::default();
    let query = child(&ledger.root(), "query", None);
    let slabs = SlabHeap::by_page(4096);
    slabs.backend().has_no_room_for_arrays.store(true, Relaxed);
    // SAFETY: the heap knows each block's size and owner, and no block is given more than the least alignment.
    let heap = unsafe { Unsized::with(&ledger, slabs) };
    let make = |is_counted: bool| match is_counted {
        true => heap.allocate(16, 1, false),
        false => heap.allocate_uncounted(16, 1, false),
    };
    Thread::on(&ledger, 0).run(|| {
        let _other_usage = ledger.root().charge(1000);
        let blocks = query.scope(|| [is_first_counted, !is_first_counted].map(make));
        assert_eq!(blocks.map(<*mut u8>::is_null), [false, is_first_counted]);
        // SAFETY: each block is live, and is freed once.
        blocks.into_iter().filter(|it| !it.is_null()).for_each(|it| unsafe { heap.free(it) });
        assert_eq!([query.used_exact(), ledger.root().used_exact()], [0, 1000]);
    });
}

#[test]
fn with_no_memory_for_an_array_the_root_is_not_credited_for_uncounted_blocks() {
    share_a_page_without_an_array(false);
}

#[test]
fn with_no_memory_for_an_array_an_uncounted_block_fails_and_leaves_the_page_to_its_owner() {
    share_a_page_without_an_array(true);
}

#[test]
fn growth_is_refused_exactly_past_the_limit_and_keeps_the_block() {
    let ledger: Box<SimLedger> = Box::default();
    // SAFETY: the heap knows each block's size and owner, and no block is given more than the least alignment.
    let heap = unsafe { Unsized::with(&ledger, SlabHeap::by_page(4096)) };
    let thread = Thread::on(&ledger, 0);
    for (size, class) in SIZES.into_iter().filter(|(size, _)| *size > 16) {
        let query = ledger.root().child("query").limit(class).refuse_from(0).build().unwrap();
        // SAFETY: the block is live until it is resized or freed.
        let sequence = || unsafe {
            let block = heap.resize(heap.allocate(16, 1, false), size);
            assert_eq!((heap.usable_size(block), query.used_exact()), (class, class));
            block.write(7);
            assert!(heap.resize(block, class + 1).is_null());
            assert_eq!((block.read(), query.used_exact()), (7, class));
            heap.free(block);
        };
        thread.run(|| query.scope(sequence));
        assert_eq!(ledger.root().used_exact(), 0);
    }
}
