//! Faults that other accounting systems have shipped, each in numbers of our own.

use std::alloc::Layout;

use heapledger_core::{Batched, Error, GIB, KIB, MIB, Tracked};
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::sim::{SimLedger, Thread};

use crate::{Block, child, figures, refuser};

#[test]
fn a_refusal_is_not_partly_rolled_back() {
    let ledger = <SimLedger>::new();
    let root = ledger.root();
    root.set_limit(Some(100));
    let user = child(&root, "user", None);
    let query = child(&user, "query", None);
    Thread::on(&ledger, 0).run(|| {
        let _held = query.try_charge(60).unwrap();
        for _ in 0..1000 {
            assert_eq!(refuser(query.try_charge(50)), "root");
        }
        assert_eq!([&root, &user, &query].map(figures), [(60, 60); 3]);
        assert_eq!([&root, &user, &query].map(|tracker| tracker.refusals()), [1000, 0, 0]);
        assert!(query.try_charge(40).is_ok());
    });
}

#[test]
fn refused_bytes_do_not_stay_in_the_batch() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(GIB));
    let _held = Thread::on(&ledger, 0).run(|| {
        let held = query.try_charge(MIB).unwrap();
        query.try_charge(1024 * GIB).unwrap_err();
        held
    });
    assert_eq!((query.used(), query.peak()), (MIB, MIB));
}

#[test]
fn empty_blocks_count_as_nothing() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(8));
    let allocator = heap.strict_allocator(&ledger.root());
    Thread::on(&ledger, 0).run(|| {
        for pair in 0..1_000_000 {
            let layout = Layout::from_size_align(0, 1 << (pair % 20)).unwrap();
            let block = allocator.try_allocate(layout).unwrap();
            assert!(block.addr().get().is_multiple_of(layout.align()));
            // SAFETY: the block is live, and has this layout.
            unsafe { allocator.free(block, layout) };
        }
    });
    assert_eq!(figures(&ledger.root()), (0, 0));
}

#[test]
fn blocks_may_be_older_than_any_context() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let early = [100, 10_000].map(|size| Block::new(&heap, size));
    assert_eq!(ledger.root().used(), 104 + 10_000);
    let query = child(&ledger.root(), "query", None);
    Thread::on(&ledger, 0).run(|| query.scope(|| drop(early)));
    assert_eq!((figures(&ledger.root()), figures(&query)), ((0, 10_104), (0, 0)));
}

#[test]
fn parked_frees_neither_read_negative_nor_refuse() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(MIB));
    let producer = Thread::on(&ledger, 0);
    let pool: Vec<_> = (0..64).map(|_| Thread::on(&ledger, 1)).collect();
    for _round in 0..3 {
        for worker in &pool {
            let held = producer.run(|| query.try_charge(16 * KIB).unwrap());
            worker.run(|| drop(held));
            assert!(query.used() <= MIB);
        }
        assert_eq!(query.used_exact(), 0);
        producer.run(|| drop(query.try_charge(MIB).unwrap()));
    }
}

#[test]
fn a_resize_is_judged_by_its_result() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(100));
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let strict = heap.strict_allocator(&query);
    Thread::on(&ledger, 0).run(|| {
        let mut block = Block::new(&strict, 40).unwrap();
        assert!(block.resize(80));
        assert_eq!(figures(&query), (80, 80));
        assert!(block.resize(90) && !block.resize(101));
        query.set_limit(Some(10));
        assert!(block.resize(50));
        assert_eq!(figures(&query), (50, 90));
    });
}

#[test]
fn clean_up_may_allocate_after_a_refusal() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(1));
    Thread::on(&ledger, 0).run(|| {
        query.try_charge(2).unwrap_err();
        let _scratch = ledger.without_refusals(|| query.scope(|| query.try_charge(64))).unwrap();
        assert_eq!((query.used_exact(), query.refusals()), (64, 1));
        query.try_charge(1).unwrap_err();
    });
}

#[test]
fn a_forced_charge_passes_the_limit_quietly() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(100));
    Thread::on(&ledger, 0).run(|| {
        let _held = query.try_charge(90).unwrap();
        let forced = query.charge(30).unwrap();
        assert_eq!(query.used_exact(), 120);
        query.try_charge(1).unwrap_err();
        drop(forced);
        assert_eq!(query.used_exact(), 90);
    });
}

#[test]
fn slots_are_reused_after_the_last_block() {
    let ledger = <SimLedger>::new();
    let (maker, freer) = (Thread::on(&ledger, 0), Thread::on(&ledger, 1));
    let mut previous = None;
    for _ in 0..1_000_000 {
        let tracker = ledger.root().child("short").build().unwrap();
        let tag = maker.run(|| tracker.scope(|| ledger.charge(8).unwrap()));
        if let Some(tag) = previous.replace(tag) {
            freer.run(|| ledger.credit(tag, 8));
        }
    }
    assert_eq!(ledger.root().used_exact(), 8);
    assert!(ledger.overhead() < 64 * KIB, "{}", ledger.overhead());
}

#[test]
fn a_full_table_gives_an_error_and_recovers() {
    let ledger = SimLedger::<Batched<4, 2, 2>>::new();
    let (maker, freer) = (Thread::on(&ledger, 0), Thread::on(&ledger, 1));
    let build = || ledger.root().child("task").build();
    let tags = [(); 3].map(|()| maker.run(|| build().unwrap().scope(|| ledger.charge(8).unwrap())));
    assert_eq!(build().unwrap_err(), Error::TableFull);
    // The free stays in a lease whose thread never runs again.
    freer.run(|| ledger.credit(tags[1], 8));
    let reused = build().unwrap();
    assert_eq!((figures(&reused), ledger.root().used_exact()), ((0, 0), 16));
    assert_eq!(build().unwrap_err(), Error::TableFull);
}

#[test]
fn nested_scopes_give_back_every_handle() {
    let ledger: Box<SimLedger<heapledger_core::Batched<3, 1, 1>>> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    let build = || ["outer", "inner"].map(|name| root.child(name).build());
    let [outer, inner] = build().map(Result::unwrap);
    thread.run(|| {
        outer.scope(|| {
            inner.scope(|| ledger.without_refusals(|| outer.scope(|| ())));
            inner.scope(|| drop(ledger.swap_scope(ledger.swap_scope(outer.clone().into()))));
        });
    });
    assert_eq!(root.child("third").build(), Err(Error::TableFull));
    drop((outer, inner));
    assert!(build().iter().all(Result::is_ok));
}
