//! Frees that go through tallies, against recalls and drops (promises 1, 3 and 8).
//!
//! Under loom, tallies begin at the lane's second owner.

use heapledger_core::{Growing, Ledger, Tag};
use heapledger_loom_tests::{Loom, ModelTracker, SystemPages, Thread, long_model};

type Tables = Growing<SystemPages>;

const LIMIT: usize = 1600;

/// An owner of 50 bytes, and a thread whose next free of them begins its tallies.
fn owner_and_evictor(ledger: &'static Ledger<Loom, Tables>) -> (ModelTracker<Tables>, Tag, Thread) {
    let [first, owner] = [(); 2].map(|()| ledger.root().child("o").limit(LIMIT).build().unwrap());
    let (charge, thread) = (first.charge(1).unwrap(), Thread::on(0));
    std::mem::forget(owner.charge(50));
    thread.run(|| {
        drop(ledger.root().charge(1));
        drop(charge);
    });
    let tag = Tag::from(owner.id());
    (owner, tag, thread)
}

#[test]
fn a_recall_against_a_tallied_free_finds_it_by_the_next_request() {
    for is_first in [false, true] {
        long_model::<Tables>(move |ledger| {
            let (owner, tag, thread) = owner_and_evictor(ledger);
            if !is_first {
                thread.run(|| ledger.credit(tag, 10));
            }
            let racer = thread.spawn(move || ledger.credit(tag, if is_first { 30 } else { 20 }));
            assert!((20..=50).contains(&owner.used_exact()));
            let _idle = racer.join();
            assert!(owner.try_charge(LIMIT - 19).is_err() && owner.try_charge(LIMIT - 20).is_ok());
        });
    }
}

#[test]
fn a_request_that_has_heard_of_a_tallied_free_is_granted_its_room() {
    long_model::<Tables>(|ledger| {
        let (owner, tag, thread) = owner_and_evictor(ledger);
        thread.run(|| ledger.credit(tag, 10));
        let asking = owner.clone();
        let racer = thread.spawn(move || {
            ledger.credit(tag, 20);
            Thread::on(1).run(|| asking.try_charge(LIMIT - 20).is_ok())
        });
        ledger.flush();
        assert!(racer.join().0);
    });
}

#[test]
fn the_last_handle_against_the_opening_of_a_tally() {
    long_model::<Tables>(|ledger| {
        let (owner, tag, thread) = owner_and_evictor(ledger);
        let racer = thread.spawn(move || ledger.credit(tag, 30));
        drop(owner);
        let new = ledger.root().child("new").build().unwrap();
        let ((), thread) = racer.join();
        assert_eq!((new.used_exact(), ledger.root().used_exact()), (0, 20));
        thread.run(|| {
            ledger.credit(tag, 20);
            ledger.end_context();
        });
        let snapshot = ledger.root().snapshot();
        assert_eq!((snapshot.used, snapshot.unnamed, snapshot.unnamed_bytes), (0, 0, 0));
    });
}

#[test]
fn two_threads_that_begin_their_tallies_at_once_get_a_table_each() {
    long_model::<Tables>(|ledger| {
        let (owner, tag, first) = owner_and_evictor(ledger);
        let (other, _, second) = owner_and_evictor(ledger);
        let racer = first.spawn(move || ledger.credit(tag, 30));
        second.run(|| ledger.credit(tag, 5));
        let ((), first) = racer.join();
        first.run(|| ledger.end_context());
        second.run(|| ledger.credit(tag, 5));
        assert_eq!([owner.used_exact(), other.used_exact()], [10, 50]);
    });
}
