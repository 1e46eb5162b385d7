//! Readings and the per-CPU budget, against what threads do meanwhile (promise 5).

use heapledger_core::{Fixed, Ledger, Tag};
use heapledger_loom_tests::{Loom, Small, Thread, model};

#[test]
fn publishing_against_a_migration_keeps_each_cpu_within_its_budget() {
    model::<Small>(|ledger| {
        ledger.set_budget(100, 8);
        let migrant = Thread::on(0);
        migrant.run(|| ledger.charge(50)).unwrap();
        migrant.migrate(1);
        let racers =
            [migrant.spawn(|| ledger.charge(20)), Thread::on(1).spawn(|| ledger.charge(60))];
        racers.into_iter().for_each(|racer| drop(racer.join()));
        let (root, audit) = (ledger.root(), ledger.audit());
        let (deferred, _) = audit.deferred_on(1);
        assert!(deferred <= 100 && audit.deferred_on(0) == (0, 0));
        assert_eq!((root.used() + deferred as usize, root.used_exact()), (130, 130));
    });
}

#[test]
fn the_sum_of_batches_against_a_context_ending_counts_its_bytes_once() {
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
fn the_sum_of_batches_against_a_scope_exit_counts_its_bytes_once() {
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
    model::<Small>(|ledger| {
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
fn a_move_without_batches_does_not_show_in_a_common_ancestor() {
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

/// A thread in one tracker's scope, with its lane open for another that holds 100 bytes.
fn with_open_lane(ledger: &'static Ledger<Loom, Small>) -> (Thread, Tag) {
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
        let (thread, tag) = with_open_lane(ledger);
        let racer = thread.spawn(move || {
            ledger.credit(tag, 50);
            ledger.charge(40).unwrap();
        });
        ledger.flush();
        racer.join();
        assert_eq!((ledger.root().used_exact(), ledger.root().peak()), (90, 101));
    });
}

#[test]
fn a_reader_does_not_lose_the_peak_before_a_foreign_free() {
    model::<Small>(|ledger| {
        let (thread, tag) = with_open_lane(ledger);
        thread.run(|| ledger.charge(40)).unwrap();
        let racer = thread.spawn(move || ledger.credit(tag, 50));
        assert_eq!(ledger.root().peak(), 140);
        racer.join();
        assert_eq!((ledger.root().used_exact(), ledger.root().peak()), (90, 140));
    });
}

#[test]
fn a_peak_that_slips_past_a_recall_before_a_foreign_free_is_kept() {
    model::<Small>(|ledger| {
        let (thread, tag) = with_open_lane(ledger);
        thread.run(|| ledger.charge(7).map(|_| ledger.credit(tag, 20))).unwrap();
        let racer = thread.spawn(move || {
            ledger.charge(40).unwrap();
            ledger.credit(tag, 50);
        });
        ledger.flush();
        racer.join();
        assert_eq!((ledger.root().used_exact(), ledger.root().peak()), (77, 127));
    });
}
