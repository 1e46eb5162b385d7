//! A recall against each thing that a batch's owner does (promises 1 and 3).

use heapledger_core::{Ledger, Tag};
use heapledger_loom_tests::{Loom, ModelTracker, Small, Thread, model};

const LIMIT: usize = 1600;

/// A tracker with a limit, and a thread in its scope whose counter holds 40 bytes for it.
fn owner_with_40_bytes(ledger: &'static Ledger<Loom, Small>) -> (ModelTracker, Thread, Tag) {
    let query = ledger.root().child("query").limit(LIMIT).build().unwrap();
    let owner = Thread::on(0);
    let tag = owner.run(|| {
        drop(ledger.swap_scope(query.clone().into()));
        ledger.charge(1).and_then(|_| ledger.charge(39)).unwrap()
    });
    (query, owner, tag)
}

fn fits(tracker: &ModelTracker, bytes: usize) -> bool {
    tracker.try_charge(bytes).map(std::mem::forget).is_ok()
}

/// Checks that exactly `room` more bytes fit, without any help from the owner.
fn assert_room(tracker: &ModelTracker, room: usize) {
    assert!(!fits(tracker, room + 1) && fits(tracker, room), "the room is not {room}");
    assert_eq!(tracker.used_exact(), LIMIT);
}

#[test]
fn against_a_refusable_charge() {
    model::<Small>(|ledger| {
        let (query, owner, _) = owner_with_40_bytes(ledger);
        let racer = owner.spawn(|| ledger.try_charge(30).is_ok());
        let mine = fits(&query, LIMIT - 60);
        let (theirs, _) = racer.join();
        assert!(mine != theirs);
        assert_room(&query, if mine { 20 } else { LIMIT - 70 });
    });
}

#[test]
fn against_a_forced_charge_which_counts_by_the_next_checkpoint() {
    model::<Small>(|ledger| {
        let (query, owner, _) = owner_with_40_bytes(ledger);
        let racer = owner.spawn(|| {
            ledger.charge(30).unwrap();
            ledger.checkpoint().unwrap();
        });
        ledger.flush();
        racer.join();
        assert_room(&query, LIMIT - 70);
    });
}

#[test]
fn against_a_free() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        let racer = owner.spawn(move || ledger.credit(tag, 30));
        assert!(fits(&query, LIMIT - 40));
        racer.join();
        assert_room(&query, 30);
    });
}

#[test]
fn against_a_foreign_free() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        owner.run(|| {
            drop(ledger.swap_scope(ledger.root().into()));
            ledger.charge(500).unwrap();
        });
        let racer = owner.spawn(move || ledger.credit(tag, 30));
        assert!(fits(&query, LIMIT - 40));
        racer.join();
        assert_room(&query, 30);
        assert_eq!(ledger.root().used_exact(), LIMIT + 500);
    });
}

#[test]
fn against_a_scope_switch() {
    model::<Small>(|ledger| {
        let (query, owner, _) = owner_with_40_bytes(ledger);
        let racer = owner.spawn(|| {
            ledger.charge(30).unwrap();
            drop(ledger.swap_scope(ledger.root().into()));
        });
        ledger.flush();
        racer.join();
        assert_eq!((query.used(), query.peak()), (70, 70));
        assert_room(&query, LIMIT - 70);
    });
}

/// The owner leaves the scope, and gives the query its lane with a free of 1 byte.
fn open_lane(ledger: &'static Ledger<Loom, Small>, owner: &Thread, tag: Tag) {
    owner.run(|| {
        drop(ledger.swap_scope(ledger.root().into()));
        ledger.charge(500).unwrap();
        ledger.credit(tag, 1);
    });
}

#[test]
fn against_a_free_in_the_lane() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        open_lane(ledger, &owner, tag);
        let racer = owner.spawn(move || ledger.credit(tag, 10));
        assert!(fits(&query, LIMIT - 39));
        racer.join();
        assert_room(&query, 10);
        assert_eq!(ledger.root().used_exact(), LIMIT + 500);
    });
}

#[test]
fn against_a_free_in_the_lane_of_a_shared_ancestor() {
    model::<Small>(|ledger| {
        let (tenant, owner, _) = owner_with_40_bytes(ledger);
        let query = tenant.child("query").build().unwrap();
        let tag = Thread::on(1).run(|| query.scope(|| ledger.charge(200))).unwrap();
        owner.run(|| ledger.credit(tag, 1));
        let racer = owner.spawn(move || ledger.credit(tag, 60));
        assert!(fits(&tenant, LIMIT - 239));
        racer.join();
        assert_room(&tenant, 60);
    });
}

#[test]
fn against_a_free_that_passes_the_edge() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        std::mem::forget(query.charge(1000));
        let racer = owner.spawn(move || ledger.credit(tag, 1000));
        assert!(fits(&query, LIMIT - 1040));
        racer.join();
        assert_room(&query, 1000);
    });
}

#[test]
fn a_batch_that_was_locked_is_recalled_before_a_refusal() {
    model::<Small>(|ledger| {
        let (query, owner, _) = owner_with_40_bytes(ledger);
        let racer = owner.spawn(|| ledger.checkpoint());
        assert!(fits(&query, LIMIT - 40));
        assert!(racer.join().0.is_ok());
        assert_room(&query, 0);
    });
}

#[test]
fn a_request_does_not_see_a_charge_without_the_free_before_it() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        let heir = Thread::on(1);
        heir.run(|| drop(query.charge(1)));
        let theirs = query.clone();
        let racer = owner.spawn(move || {
            ledger.credit(tag, 30);
            heir.run(|| std::mem::forget(theirs.charge(30)));
        });
        assert!(fits(&query, LIMIT - 40));
        racer.join();
    });
}

#[test]
fn a_checkpoint_does_not_see_a_charge_without_the_free_before_it() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        let [heir, checker] = [1, 1].map(Thread::on);
        checker.run(|| drop(ledger.swap_scope(query.clone().into())));
        heir.run(|| drop(ledger.charge(1)));
        std::mem::forget(query.charge(LIMIT - 40));
        let racer = owner.spawn(move || {
            ledger.credit(tag, 30);
            heir.run(|| std::mem::forget(query.charge(30)));
        });
        checker.run(|| ledger.checkpoint()).unwrap();
        racer.join();
    });
}

#[test]
fn two_recalls_against_frees_in_the_lane_and_the_count() {
    model::<Small>(|ledger| {
        let (root, (_query, owner, tag)) = (ledger.root(), owner_with_40_bytes(ledger));
        root.set_limit(Some(LIMIT));
        let own = owner.run(|| {
            drop(ledger.swap_scope(root.clone().into()));
            let own = ledger.charge(20).unwrap();
            ledger.credit(tag, 1);
            own
        });
        let racer = owner.spawn(move || {
            ledger.credit(tag, 10);
            ledger.credit(own, 5);
        });
        (0..2).for_each(|_| assert!(!fits(&root, LIMIT - 43)));
        racer.join();
        assert_room(&root, LIMIT - 44);
    });
}
