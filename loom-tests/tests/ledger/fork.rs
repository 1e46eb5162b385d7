//! The gate that keeps other threads out of the ledger during a `fork` (promise 7).
//!
//! Loom cannot fork. So the models check what a child would copy: no update is half made.

use std::sync::Arc;

use heapledger_core::Ledger;
use heapledger_loom_tests::{Loom, ModelTracker, Thread, Wide, long_model};
use loom::cell::Cell;

/// A tracker whose every charge takes its lock and the root's.
fn query(ledger: &'static Ledger<Loom, Wide>) -> ModelTracker<Wide> {
    ledger.root().set_cap(Some(0));
    ledger.root().child("query").limit(100).build().unwrap()
}

#[test]
fn no_charge_is_half_made_or_begun_while_the_gate_is_closed() {
    for has_table in [false, true] {
        long_model::<Wide>(move |ledger| {
            let (query, thread) = (query(ledger), Thread::on(0));
            thread.run(|| if has_table { ledger.flush() } else { ledger.end_context() });
            let theirs = query.clone();
            let racer = thread.spawn(move || theirs.try_charge(40).unwrap());
            let fork = ledger.prepare_fork();
            let used = [query.used(), ledger.root().used(), query.used()];
            assert!(used == [0; 3] || used == [40; 3], "{used:?}");
            drop(fork);
            let _charge = racer.join();
            assert_eq!(query.used(), 40);
        });
    }
}

/// Loom reports a race unless each use of the cell comes wholly before the next.
struct Counted(Cell<usize>);

// SAFETY: loom checks each access.
unsafe impl Sync for Counted {}

#[test]
fn a_recall_comes_wholly_before_a_fork_or_wholly_after() {
    long_model::<Wide>(|ledger| {
        let (counted, thread) = (Arc::new(Counted(Cell::new(0))), Thread::on(0));
        thread.run(|| ledger.end_context());
        let theirs = counted.clone();
        // A recall passes the gate in its first step.
        thread.interrupt_after(1, move || theirs.0.set(theirs.0.get() + 1));
        let racer = thread.spawn(|| ledger.flush());
        let fork = ledger.prepare_fork();
        counted.0.set(counted.0.get() + 1);
        drop(fork);
        racer.join();
        assert_eq!(counted.0.get(), 2);
    });
}

/// If the recall asked for a second pass while a fork waits for its first, neither would end.
#[test]
fn a_recall_against_two_forks_ends() {
    long_model::<Wide>(|ledger| {
        let (query, thread) = (query(ledger), Thread::on(0));
        thread.run(|| ledger.flush());
        let theirs = query.clone();
        let racer = thread.spawn(move || theirs.charge(101).unwrap());
        (0..2).for_each(|_| drop(ledger.prepare_fork()));
        let _charge = racer.join();
        assert_eq!((query.used(), query.totals().overruns), (101, 1));
    });
}

#[test]
fn of_two_forking_threads_each_has_the_ledger_to_itself() {
    long_model::<Wide>(|ledger| {
        ledger.root().set_cap(Some(0));
        let fork = move || {
            let _fork = ledger.prepare_fork();
            let before = ledger.root().used();
            ledger.charge(40).unwrap();
            assert_eq!(ledger.root().used(), before + 40);
        };
        let [one, other] = [0, 1].map(Thread::on);
        [&one, &other].iter().for_each(|thread| thread.run(|| ledger.flush()));
        let racer = one.spawn(fork);
        other.run(fork);
        racer.join();
        assert_eq!(ledger.root().used(), 80);
    });
}
