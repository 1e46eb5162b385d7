//! Readings and the per-CPU budget, against what threads do meanwhile (promise 5).

use heapledger_core::{Fixed, Ledger, Tag};
use heapledger_loom_tests::{Loom, Small, Thread, long_model, model};

#[test]
fn a_lease_that_migrates_and_a_rival_stay_within_their_cpus_budgets() {
    model::<Small>(|ledger| {
        ledger.set_budget(40_000, 0);
        let migrant = Thread::on(0);
        migrant.run(|| ledger.charge(100)).unwrap();
        migrant.migrate(1);
        let charge_twice = || (0..2).for_each(|_| _ = ledger.charge(30_000).unwrap());
        let racer = migrant.spawn(charge_twice);
        Thread::on(1).run(charge_twice);
        racer.join();
        assert!(ledger.root().deferred() <= 40_000);
        assert_eq!(ledger.root().used_exact(), 120_100);
    });
}

#[test]
fn an_exact_reading_against_a_context_ending_counts_its_bytes_once() {
    model::<Small>(|ledger| {
        let ending = Thread::on(0);
        ending.run(|| ledger.charge(1).and_then(|_| ledger.charge(39))).unwrap();
        let racer = ending.spawn(|| ledger.end_context());
        assert_eq!(ledger.root().used_exact(), 40);
        racer.join();
        assert_eq!(ledger.root().used(), 40);
    });
}

#[test]
fn an_exact_reading_against_a_scope_exit_counts_its_bytes_once() {
    model::<Small>(|ledger| {
        let (query, leaving) = (ledger.root().child("query").build().unwrap(), Thread::on(0));
        leaving.run(|| {
            drop(ledger.swap_scope(query.clone().into()));
            ledger.charge(40).unwrap();
        });
        let racer = leaving.spawn(|| drop(ledger.swap_scope(ledger.root().into())));
        assert_eq!(query.used_exact(), 40);
        racer.join();
        assert_eq!((query.used(), query.peak()), (40, 40));
    });
}

#[test]
fn a_reader_does_not_add_two_visits_to_a_scope_into_its_peak() {
    long_model::<Small>(|ledger| {
        let query = ledger.root().child("query").build().unwrap();
        let visit =
            |query: &heapledger_loom_tests::ModelTracker| query.scope(|| drop(query.charge(40)));
        let threads = [0, 1].map(Thread::on);
        threads.iter().for_each(|thread| thread.run(|| visit(&query)));
        let visitor = query.clone();
        let racer = Thread::on(0)
            .spawn(move || threads.map(|thread| (thread.run(|| visit(&visitor)), thread)));
        assert_eq!(query.peak(), 40);
        racer.join();
        assert_eq!(query.peak(), 40);
    });
}

#[test]
fn a_move_without_leases_does_not_show_in_a_common_ancestor() {
    model::<Fixed<3>>(|ledger| {
        let [from, to] = ["from", "to"].map(|name| ledger.root().child(name).build().unwrap());
        let mut charge = from.charge(1000).unwrap();
        ledger.root().set_limit(Some(500));
        let racer = Thread::on(0).spawn(move || charge.move_to(&to).map(|()| charge));
        assert_eq!(ledger.root().used(), 1000);
        assert!(ledger.checkpoint().is_err());
        assert!(racer.join().0.is_ok());
    });
}

#[test]
fn two_huge_forced_charges_do_not_wrap_the_counters() {
    model::<Small>(|ledger| {
        let huge = isize::MAX as usize / 4 * 3;
        let racers = [0, 1].map(|cpu| Thread::on(cpu).spawn(move || ledger.charge(huge).is_ok()));
        let granted = racers.map(|racer| usize::from(racer.join().0)).iter().sum::<usize>();
        assert!(granted <= 1 && ledger.root().used_exact() == granted * huge);
    });
}

/// A thread in one tracker's scope, which defers its frees of another's 100 bytes.
fn with_foreign_lease(ledger: &'static Ledger<Loom, Small>) -> (Thread, Tag) {
    let [running, old] = ["running", "old"].map(|name| ledger.root().child(name).build().unwrap());
    let thread = Thread::on(0);
    let tag = thread.run(|| {
        let tag = old.scope(|| ledger.charge(101)).unwrap();
        drop(ledger.swap_scope(running.into()));
        ledger.credit(tag, 1);
        tag
    });
    (thread, tag)
}

#[test]
fn a_recall_does_not_see_a_charge_without_the_foreign_free_before_it() {
    model::<Small>(|ledger| {
        let (thread, tag) = with_foreign_lease(ledger);
        let racer = thread.spawn(move || {
            ledger.credit(tag, 50);
            ledger.charge(40).unwrap();
        });
        ledger.flush();
        racer.join();
        assert_eq!((ledger.root().used_exact(), ledger.root().peak()), (90, 101));
    });
}

/// Promise 6 lets the root's peak miss the charge, since a foreign free follows that charge.
#[test]
fn a_reading_against_a_foreign_free_never_makes_a_peak_high() {
    model::<Small>(|ledger| {
        let (thread, tag) = with_foreign_lease(ledger);
        thread.run(|| ledger.charge(7).map(|_| ledger.credit(tag, 20))).unwrap();
        let racer = thread.spawn(move || {
            ledger.charge(40).unwrap();
            ledger.credit(tag, 50);
        });
        assert!((101..=127).contains(&ledger.root().peak()));
        racer.join();
        assert_eq!(ledger.root().used_exact(), 77);
        assert!((101..=127).contains(&ledger.root().peak()));
    });
}
