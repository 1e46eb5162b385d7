//! The state that a process's monitor and waiting charges share.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::Thread;
use std::time::Duration;
use std::{mem, panic, process};

use heapledger_core::Platform;
use heapledger_core::arbiter::{Queue, Status};

use super::registry::Registry;
use crate::process::{LEDGER, Process, Tables};

/// A child of `fork` has none of its parent's threads, and may have copied locks and waiters that
/// belong to them. So it leaves the parent's service alone, and appends one of its own.
pub struct Service {
    process: u32,
    after_fork: OnceLock<Box<Self>>,
    pub queue: Queue<'static, Process, Tables>,
    /// The thread that serves the queue, once a charge has waited.
    pub usher: Mutex<Option<Thread>>,
    pub has_monitor: AtomicBool,
    pub status: Mutex<Option<Status>>,
    pub registry: Mutex<Registry>,
}

impl Service {
    pub fn get() -> &'static Self {
        static FIRST: OnceLock<Box<Service>> = OnceLock::new();
        let mut link = &FIRST;
        loop {
            let service = link.get_or_init(|| as_overhead(Self::new));
            if service.is_ours() {
                return service;
            }
            link = &service.after_fork;
        }
    }

    fn new() -> Box<Self> {
        Box::new(Self {
            process: process::id(),
            after_fork: OnceLock::new(),
            queue: Queue::new(&LEDGER),
            usher: Mutex::default(),
            has_monitor: AtomicBool::new(false),
            status: Mutex::default(),
            registry: Mutex::default(),
        })
    }

    pub fn is_ours(&self) -> bool {
        self.process == process::id()
    }
}

pub fn now() -> Duration {
    LEDGER.platform().now().expect("a process has a clock")
}

/// No user's code runs under these locks, so none is ever left half updated.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Charges what `f` allocates to the root, and refuses none of it.
pub fn as_overhead<R>(f: impl FnOnce() -> R) -> R {
    LEDGER.root().scope(|| LEDGER.without_refusals(f))
}

/// Runs a user's code on one of our threads, which must outlive its panic.
pub fn contain<R>(f: impl FnOnce() -> R) -> Option<R> {
    let outcome = panic::catch_unwind(panic::AssertUnwindSafe(f));
    outcome
        .map_err(|payload| {
            // The payload's destructor is a user's code too.
            let dropped = panic::catch_unwind(panic::AssertUnwindSafe(|| drop(payload)));
            mem::forget(dropped);
        })
        .ok()
}
