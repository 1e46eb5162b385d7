//! A recall against each thing that a lease's thread does (promises 1 and 3).

use heapledger_core::{Ledger, Tag};
use heapledger_loom_tests::{Loom, ModelTracker, Small, Thread, long_model, model};

const LIMIT: usize = 1600;

/// A tracker with a limit, and a thread in its scope whose lease holds 40 bytes for it.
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

/// The owner leaves the scope, and frees 1 byte, so that its next frees of the query's are deferred.
fn start_foreign_frees(ledger: &'static Ledger<Loom, Small>, owner: &Thread, tag: Tag) {
    owner.run(|| {
        drop(ledger.swap_scope(ledger.root().into()));
        ledger.charge(500).unwrap();
        ledger.credit(tag, 1);
    });
}

#[test]
fn against_a_deferred_foreign_free() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        start_foreign_frees(ledger, &owner, tag);
        let racer = owner.spawn(move || ledger.credit(tag, 10));
        assert!(fits(&query, LIMIT - 39));
        racer.join();
        assert_room(&query, 10);
        assert_eq!(ledger.root().used_exact(), LIMIT + 500);
    });
}

#[test]
fn against_a_deferred_free_beneath_the_tracker() {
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
fn against_a_free_that_renews_the_lease() {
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
fn a_table_that_was_locked_is_recalled_before_a_refusal() {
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

/// A recall visits the newest lease first, so here it reads the free's lease before the charge's.
#[test]
fn a_second_walk_finds_the_free_that_came_before_a_charge() {
    model::<Small>(|ledger| {
        let (query, heir, tag) = owner_with_40_bytes(ledger);
        let freeing = Thread::on(1);
        freeing.run(|| ledger.credit(tag, 1));
        let racer = freeing.spawn(move || {
            ledger.credit(tag, 30);
            heir.run(|| ledger.charge(30)).unwrap();
        });
        assert!(fits(&query, LIMIT - 39));
        racer.join();
    });
}

#[test]
fn a_checkpoint_does_not_see_a_charge_without_the_free_before_it() {
    model::<Small>(|ledger| {
        let (query, owner, tag) = owner_with_40_bytes(ledger);
        let [heir, checker] = [1, 1].map(Thread::on);
        checker.run(|| drop(ledger.swap_scope(query.clone().into())));
        heir.run(|| drop(query.charge(1)));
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
fn two_recalls_against_frees_in_two_leases() {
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

/// Together the two pass the limit, so whichever comes second must be told.
#[test]
fn a_late_charge_fails_its_checkpoint_and_ends_the_validation_of_others() {
    model::<Small>(|ledger| {
        let (query, owner, _) = owner_with_40_bytes(ledger);
        let rival = Thread::on(1);
        rival.run(|| drop(ledger.root().charge(1)));
        let racer = owner.spawn(|| ledger.charge(30).and_then(|_| ledger.checkpoint()));
        let is_granted = rival.run(|| fits(&query, LIMIT - 60));
        assert_eq!(racer.join().0.is_err(), is_granted);
        assert_eq!(rival.run(|| query.checkpoint()).is_err(), is_granted);
    });
}

/// The task may go on with another CPU, so the switch cannot leave the recall to that task.
#[test]
fn a_late_charge_ends_the_validation_of_others_at_a_switch_within_its_scope_or_at_its_contexts_end()
{
    for ends in [false, true] {
        long_model::<Small>(move |ledger| {
            let (query, owner, _) = owner_with_40_bytes(ledger);
            let (rival, next) = (Thread::on(1), query.clone());
            let racer = owner.spawn(|| ledger.charge(30).unwrap());
            let is_granted = rival.run(|| fits(&query, LIMIT - 60));
            let (_, owner) = racer.join();
            _ = rival.run(|| query.checkpoint());
            owner.run(|| match ends {
                false => drop(ledger.swap_scope(next.into())),
                true => ledger.end_context(),
            });
            assert_eq!(rival.run(|| query.checkpoint()).is_err(), is_granted);
        });
    }
}

#[test]
fn against_the_end_of_the_next_holder_and_the_reuse_of_its_table() {
    model::<Small>(|ledger| {
        let (query, _idle, _) = owner_with_40_bytes(ledger);
        let [ending, _newest] = [0, 1].map(Thread::on).map(|thread| {
            thread.run(|| (0..2).for_each(|_| std::mem::forget(query.charge(5))));
            thread
        });
        let racer = ending.spawn(|| {
            ledger.end_context();
            Thread::on(0).run(|| ledger.charge(1)).unwrap();
        });
        assert_eq!(query.used_exact(), 60);
        racer.join();
    });
}

#[test]
fn against_a_new_holder_which_gets_no_room_from_under_a_lowered_limit() {
    model::<Small>(|ledger| {
        let (query, _idle, _) = owner_with_40_bytes(ledger);
        let theirs = query.clone();
        let racer = Thread::on(1).spawn(move || theirs.checkpoint().unwrap());
        query.set_limit(Some(50));
        let ((), newcomer) = racer.join();
        assert!(newcomer.run(|| !fits(&query, 11) && fits(&query, 10)));
    });
}

#[test]
fn against_an_interrupt_between_any_two_of_its_steps() {
    for step in 0..8 {
        model::<Small>(move |ledger| {
            let (query, _idle, _) = owner_with_40_bytes(ledger);
            let (thread, handlers) = (Thread::on(1), query.clone());
            thread.run(|| drop(query.charge(1)));
            thread.interrupt_after(step, move || assert_room(&handlers, LIMIT - 40));
            (0..2).for_each(|_| assert!([40, LIMIT].contains(&thread.run(|| query.used_exact()))));
            assert_eq!((query.used(), query.peak(), query.totals().overruns), (LIMIT, LIMIT, 0));
        });
    }
}
