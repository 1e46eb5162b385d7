//! How the pool's threads are shared when there are too few.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, RwLock};
use std::time::Duration;

use heapledger::{Error, Tracker, isolate};

use crate::{eventually, turn};

/// It only turns a hang into a failure.
const LONG: Duration = Duration::from_secs(60);

fn child(parent: &Tracker) -> Tracker {
    parent.child("child").build().unwrap()
}

/// Runs `f` while 1,100 calls are stuck, of which `running` have a thread. Then they must all end.
fn with_flood(tracker: impl Fn() -> Tracker, running: usize, f: impl FnOnce()) {
    let (gate, started) = (Arc::new(RwLock::new(())), Arc::new(AtomicUsize::new(0)));
    let closed = gate.write().unwrap();
    let stuck = |_| {
        let (gate, started) = (gate.clone(), started.clone());
        isolate(&tracker(), move || {
            started.fetch_add(1, Relaxed);
            drop(gate.read());
        })
    };
    let calls: Vec<_> = (0..1100).map(stuck).collect();
    eventually(|| started.load(Relaxed) == running);
    f();
    assert_eq!(started.load(Relaxed), running);
    drop(closed);
    calls.into_iter().for_each(|call| call.timeout(LONG).join().unwrap());
}

#[test]
fn a_tenant_that_floods_the_pool_waits_and_another_is_served() {
    let _turn = turn();
    let [tenant, other] = [(); 2].map(|()| child(&heapledger::root()));
    let check = || {
        let late = isolate(&tenant, || 1).timeout(Duration::from_millis(5));
        assert_eq!(late.join(), Err(Error::DeadlinePassed));
        assert_eq!(isolate(&other, || 1).timeout(LONG).join(), Ok(1));
    };
    with_flood(|| tenant.clone(), 512, check);
}

#[test]
fn a_new_tracker_for_each_call_starves_no_other_tenant_at_any_depth() {
    let _turn = turn();
    for (parent, running) in [(heapledger::root(), 768), (child(&heapledger::root()), 640)] {
        let [tenant, other] = [(); 2].map(|()| child(&parent));
        let check = || assert_eq!(isolate(&child(&other), || 1).timeout(LONG).join(), Ok(1));
        with_flood(|| child(&tenant), running, check);
    }
}

#[test]
fn calls_that_fill_the_pool_can_each_wait_for_another() {
    let _turn = turn();
    let (tenant, meeting) = (child(&heapledger::root()), Arc::new(Barrier::new(512)));
    let start = |_| {
        let meeting = meeting.clone();
        isolate(&tenant, move || {
            meeting.wait();
            isolate(&heapledger::current(), || 1).timeout(LONG).join()
        })
    };
    let calls: Vec<_> = (0..512).map(start).collect();
    assert!(calls.into_iter().all(|call| call.join() == Ok(Ok(1))));
}
