//! Scopes that end in the wrong place, and the allocation that `refusable` asks about.

use std::alloc::System;

use heapledger_core::{Batched, Fixed, MIB, Owners, Plain, Storage, Tracked};
use heapledger_tests::sim::{SimGrowing, SimLedger, SimTracker, Thread};

use crate::{Block, child, refuser};

/// Uses a scope that has outlived its tracker: first while its id is free, and then while others have it.
fn use_stale_scope<'l, S: Storage>(
    ledger: &'l SimLedger<S>,
    stale: &Thread<'_, S>,
    build: impl Fn() -> SimTracker<'l, S>,
) {
    let heap = Tracked::with(ledger, Plain(System));
    for strangers in [0, 3, 1] {
        let strangers: Vec<_> = (0..strangers).map(|_| build()).collect();
        let blocks = stale.run(|| {
            ledger.checkpoint().unwrap();
            assert!(["root", "stranger"].contains(&ledger.current().name()));
            let asked = |size| ledger.refusable(0, || Block::new(&heap, size).ok_or(())).ok();
            [
                Block::new(&heap, 100),
                Block::new(&heap, 100),
                Block::new(&heap, 9000),
                asked(10),
                asked(MIB),
            ]
        });
        assert!(ledger.root().used_exact() >= 9200);
        let later = build();
        drop((strangers, blocks));
        assert_eq!((ledger.root().used_exact(), later.used_exact()), (0, 0));
    }
    assert_eq!(ledger.impossible_credits(), 0);
    assert!(ledger.root().rows().skip(1).all(|row| row.dropped), "a handle is left");
}

#[test]
fn a_scope_that_outlives_its_tracker_is_harmless() {
    macro_rules! check {
        ($($storage:ty),*) => {$(for is_swapped_out in [false, true] {
            let ledger = &*Box::<SimLedger<$storage>>::default();
            let [first, second] = [0, 1].map(|cpu| Thread::on(ledger, cpu));
            let (root, gone) = (ledger.root(), ledger.root().child("gone").build().unwrap());
            if is_swapped_out {
                let escaped = second.run(|| gone.scope(|| ledger.swap_scope(root.clone().into())));
                drop(first.run(|| ledger.swap_scope(escaped)));
            } else {
                // As a generator does, the closure starts on one thread and ends on another.
                // SAFETY: this is inside `run`, which ends before `second` does.
                first.run(|| gone.scope(|| unsafe { second.take_over() }));
            }
            drop(gone);
            use_stale_scope(ledger, &first, || root.child("stranger").limit(MIB / 2).build().unwrap());
            assert_eq!(second.run(|| ledger.current()), root);
        })*};
    }
    check!(SimGrowing, Batched<6, 2, 2>, Batched<6, 2, 2, Owners<16>>, Fixed<6>, Fixed<6, Owners<16>>);
}

#[test]
fn a_request_is_refused_in_a_scope_that_is_entered_after_the_asking() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, Plain(System));
    Thread::on(&ledger, 0).run(|| {
        let allocate = |size| Block::new(&heap, size).ok_or(());
        let small = child(&ledger.root(), "small", Some(100));
        assert_eq!(refuser(ledger.refusable(0, || small.scope(|| allocate(1000)))), "root/small");

        // The error names a tracker that is gone by then, and keeps it no longer than that.
        let in_new_tracker = || {
            let outcome = child(&ledger.root(), "brief", Some(100)).scope(|| allocate(1000));
            (0..100).for_each(|_| drop(child(&ledger.root(), "stranger", None)));
            outcome
        };
        assert_eq!(refuser(ledger.refusable(0, in_new_tracker)), "root/brief");
        assert_eq!(ledger.root().children().collect::<Vec<_>>(), std::slice::from_ref(&small));

        // Only the first request is refusable, in whichever scope the next is made.
        let both = || small.scope(|| allocate(10)).and_then(|_| small.scope(|| allocate(1000)));
        assert!(ledger.refusable(0, both).is_ok());
    });
}

#[test]
fn clean_up_and_handlers_do_not_take_the_request_that_is_asked_about() {
    let ledger = <SimLedger>::new();
    let (heap, thread) = (Tracked::with(&ledger, Plain(System)), Thread::on(&ledger, 0));
    let small = child(&ledger.root(), "small", Some(100));
    let allocate = || small.scope(|| Block::new(&heap, 1000).map(drop).ok_or(()));
    let after_others = || {
        assert!(ledger.without_refusals(allocate).is_ok() && thread.interrupt(allocate).is_ok());
        allocate()
    };
    assert_eq!(refuser(thread.run(|| ledger.refusable(0, after_others))), "root/small");
}
