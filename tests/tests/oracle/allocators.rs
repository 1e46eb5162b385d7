//! Tags, resizing, thresholds and backend failures.

use std::alloc::{GlobalAlloc, Layout};

use heapledger_core::{Error, Fixed, KIB, MIB, Tracked};
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::sim::{SimLedger, Thread};

use crate::{Block, child, figures};

#[test]
fn the_charge_is_the_block_and_the_credit_matches() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", None);
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(8));
    let bound = heap.allocator(&query);
    let sizes = (1..70).chain(4080..4110).chain([MIB, 5 * MIB + 1]);
    Thread::on(&ledger, 0).run(|| {
        for (size, align) in sizes.flat_map(|size| [1, 8, 64, 8192].map(|align| (size, align))) {
            for allocator in [&heap as &dyn GlobalAlloc, &bound] {
                let mut block = query.scope(|| Block::aligned(allocator, size, align)).unwrap();
                assert!(block.start.addr().is_multiple_of(align));
                assert_eq!(query.used_exact(), heap.backend().live_bytes());
                block.bytes().fill(0xff);
                drop(block);
                assert_eq!(query.used_exact(), 0);
            }
        }
    });
}

#[test]
fn a_tag_is_as_wide_as_the_table_needs() {
    fn overhead<const TRACKERS: usize>() -> usize {
        let ledger = SimLedger::<Fixed<TRACKERS>>::new();
        let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
        let all: Vec<_> = (1..TRACKERS).map(|_| ledger.root().child("").build().unwrap()).collect();
        let last = all.last().unwrap();
        drop(Thread::on(&ledger, 0).run(|| last.scope(|| Block::new(&heap, 5000))));
        assert_eq!(last.used(), 0);
        last.peak() - 5000
    }
    assert_eq!((overhead::<256>(), overhead::<257>()), (1, 2));
}

#[test]
fn an_untagged_allocator_charges_the_root_in_every_scope() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::untagged_with(&ledger, CheckedHeap::with_step(1));
    let query = child(&ledger.root(), "query", None);
    Thread::on(&ledger, 0).run(|| {
        let mut block = query.scope(|| Block::new(&heap, 64)).unwrap();
        assert!(query.scope(|| block.resize(5000)));
        assert_eq!((ledger.root().used_exact(), query.peak()), (5000, 0));
    });
    assert_eq!(ledger.root().used(), 0);
}

#[test]
fn growth_moves_a_block_and_a_shrink_does_not() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let tenant = child(&ledger.root(), "tenant", Some(6000));
    let old = child(&tenant, "old", None);
    let new = tenant.child("new").refuse_from(0).build().unwrap();
    Thread::on(&ledger, 0).run(|| {
        let mut block = old.scope(|| Block::new(&heap, 2996)).unwrap();
        block.bytes().fill(7);
        assert!(!new.scope(|| block.resize(6001)));
        assert_eq!([&tenant, &old, &new].map(figures), [(3000, 3000), (3000, 3000), (0, 0)]);
        assert!(new.scope(|| block.resize(6000)));
        assert_eq!([&tenant, &old, &new].map(figures), [(6000, 6000), (0, 3000), (6000, 6000)]);
        assert!(old.scope(|| block.resize(96)));
        assert_eq!([&tenant, &old, &new].map(figures), [(100, 6000), (0, 3000), (100, 6000)]);
        assert_eq!(block.bytes(), [7; 96]);
    });
}

#[test]
fn a_backend_failure_leaves_no_trace() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let query = child(&ledger.root(), "query", Some(100 * MIB));
    let (forced, strict) = (heap.allocator(&query), heap.strict_allocator(&query));
    let attempts = || {
        for allocator in [&heap as &dyn GlobalAlloc, &forced, &strict] {
            let mut block = Block::new(allocator, 5000).unwrap();
            heap.backend().set_failing(true);
            for size in [10, 5010, MIB, 50 * MIB] {
                assert!(Block::new(allocator, size).is_none() && !block.resize(size));
                assert_eq!([&query, &ledger.root()].map(figures), [(5000, 5000); 2]);
            }
            heap.backend().set_failing(false);
        }
    };
    Thread::on(&ledger, 0).run(|| query.scope(attempts));
    heap.backend().set_failing(true);
    let error = strict.try_allocate(Layout::new::<u64>()).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { requested: 8, .. }));
}

#[test]
fn a_threshold_makes_requests_of_that_size_refusable() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let tenant = child(&ledger.root(), "tenant", Some(0));
    let query = child(&tenant, "query", None);
    let attempts = || {
        assert!(Block::new(&heap, 100).is_some());
        tenant.set_refuse_from(Some(100));
        assert!(Block::new(&heap, 99).is_some() && Block::new(&heap, 100).is_none());
        assert!(ledger.without_refusals(|| Block::new(&heap, 100)).is_some());
    };
    Thread::on(&ledger, 0).run(|| query.scope(attempts));
}

#[test]
fn an_explicit_resize_may_change_alignment_and_pass_through_empty() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(8));
    let allocator = heap.strict_allocator(&ledger.root());
    let mut layout = Layout::new::<()>();
    let mut block = allocator.try_allocate(layout).unwrap();
    for (size, align) in [(3, 1), (100, 4096), (9, 2), (0, 64)] {
        let new = Layout::from_size_align(size, align).unwrap();
        // SAFETY: the block is live, has `layout`, and had its first byte written if it has one.
        unsafe {
            block = allocator.try_resize(block, layout, new).unwrap();
            assert!(layout.size().min(size) == 0 || block.read() == 42);
            block.write_bytes(42, size);
        }
        layout = new;
        assert!(block.addr().get().is_multiple_of(align));
        assert_eq!(ledger.root().used_exact(), size.next_multiple_of(8));
    }
}

#[test]
fn a_threshold_still_binds_after_its_path_was_found_clear_of_overdrafts() {
    for size in [60, 8 * KIB] {
        let ledger: Box<SimLedger> = Box::default();
        let heap = Tracked::with(&*ledger, CheckedHeap::with_step(1));
        let neighbour = child(&ledger.root(), "neighbour", Some(KIB));
        let _overdraft = neighbour.charge(MIB);
        let tenant = child(&ledger.root(), "tenant", Some(16 * MIB));
        let query = tenant.child("query").refuse_from(size).build().unwrap();
        Thread::on(&ledger, 0).run(|| {
            query.scope(|| {
                assert!((0..4).all(|_| Block::new(&heap, size).is_some()));
                let _full = Thread::on(&ledger, 1).run(|| tenant.charge(16 * MIB));
                assert!(Block::new(&heap, size).is_none() && Block::new(&heap, size - 1).is_some());
            });
        });
    }
}
