//! Code that never checks: overflow to disk, and isolated calls.
//!
//! The process has one file and one pool, so the tests that look at them take turns.

mod blocks;
mod enabling;
mod forks;
mod isolated;
mod pool;
mod reports;
mod runaways;
mod tenants;

use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;

use heapledger::{Error, Jemalloc, MIB, Tracked, Tracker, overflow};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

const FOLDER: &str = env!("CARGO_TARGET_TMPDIR");
const QUOTA: usize = 64 * MIB;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    static ENABLE: Once = Once::new();
    ENABLE.call_once(|| {
        let early = heapledger::root().child("early").overflow().build();
        assert_eq!(early, Err(Error::OverflowNotEnabled));
        overflow::enable(FOLDER, QUOTA).unwrap();
    });
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    eventually(|| overflow::file_size() == 0);
    turn
}

fn query(limit: usize) -> Tracker {
    heapledger::root().child("query").limit(limit).overflow().build().unwrap()
}

/// A tracker that has not opted in to overflow.
fn plain(limit: usize) -> Tracker {
    heapledger::root().child("plain").limit(limit).build().unwrap()
}

fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

fn filled(len: usize) -> Vec<u8> {
    black_box(vec![7; len])
}

/// Waits for another thread. The bound only turns a hang into a failure.
#[track_caller]
fn eventually(mut is_so: impl FnMut() -> bool) {
    for _ in 0..60_000 {
        if is_so() {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("it never happened");
}

/// Runs `f` in a child of `fork`, and returns its wait status.
fn in_child(f: impl FnOnce()) -> i32 {
    // SAFETY: the child uses only this library and the allocator, which both handle a fork.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(f));
            libc::_exit(outcome.is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    }
}
