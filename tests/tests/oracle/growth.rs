//! Small blocks that grow while the fast path is open.

use std::alloc::{GlobalAlloc, Layout, System};

use heapledger_core::{MIB, Plain, Tracked};
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::sim::{SimLedger, SimTracker, Thread};

use crate::{Block, child, figures, refuser};

/// Runs `test` in a query's scope, with a block of that query that counts as 100 bytes.
fn with_block(test: impl FnOnce(&SimLedger, &SimTracker, &CheckedHeap, &mut Block)) {
    let ledger: Box<SimLedger> = Box::default();
    let query = child(&ledger.root(), "query", Some(MIB));
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    Thread::on(&ledger, 0).run(|| {
        query.scope(|| test(&ledger, &query, heap.backend(), &mut Block::new(&heap, 96).unwrap()));
    });
    assert_eq!([query.used_exact(), ledger.root().used_exact()], [0, 0]);
}

#[test]
fn only_the_growth_is_charged_and_a_failure_leaves_no_trace() {
    with_block(|_, query, backend, block| {
        block.bytes().fill(7);
        assert!(block.resize(196));
        backend.set_failing(true);
        assert!(!block.resize(296));
        assert_eq!((figures(query), &block.bytes()[..96]), ((200, 200), &[7; 96][..]));
    });
}

#[test]
fn growth_past_the_cap_is_published() {
    with_block(|_, query, _, block| {
        query.set_cap(Some(50));
        for size in (106..1000).step_by(20) {
            assert!(block.resize(size) && size + 4 - query.used() <= 50);
        }
    });
}

#[test]
fn another_trackers_block_moves_to_the_current_scope() {
    with_block(|ledger, query, _, block| {
        let heir = child(&ledger.root(), "heir", None);
        assert!(heir.scope(|| block.resize(196)));
        assert_eq!([query, &heir, &ledger.root()].map(figures), [(0, 100), (200, 200), (200, 200)]);
    });
}

#[test]
fn a_scope_that_asks_for_a_refusal_gets_one() {
    with_block(|ledger, query, _, block| {
        let _full = Thread::on(ledger, 1).run(|| query.charge(MIB)).unwrap();
        let outcome = ledger.refusable(0, || block.resize(196).then_some(()).ok_or(()));
        assert_eq!(refuser(outcome), "root/query");
    });
}

#[test]
fn a_threshold_that_another_thread_sets_holds_at_once() {
    with_block(|ledger, query, _, block| {
        let _full = Thread::on(ledger, 1).run(|| {
            query.set_refuse_from(Some(150));
            query.charge(MIB).unwrap()
        });
        assert_eq!([150, 149, 150].map(|size| block.resize(size)), [false, true, false]);
    });
}

#[test]
fn a_count_that_another_thread_starts_sees_each_growth() {
    with_block(|ledger, query, _, block| {
        Thread::on(ledger, 1).run(|| query.count_allocations());
        assert!(block.resize(196) && block.resize(296));
        assert_eq!(query.allocations(), 2);
    });
}

/// The system's allocator, which does something else in the middle of each resize.
struct Meanwhile<F>(F);

// SAFETY: each method is its namesake of `System`.
unsafe impl<F: Fn()> GlobalAlloc for Meanwhile<F> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.0();
        // SAFETY: the contracts are the same.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[test]
fn growth_is_its_scopes_though_the_counter_is_taken_while_the_backend_runs() {
    let events: [fn(&SimLedger, &Thread, &SimTracker); 3] = [
        |_, thread, other| thread.interrupt(|| drop(other.charge(7))),
        |ledger, _, _| Thread::on(ledger, 1).run(|| ledger.flush()),
        |ledger, _, _| ledger.end_context(),
    ];
    for event in events {
        let ledger: Box<SimLedger> = Box::default();
        let [query, other] = ["query", "other"].map(|name| child(&ledger.root(), name, None));
        let thread = Thread::on(&ledger, 0);
        let heap = Tracked::with(&ledger, Plain(Meanwhile(|| event(&ledger, &thread, &other))));
        let grow = || Block::new(&heap, 96).and_then(|mut it| it.resize(196).then_some(it));
        let block = thread.run(|| query.scope(grow)).unwrap();
        assert_eq!([figures(&query), figures(&ledger.root())], [(200, 200); 2]);
        drop(block);
        assert_eq!([&query, &other, &ledger.root()].map(|it| it.used_exact()), [0; 3]);
    }
}
