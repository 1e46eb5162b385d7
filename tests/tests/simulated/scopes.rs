//! Scopes that end in the wrong place, and the allocation that `refusable` asks about.

use std::alloc::System;

use heapledger_core::{Plain, Tracked};
use heapledger_tests::sim::{SimLedger, Thread};

use crate::{Block, child, refuser};

#[test]
fn a_scope_that_ends_on_another_thread_leaves_no_context_in_a_strangers_scope() {
    let ledger = <SimLedger>::new();
    let [first, second] = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
    let gone = child(&ledger.root(), "gone", None);
    // As a generator does, the closure starts on one thread and ends on another.
    // SAFETY: this is inside `run`, which ends before `second` does.
    first.run(|| gone.scope(|| unsafe { second.take_over() }));
    drop(gone);
    first.run(|| ledger.checkpoint()).unwrap();
    let strangers: Vec<_> = (0..100).map(|_| child(&ledger.root(), "stranger", None)).collect();
    assert_eq!(first.run(|| ledger.current()).name(), "gone");
    assert_eq!(second.run(|| ledger.current()), ledger.root());
    drop(strangers);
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
