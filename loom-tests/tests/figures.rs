//! Readings and the per-CPU budget, against what threads do meanwhile (promise 5).

use heapledger_loom_tests::{Small, Thread, model};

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
