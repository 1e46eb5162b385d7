//! Profiles. A process has one recorder, so the tests take turns.

use std::backtrace::Backtrace;
use std::hint::black_box;
use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use heapledger::profile::{self, Options, Profile};
use heapledger::{GIB, KIB, MIB, Tracker};

use crate::top;

struct Recording {
    _turn: MutexGuard<'static, ()>,
}

impl Recording {
    fn start(options: Options) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        assert!(profile::live().is_none() && profile::at_peak().is_none());
        profile::start(options).unwrap();
        Self { _turn: turn }
    }

    fn of_every_block() -> Self {
        Self::start(Options { interval: 1, ..Options::default() })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        profile::stop();
    }
}

fn estimate(profile: Option<Profile>, tracker: &Tracker) -> usize {
    let (stacks, path) = (profile.unwrap().stacks, tracker.path().to_string());
    stacks.iter().filter(|stack| stack.tracker == path).map(|stack| stack.bytes).sum()
}

#[inline(never)]
fn make_block(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

#[test]
fn it_follows_frees_and_resizes_within_its_window() {
    let older = make_block(MIB);
    let _recording = Recording::start(Options { sizes: MIB..=8 * MIB, ..Options::default() });
    let query = top("window");
    let [mut grown, freed, _small, _large] =
        query.scope(|| [MIB, 2 * MIB, 512 * KIB, 16 * MIB].map(make_block));
    assert_eq!(estimate(profile::live(), &query), 3 * MIB);
    query.scope(|| grown.reserve_exact(4 * MIB));
    thread::spawn(|| drop((freed, older))).join().unwrap();
    assert_eq!(estimate(profile::live(), &query), 4 * MIB);
}

#[test]
fn a_full_table_thins_out_and_stays_unbiased() {
    let _recording = Recording::of_every_block();
    let (small, large) = (top("small"), top("large"));
    let _large = large.scope(|| make_block(MIB));
    let _small: Vec<_> = (0..100_000).map(|_| small.scope(|| make_block(60))).collect();
    let profile = profile::live().unwrap();
    assert!(profile.interval >= 256, "{}", profile.interval);
    assert_eq!(estimate(Some(profile.clone()), &large), MIB);
    // The standard error is about 1%.
    assert!(estimate(Some(profile), &small).abs_diff(6_400_000) < 640_000);
}

#[test]
fn the_peak_is_kept_after_its_blocks_are_freed() {
    let query = top("spike");
    // The blocks are far above any other test's peak, and are never touched. The second recording
    // finds its own peak, though the process has had a higher one.
    for spike in [2 * GIB, GIB] {
        let _recording = Recording::start(Options::default());
        query.scope(|| [spike, spike / 2].map(|bytes| drop(make_block(bytes))));
        assert_eq!(estimate(profile::live(), &query), 0);
        assert_eq!(estimate(profile::at_peak(), &query), spike);
    }
}

#[test]
fn a_stack_ends_in_the_caller_and_a_name_stays_text() {
    let _recording = Recording::start(Options::default());
    let _held = top("a;b 7\nc").scope(|| make_block(MIB));
    let mut folded = Vec::new();
    profile::live().unwrap().write_folded(&mut folded).unwrap();
    let folded = String::from_utf8(folded).unwrap();
    let line = folded.lines().find(|line| line.starts_with(r"[root/a,b 7\nc];")).unwrap();
    let (_, inside) = line.split_once("make_block (profile.rs:").unwrap();
    assert!(inside.ends_with(" 1048576"), "{line}");
    assert!(inside.split(';').skip(1).all(|name| name.contains("with_capacity")), "{line}");
}

#[test]
fn it_records_through_unwinding_backtraces_readers_and_forks() {
    let _recording = Recording::of_every_block();
    let (query, done) = (top("busy"), AtomicBool::new(false));
    let _kept = query.scope(|| make_block(MIB));
    let work = || {
        while !done.load(Relaxed) {
            query.scope(|| drop((make_block(100), Backtrace::force_capture())));
            std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(1))).unwrap_err();
        }
    };
    let (seen, statuses) = thread::scope(|threads| {
        (0..2).for_each(|_| _ = threads.spawn(work));
        let outcome = (estimate(profile::live(), &query), [(); 10].map(|()| allocate_in_child()));
        done.store(true, Relaxed);
        outcome
    });
    assert!(seen >= MIB && statuses == [0; 10], "{seen} {statuses:?}");
    assert_eq!(estimate(profile::live(), &query), MIB);
}

/// Returns the child's wait status.
fn allocate_in_child() -> i32 {
    let mut status = -1;
    // SAFETY: the child only allocates, and then exits without running any handler.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                drop([100; 100].map(make_block));
                libc::_exit(0)
            }
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    status
}

#[test]
fn errors_name_their_cause() {
    let _recording = Recording::start(Options::default());
    let empty = std::ops::RangeInclusive::new(2, 1);
    for (options, cause) in [
        (Options { interval: 0, ..Options::default() }, "interval"),
        (Options { sizes: empty, ..Options::default() }, "sizes"),
    ] {
        assert!(profile::start(options).unwrap_err().to_string().contains(cause));
    }
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/no-such-folder/heap.pb.gz");
    let error = profile::live().unwrap().save(path).unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains(path), "{error}");
}

#[test]
fn a_mark_leaves_out_what_is_older() {
    let _recording = Recording::start(Options::default());
    let query = top("marked");
    let _older = query.scope(|| make_block(MIB));
    let mark = profile::mark();
    let [_newer, freed] = query.scope(|| [2 * MIB, 4 * MIB].map(make_block));
    drop(freed);
    assert_eq!(estimate(profile::live_since(mark), &query), 2 * MIB);
}

#[test]
fn finished_requests_are_told_from_running_ones_of_the_same_path() {
    let _recording = Recording::start(Options::default());
    let tenant = top("told-apart");
    let [running, finished, dropped] = [(); 3].map(|()| tenant.child("request").build().unwrap());
    let _held = [(&running, 1), (&finished, 2), (&dropped, 4)]
        .map(|(it, n)| it.scope(|| make_block(n * MIB)));
    finished.finish();
    drop(dropped);
    let stacks = profile::live().unwrap().stacks;
    let own = stacks.iter().filter(|stack| stack.tracker == "root/told-apart/request");
    assert_eq!(
        own.fold((0, 0), |sum, it| (sum.0 + it.bytes, sum.1 + it.retained)),
        (7 * MIB, 6 * MIB)
    );
}

#[test]
fn an_async_function_has_its_own_name() {
    async fn fetch_rows() -> Vec<u8> {
        black_box(make_block(MIB))
    }
    let _recording = Recording::start(Options::default());
    let mut future: std::pin::Pin<Box<dyn Future<Output = _>>> = black_box(Box::pin(fetch_rows()));
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let _rows = top("async").scope(|| future.as_mut().poll(&mut context));
    let stacks = profile::live().unwrap().stacks;
    let stack = stacks.iter().find(|stack| stack.tracker == "root/async").unwrap();
    assert!(stack.functions().any(|name| name.ends_with("::fetch_rows")), "{stack:?}");
}
