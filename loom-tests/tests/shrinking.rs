//! Dropped trackers that shrink to records while their blocks are being freed (promise 8).
//!
//! Under loom no dropped tracker is kept for its name, so one shrinks as soon as it can.

use heapledger_core::{Batched, Ledger, Owners, Tag};
use heapledger_loom_tests::{Loom, ModelTracker, Thread, model};

type Shrinking = Batched<3, 2, 2, Owners<6>>;

/// A tag for 40 bytes of `owner`, on which no lease is left.
fn charged(ledger: &Ledger<Loom, Shrinking>, owner: &ModelTracker<Shrinking>) -> Tag {
    Thread::on(0).run(|| {
        let tag = owner.scope(|| ledger.charge(40)).unwrap();
        ledger.end_context();
        tag
    })
}

/// A context with a batch. If its count `is_running`, a foreign free goes to the lane.
fn with_batch(ledger: &Ledger<Loom, Shrinking>, is_running: bool) -> Thread {
    let thread = Thread::on(1);
    thread.run(|| if is_running { drop(ledger.root().charge(1)) } else { ledger.flush() });
    thread
}

/// Checks that nothing is left, and that every slot and id can be used again.
fn assert_empty(ledger: &'static Ledger<Loom, Shrinking>) {
    let snapshot = ledger.root().snapshot();
    assert_eq!((snapshot.used, snapshot.unnamed, snapshot.unnamed_bytes), (0, 0, 0));
    for _ in 0..4 {
        let owner = ledger.root().child("next").build().unwrap();
        assert_eq!((owner.used_exact(), owner.peak()), (0, 0));
        charged(ledger, &owner);
    }
}

#[test]
fn the_last_handle_against_a_free() {
    for is_running in [false, true] {
        model::<Shrinking>(move |ledger| {
            let old = ledger.root().child("old").build().unwrap();
            let tag = charged(ledger, &old);
            let freeing = with_batch(ledger, is_running).spawn(move || ledger.credit(tag, 30));
            drop(old);
            let new = ledger.root().child("new").build().unwrap();
            let ((), freeing) = freeing.join();
            assert_eq!((new.used_exact(), new.peak(), ledger.root().used_exact()), (0, 0, 10));
            freeing.run(|| {
                ledger.credit(tag, 10);
                ledger.end_context();
            });
            drop(new);
            assert_empty(ledger);
        });
    }
}

#[test]
fn the_last_handles_of_an_owner_and_its_parent_against_a_free_with_no_lease() {
    model::<Shrinking>(|ledger| {
        let parent = ledger.root().child("parent").cap(0).build().unwrap();
        let old = parent.child("old").cap(0).build().unwrap();
        let tag = charged(ledger, &old);
        let freeing = with_batch(ledger, false).spawn(move || ledger.credit(tag, 40));
        drop((old, parent));
        freeing.join().1.run(|| ledger.end_context());
        assert_empty(ledger);
    });
}

#[test]
fn two_last_frees_of_shrunk_owners_against_each_other() {
    model::<Shrinking>(|ledger| {
        let tenant = ledger.root().child("tenant").build().unwrap();
        let tags =
            [&ledger.root(), &tenant].map(|it| charged(ledger, &it.child("old").build().unwrap()));
        let freeing = with_batch(ledger, false).spawn(move || ledger.credit(tags[0], 40));
        let other = with_batch(ledger, false);
        other.run(|| ledger.credit(tags[1], 40));
        freeing.join().1.run(|| ledger.end_context());
        other.run(|| ledger.end_context());
        drop(tenant);
        assert_empty(ledger);
    });
}

#[test]
fn a_recall_against_a_free_in_the_lane_of_a_shrunk_owner() {
    model::<Shrinking>(|ledger| {
        let tag = charged(ledger, &ledger.root().child("old").build().unwrap());
        let freeing = with_batch(ledger, true);
        freeing.run(|| ledger.credit(tag, 10));
        let freeing = freeing.spawn(move || ledger.credit(tag, 30));
        ledger.flush();
        freeing.join().1.run(|| ledger.end_context());
        assert_empty(ledger);
    });
}

#[test]
fn a_walk_against_the_last_handle_and_reuse() {
    model::<Shrinking>(|ledger| {
        let root = ledger.root();
        let (_stays, goes) = (root.child("stays").build().unwrap(), root.child("goes").build());
        let racer = Thread::on(0).spawn(move || {
            drop(goes);
            drop(ledger.root().child("new").build());
        });
        let names: Vec<String> = root.children().map(|child| child.name().into()).collect();
        racer.join();
        assert!(names.len() <= 2 && names.last().unwrap() == "stays", "{names:?}");
        assert!(root.child("last").build().is_ok());
    });
}

/// The table is full, so dropping the last handle ends the tracker's leases if it can.
#[test]
fn the_last_handle_against_a_walk_that_takes_another_and_charges() {
    model::<Batched<2, 2, 2>>(|ledger| {
        let (old, walking) = (ledger.root().child("old").build().unwrap(), Thread::on(1));
        walking.run(|| old.scope(|| ledger.credit(ledger.charge(8).unwrap(), 8)));
        let walking = walking.spawn(move || {
            let found = ledger.root().children().next();
            found.map(|found| found.scope(|| ledger.charge(8).unwrap()))
        });
        drop(old);
        let (tag, walking) = walking.join();
        walking.run(|| ledger.end_context());
        assert_eq!(ledger.root().used_exact(), tag.map_or(0, |_| 8));
    });
}
