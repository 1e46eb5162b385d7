//! The state that a process's monitor and waiting charges share.

use std::sync::atomic::AtomicBool;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;
use std::{iter, mem, panic};

use heapledger_core::arbiter::{Queue, Status};

use super::Source;
use super::registry::Registry;
use super::worker::Worker;
use crate::os;
use crate::process::{LEDGER, Process, Tables};

pub static QUEUE: Queue<'static, Process, Tables> = Queue::new(&LEDGER);

/// A child of `fork` has none of its parent's threads, and may have copied locks and waiters that
/// belong to them. So it leaves the parent's service alone, and appends one of its own.
pub struct Service {
    process: u32,
    parent: Option<&'static Self>,
    after_fork: OnceLock<Box<Self>>,
    pub worker: Worker,
    pub has_monitor: AtomicBool,
    /// The monitor's source, which checkpoints read too.
    pub source: Mutex<Option<Box<dyn Source>>>,
    pub status: Mutex<Option<Status>>,
    pub registry: Mutex<Registry>,
}

impl Service {
    pub fn get() -> &'static Self {
        static FIRST: OnceLock<Box<Service>> = OnceLock::new();
        let (mut link, mut parent) = (&FIRST, None);
        loop {
            let service = link.get_or_init(|| as_overhead(|| Self::new(parent)));
            if service.is_ours() {
                return service;
            }
            (link, parent) = (&service.after_fork, Some(&**service));
        }
    }

    fn new(parent: Option<&'static Self>) -> Box<Self> {
        Box::new(Self {
            process: os::process_id(),
            parent,
            after_fork: OnceLock::new(),
            worker: Worker::default(),
            has_monitor: AtomicBool::new(false),
            source: Mutex::default(),
            status: Mutex::default(),
            registry: Mutex::default(),
        })
    }

    pub fn is_forked(&self) -> bool {
        self.parent.is_some()
    }

    /// Restores this process's copies of the caches that were shrunk when it was forked.
    pub fn restore_inherited_caches(&self) {
        for ancestor in iter::successors(self.parent, |service| service.parent) {
            // A thread that did not come along may have held the lock.
            let members = ancestor.registry.try_lock().map(|registry| registry.members());
            members.iter().flatten().for_each(|member| member.restore());
        }
    }

    pub fn is_ours(&self) -> bool {
        self.process == os::process_id()
    }
}

pub fn now() -> Duration {
    os::now()
}

/// No panic of a user's code leaves one of these locks with its contents half updated.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Charges what `f` allocates to the root, and refuses none of it.
pub fn as_overhead<R>(f: impl FnOnce() -> R) -> R {
    LEDGER.root().scope(|| LEDGER.without_refusals(f))
}

/// Runs a user's code where its panic must not unwind, as on the worker.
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
