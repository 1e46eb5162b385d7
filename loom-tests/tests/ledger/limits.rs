//! Refusable charges against each other and against the settings (promise 3).

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use heapledger_core::{Error, Fixed, Plain, Tracked};
use heapledger_loom_tests::{ModelTracker, Small, Thread, model};
use loom::sync::atomic::AtomicBool;

/// A thread that has a lease on `tracker`, with a window that it is not using.
fn with_window(tracker: &ModelTracker, cpu: usize) -> Thread {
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
fn of_two_charges_without_leases_the_one_that_fits_is_granted() {
    model::<Fixed<3>>(|ledger| {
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
        let [one, other] = [0, 1].map(|cpu| with_window(&root, cpu));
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
fn a_lowered_limit_binds_a_window_from_before() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(16_000));
        let racer = with_window(&root, 0).spawn(|| ledger.try_charge(60).is_ok());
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
fn an_idle_window_is_not_spent_after_a_forced_charge_took_its_room() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1600));
        let idle = with_window(&root, 0).spawn(|| ledger.try_charge(50).is_ok());
        let forcing = Thread::on(1).spawn(|| ledger.charge(1590).unwrap());
        let ((granted, idle), _) = (idle.join(), forcing.join());
        assert_eq!(root.used_exact(), if granted { 1640 } else { 1590 });
        assert!(matches!(idle.run(|| ledger.try_charge(11)), Err(Error::Refused { .. })));
    });
}

#[test]
fn a_forced_charge_that_overdraws_an_ancestor_stops_a_window_beneath_it() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1600));
        let [left, right] = ["left", "right"].map(|name| root.child(name).build().unwrap());
        let (idle, forcing) = (with_window(&left, 0), with_window(&right, 1));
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

#[test]
fn two_forced_charges_that_pass_the_limit_together_are_one_overrun() {
    model::<Small>(|ledger| {
        let root = ledger.root();
        root.set_limit(Some(1600));
        let [one, other] = [0, 1].map(|cpu| with_window(&root, cpu));
        let racer = one.spawn(|| ledger.charge(900).unwrap());
        other.run(|| ledger.charge(900)).unwrap();
        racer.join();
        assert_eq!((root.used_exact(), root.totals().overruns), (1800, 1));
    });
}

/// A backend that has no memory.
struct Exhausted;

// SAFETY: it hands out no block.
unsafe impl GlobalAlloc for Exhausted {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[test]
fn a_reservation_that_is_aborted_leaves_no_trace() {
    model::<Small>(|ledger| {
        let query = ledger.root().child("query").limit(1600).build().unwrap();
        let theirs = query.clone();
        let racer = Thread::on(0).spawn(move || {
            let heap = Tracked::with(ledger, Plain(Exhausted));
            heap.strict_allocator(&theirs).try_allocate(Layout::new::<[u8; 1000]>()).unwrap_err()
        });
        let is_granted = query.try_charge(900).map(std::mem::forget).is_ok();
        let is_refused = matches!(racer.join().0, Error::Refused { .. });
        assert!(is_granted || !is_refused);
        let used = if is_granted { 900 } else { 0 };
        assert_eq!((query.used_exact(), query.peak()), (used, used));
        assert!(query.try_charge(1600 - used).is_ok());
    });
}

/// The idle thread's window leaves the first charge in doubt, so the handler can come in its recall.
#[test]
fn of_a_charge_and_one_that_interrupts_it_at_any_step_the_one_that_fits_is_granted() {
    let handler_was_first = (0..12).map(|step| {
        let was_first = Arc::new(std::sync::atomic::AtomicBool::new(false));
        let (seen, result) = (was_first.clone(), was_first.clone());
        model::<Small>(move |ledger| {
            let root = ledger.root();
            root.set_limit(Some(1600));
            let (_idle, thread) = (with_window(&root, 0), Thread::on(1));
            let fits = || ledger.try_charge(1590).is_ok();
            let granted = seen.clone();
            thread.interrupt_after(step, move || granted.store(fits(), Release));
            assert!(thread.run(fits) != seen.load(Acquire));
            assert_eq!((root.used_exact(), root.peak()), (1590, 1590));
        });
        result.load(Acquire)
    });
    // The charge masks interrupts for its terms, its first try, the gate, and each table.
    assert!(handler_was_first.filter(|it| *it).count() > 5);
}
