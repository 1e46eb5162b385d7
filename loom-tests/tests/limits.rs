//! Refusable charges against each other and against the settings (promise 3).

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use heapledger_core::{Error, Fixed};
use heapledger_loom_tests::{ModelTracker, Small, Thread, model};
use loom::sync::atomic::AtomicBool;

/// A thread that has a lease on `tracker`, with an allowance that it is not using.
fn with_allowance(tracker: &ModelTracker, cpu: usize) -> Thread {
    let thread = Thread::on(cpu);
    thread.run(|| drop(tracker.charge(1)));
    thread
}

/// Charges each tracker from its thread at once. Returns whether each charge was granted.
fn race(rivals: [(Thread, &ModelTracker, usize); 2]) -> [bool; 2] {
    let racers = rivals.map(|(thread, tracker, bytes)| {
        let tracker = tracker.clone();
        thread.spawn(move || tracker.try_charge(bytes).map(std::mem::forget).is_ok())
    });
    racers.map(|racer| racer.join().0)
}

#[test]
fn of_two_charges_the_one_that_fits_is_granted() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1600));
        let [first, second] = race([(Thread::on(0), &root, 900), (Thread::on(1), &root, 900)]);
        assert!(first != second);
        assert_eq!((root.used_exact(), root.peak(), root.refusals()), (900, 900, 1));
    });
}

#[test]
fn of_two_charges_without_batches_the_one_that_fits_is_granted() {
    model::<Fixed<2>>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(100));
        let racers = [0, 1].map(|cpu| Thread::on(cpu).spawn(|| ledger.try_charge(60).is_ok()));
        let [first, second] = racers.map(|racer| racer.join().0);
        assert!(first != second);
        assert_eq!((root.used(), root.peak()), (60, 60));
    });
}

#[test]
fn two_charges_that_fit_together_are_both_granted() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1600));
        let [one, other] = [0, 1].map(|cpu| with_allowance(&root, cpu));
        assert_eq!(race([(one, &root, 1550), (other, &root, 50)]), [true, true]);
        assert_eq!(root.used_exact(), 1600);
    });
}

#[test]
fn a_doomed_rival_takes_no_room() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1000));
        let child = root.child("child").limit(1600).build().unwrap();
        assert_eq!(
            race([(Thread::on(0), &child, 1500), (Thread::on(1), &child, 900)]),
            [false, true]
        );
        assert_eq!((child.peak(), root.peak()), (900, 900));
    });
}

#[test]
fn a_parent_refuses_one_of_two_children() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1000));
        let [left, right] = ["left", "right"].map(|name| root.child(name).build().unwrap());
        let granted = race([(Thread::on(0), &left, 600), (Thread::on(1), &right, 600)]);
        assert!(granted[0] != granted[1]);
        assert_eq!(
            [left.peak(), right.peak()],
            granted.map(|granted| if granted { 600 } else { 0 })
        );
        assert_eq!(root.used_exact(), 600);
    });
}

#[test]
fn a_lowered_limit_binds_an_allowance_from_before() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(16_000));
        let racer = with_allowance(&root, 0).spawn(|| ledger.try_charge(60).is_ok());
        root.set_limit(Some(50));
        let before = root.used_exact();
        let (granted, thread) = racer.join();
        // A charge that was granted under the old limit may still be on its way to the figures.
        assert!(before == 0 || granted);
        assert_eq!(root.used_exact(), if granted { 60 } else { 0 });
        assert_eq!(thread.run(|| ledger.try_charge(1)).is_ok(), !granted);
    });
}

#[test]
fn an_idle_allowance_is_not_spent_after_a_forced_charge_took_its_room() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1600));
        let idle = with_allowance(&root, 0).spawn(|| ledger.try_charge(50).is_ok());
        let forcing = Thread::on(1).spawn(|| ledger.charge(1590).unwrap());
        let ((granted, idle), _) = (idle.join(), forcing.join());
        assert_eq!(root.used_exact(), if granted { 1640 } else { 1590 });
        assert!(matches!(idle.run(|| ledger.try_charge(11)), Err(Error::Refused { .. })));
    });
}

#[test]
fn a_forced_charge_that_overdraws_an_ancestor_stops_an_allowance_beneath_it() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1600));
        let [left, right] = ["left", "right"].map(|name| root.child(name).build().unwrap());
        let (idle, forcing) = (with_allowance(&left, 0), with_allowance(&right, 1));
        let is_forced = Arc::new(AtomicBool::new(false));
        let signal = is_forced.clone();
        let forcing = forcing.spawn(move || {
            std::mem::forget(right.charge(1601).unwrap());
            signal.store(true, Release);
        });
        let is_late = is_forced.load(Acquire);
        let granted = idle.run(|| left.try_charge(10).map(std::mem::forget).is_ok());
        forcing.join();
        assert!(!(is_late && granted) && idle.run(|| left.try_charge(1)).is_err());
        assert_eq!(root.used_exact(), if granted { 1611 } else { 1601 });
    });
}
