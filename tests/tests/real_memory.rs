//! Checkpoints against real memory, on made-up readings of a container of 256 MiB. These tests have a
//! program to themselves, so that no other test's memory comes and goes.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use heapledger::pressure::{self, Config, Event, Level, Monitor, Reading};
use heapledger::{Error, GIB, MIB, Tracker, root};

const SIZE: usize = 256 * MIB;

/// Runs `test` under a monitor. Its argument sets the untracked memory.
fn in_a_container(test: impl FnOnce(&AtomicUsize)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let untracked = Arc::new(AtomicUsize::new(0));
    let dial = untracked.clone();
    let source = move || {
        let resident = root().used_exact() + dial.load(SeqCst);
        Ok(Reading {
            resident,
            purgeable: 0,
            physical: SIZE,
            available: SIZE.saturating_sub(resident),
        })
    };
    let _monitor = Monitor::start_with(Config::DEFAULT, source).unwrap();
    root().reset_peak();
    test(&untracked);
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::yield_now();
    }
}

fn query() -> Tracker {
    root().child("query").query().build().unwrap()
}

/// Takes steps until a checkpoint fails.
fn run_away(step: usize) -> Error {
    let (query, mut held) = (query(), Vec::new());
    (0..GIB / step)
        .find_map(|_| query.checkpoint().map(|()| held.push(query.charge(step))).err())
        .unwrap()
}

/// Holds the worker up in a listener until the result is dropped.
fn stall_the_worker(untracked: &AtomicUsize) -> impl Sized + use<> {
    let ((stalled, is_stalled), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let resumed = Mutex::new(resumed);
    let listener =
        pressure::listen(move |_| _ = (stalled.send(()), resumed.lock().unwrap().recv()));
    untracked.store(SIZE / 100 * 85, SeqCst);
    is_stalled.recv().unwrap();
    untracked.store(0, SeqCst);
    (listener, resume)
}

#[test]
fn work_in_small_steps_can_use_four_fifths_of_the_container() {
    in_a_container(|_| {
        assert_eq!(run_away(MIB).limit_depth(), Some(0));
        assert!((SIZE / 5 * 4..SIZE).contains(&root().peak()), "{}", root().peak());
    });
}

#[test]
fn steps_of_a_quarter_of_the_container_stay_inside_it_although_the_worker_is_stuck() {
    in_a_container(|untracked| {
        let _stalled = stall_the_worker(untracked);
        thread::scope(|threads| (0..4).for_each(|_| _ = threads.spawn(|| run_away(16 * MIB))));
        assert!((SIZE / 2..SIZE).contains(&root().peak()), "{}", root().peak());
    });
}

#[test]
fn a_checkpoint_sees_untracked_memory_although_the_worker_is_stuck() {
    in_a_container(|untracked| {
        let (_stalled, query) = (stall_the_worker(untracked), query());
        wait_until(|| query.checkpoint().is_ok());
        untracked.store(SIZE - MIB, SeqCst);
        wait_until(|| matches!(query.checkpoint(), Err(Error::MemoryShort { .. })));
    });
}

#[test]
fn a_task_that_fills_the_container_in_its_tenants_own_scope_is_not_paused_for_ever() {
    in_a_container(|_| {
        let tenant = root().child("tenant").build().unwrap();
        drop(tenant.child("request").build());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let task = tenant.run(async {
            let mut held = Vec::new();
            for _ in 0..GIB / MIB {
                held.push(tenant.charge(MIB));
                tokio::task::yield_now().await;
            }
        });
        let ended =
            runtime.block_on(async { tokio::time::timeout(Duration::from_secs(60), task).await });
        assert!(matches!(ended, Ok(Err(Error::MemoryShort { .. }))), "{ended:?}");
        assert!(root().peak() < SIZE, "{}", root().peak());
    });
}

#[test]
fn work_that_a_checkpoint_cancels_is_reported() {
    in_a_container(|untracked| {
        let stalled = stall_the_worker(untracked);
        let (cancelled, heard) = mpsc::channel();
        let _log = pressure::listen(move |event| {
            if let Event::Cancelled { tracker, .. } = event {
                _ = cancelled.send(tracker.to_string());
            }
        });
        assert!(matches!(run_away(MIB), Error::Cancelled { .. }));
        drop(stalled);
        assert_eq!(heard.recv().unwrap(), "root/query");
    });
}

#[test]
fn threads_that_take_memory_once_and_block_are_not_stopped() {
    in_a_container(|_| {
        let all = Barrier::new(48);
        let work = || {
            let query = query();
            let held = query.checkpoint().and_then(|()| query.charge(4 * MIB));
            let first = query.checkpoint();
            all.wait();
            assert_eq!((held.is_ok(), first, query.checkpoint()), (true, Ok(()), Ok(())));
        };
        thread::scope(|threads| (0..48).for_each(|_| _ = threads.spawn(work)));
    });
}

#[test]
fn a_shortage_that_nothing_can_relieve_closes_admission_until_it_ends() {
    in_a_container(|untracked| {
        let commit = root().child("commit").protected().build().unwrap();
        untracked.store(SIZE - 4 * MIB, SeqCst);
        wait_until(|| pressure::status().unwrap().level == Level::Hard);
        let error = query().checkpoint().unwrap_err();
        assert_eq!(error.to_string(), "real memory has no room for the work");
        assert_eq!((error.limit_depth(), commit.checkpoint()), (Some(0), Ok(())));
        untracked.store(0, SeqCst);
        wait_until(|| query().checkpoint().is_ok());
    });
}
