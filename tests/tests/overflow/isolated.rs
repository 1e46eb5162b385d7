//! Calls on the pool's threads.

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, RecvError};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use heapledger::{Error, KIB, MIB, Owned, Tracker, isolate, overflow};

use crate::{QUOTA, block_on, eventually, filled, in_child, plain, query, turn};

/// Isolates a call that must fail, and waits until its result has been dropped.
fn run_away<R: Send + 'static>(query: &Tracker, f: impl FnOnce() -> R + Send + 'static) {
    let (finishing, finished) = mpsc::channel::<()>();
    assert!(matches!(isolate(query, || (f(), finishing)).join(), Err(Error::Refused { .. })));
    assert_eq!(finished.recv(), Err(RecvError));
}

#[test]
fn a_call_runs_in_the_scope_and_its_result_is_all_that_is_charged() {
    let _turn = turn();
    let query = plain(2 * MIB);
    assert_eq!(isolate(&query, heapledger::current).join(), Ok(query.clone()));
    let rows = block_on(isolate(&query, || filled(MIB))).unwrap();
    assert_eq!((rows.len(), query.used_exact()), (MIB, MIB));
}

#[test]
fn the_caller_has_its_error_while_the_call_is_still_running() {
    let _turn = turn();
    for awaits in [false, true] {
        let query = query(MIB);
        let (release, released) = mpsc::sync_channel::<()>(0);
        let call = isolate(&query, move || {
            // Long enough, most times, for the caller to be asleep.
            std::thread::sleep(Duration::from_millis(20));
            (filled(4 * MIB), heapledger::root().scope(|| released.recv()))
        });
        let error = if awaits { block_on(call) } else { call.join() }.unwrap_err();
        assert_eq!(
            error.to_string(),
            "root/query refused 4 MiB: it holds 0 B and its limit is 1 MiB"
        );
        eventually(|| query.on_disk() == 4 * MIB);
        drop(release);
        eventually(|| query.on_disk() == 0 && overflow::file_size() == 0);
    }
}

#[test]
fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic::resume_unwind(Box::new(()));
        }
    }
    let _turn = turn();
    let query = query(MIB);
    for awaits in [false, true] {
        let call = isolate(&query, || panic::resume_unwind(Box::new(17)));
        let wait = AssertUnwindSafe(|| if awaits { block_on(call) } else { call.join() });
        assert_eq!(
            panic::catch_unwind(wait).map(|_: Result<(), _>| ()).unwrap_err().downcast_ref(),
            Some(&17)
        );
    }
    run_away(&query, || (filled(2 * MIB), PanicsOnDrop));
    assert_eq!(isolate(&plain(MIB), || 1).join(), Ok(1));
}

#[test]
fn a_deadline_or_a_cancellation_frees_the_caller_of_a_call_that_is_stuck() {
    let _turn = turn();
    let query = plain(MIB);
    let mut releases = Vec::new();
    let mut stuck = || {
        let (release, released) = mpsc::channel::<()>();
        releases.push(release);
        isolate(&query, move || released.recv())
    };
    let (soon, never) = (Duration::from_millis(5), Duration::from_secs(100_000));
    let patient = stuck().timeout(never);
    assert_eq!(stuck().timeout(soon).join(), Err(Error::DeadlinePassed));
    assert_eq!(block_on(stuck().timeout(never).timeout(soon)), Err(Error::DeadlinePassed));
    assert_eq!(isolate(&query, || 1).timeout(Duration::MAX).join(), Ok(1));
    std::thread::scope(|threads| {
        threads.spawn(|| query.cancel());
        assert!(matches!(patient.join(), Err(Error::Cancelled { .. })));
    });
    assert!(matches!(
        isolate(&query, || unreachable!()).join(),
        Err::<(), _>(Error::Cancelled { .. })
    ));
}

#[test]
fn a_runaway_never_keeps_a_mutex_that_it_takes_for_each_item() {
    let _turn = turn();
    let log = Arc::new(Mutex::new(Vec::new()));
    for _ in 0..100 {
        let (query, its_log) = (query(64 * KIB), log.clone());
        run_away(&query, move || (0..1000).for_each(|_| its_log.lock().unwrap().push(filled(200))));
        assert_eq!(std::mem::take(&mut *log.try_lock().unwrap()).len(), 1000);
    }
    assert_eq!(overflow::file_size(), 0);
}

#[test]
fn a_tracker_serves_its_next_call_once_a_runaway_has_ended() {
    let _turn = turn();
    let query = query(MIB);
    run_away(&query, || filled(2 * MIB));
    eventually(|| isolate(&query, || 1).join() == Ok(1));
}

#[test]
fn a_call_that_wants_more_than_the_quota_or_has_no_disk_still_ends() {
    let _turn = turn();
    for query in (0..20).flat_map(|_| [query(MIB), plain(MIB)]) {
        run_away(&query, || std::hint::black_box(Vec::<u8>::with_capacity(2 * QUOTA)));
        assert_eq!((query.peak(), query.on_disk()), (2 * QUOTA, 0));
    }
}

#[test]
fn a_full_shared_cache_neither_fails_a_call_nor_stays_locked() {
    let _turn = turn();
    let cache = Arc::new(Owned::new(&plain(2 * MIB), || Mutex::new(Vec::new())));
    for _ in 0..4 {
        let cache = cache.clone();
        let insert = move || cache.with(|pages| pages.lock().unwrap().push(filled(MIB)));
        assert_eq!(isolate(&query(8 * MIB), insert).join(), Ok(()));
    }
    assert_eq!(cache.unscoped().try_lock().unwrap().len(), 4);
}

#[test]
fn a_call_is_stopped_by_the_limit_of_a_child_that_it_makes() {
    let _turn = turn();
    let child = || heapledger::current().child("parse").limit(MIB).build().unwrap();
    run_away(&query(8 * MIB), move || child().scope(|| filled(2 * MIB)));
}

#[test]
fn calls_run_side_by_side_and_can_nest() {
    let _turn = turn();
    let (query, meeting) = (plain(MIB), Arc::new(Barrier::new(40)));
    let start = |index| {
        let meeting = meeting.clone();
        isolate(&query, move || {
            meeting.wait();
            isolate(&heapledger::current(), move || index).join()
        })
    };
    let calls: Vec<_> = (0..40).map(start).collect();
    assert!(calls.into_iter().map(|call| call.join().unwrap().unwrap()).eq(0..40));
}

#[test]
fn a_child_of_fork_has_a_pool_of_its_own() {
    let _turn = turn();
    let query = plain(MIB);
    assert_eq!(isolate(&query, || 1).join(), Ok(1));
    assert_eq!(in_child(|| assert_eq!(isolate(&query, || 2).join(), Ok(2))), 0);
}
