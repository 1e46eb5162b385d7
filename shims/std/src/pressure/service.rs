//! The state that a process's monitor and waiting charges share.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;
use std::{iter, mem, panic, ptr};

use heapledger_core::arbiter::{Queue, Status};

use super::Source;
use super::mailbox::Mailbox;
use super::registry::Registry;
use super::worker::Inbox;
use crate::os;
use crate::process::{LEDGER, Process, Tables};

pub static QUEUE: Queue<'static, Process, Tables> = Queue::new(&LEDGER);

/// The newest service, or null. A `OnceLock` would hang a child that was forked while it was being set.
static NEWEST: AtomicPtr<Service> = AtomicPtr::new(ptr::null_mut());

/// A child of `fork` has none of its parent's threads, and may have copied locks and waiters that
/// belong to them. So it leaves the parent's service alone, and makes one of its own.
pub struct Service {
    process: u32,
    parent: Option<&'static Self>,
    pub worker: Mailbox<Inbox>,
    pub timer: Mailbox<Vec<Waker>>,
    pub has_monitor: AtomicBool,
    /// The monitor's source, which checkpoints read too.
    pub source: Mutex<Option<Box<dyn Source>>>,
    pub status: Mutex<Option<Status>>,
    pub registry: Mutex<Registry>,
}

impl Service {
    pub fn get() -> &'static Self {
        loop {
            // Acquire: partner of the Release below, before which the service was written.
            let newest: *mut Self = NEWEST.load(Acquire);
            // SAFETY: the pointer is null, or is to a service that is never freed.
            let service: Option<&'static Self> = unsafe { newest.as_ref() };
            if let Some(own) = service.filter(|service| service.is_ours()) {
                return own;
            }
            let new: *mut Self = Box::into_raw(as_overhead(|| Self::new(service)));
            if NEWEST.compare_exchange(newest, new, Release, Relaxed).is_err() {
                // SAFETY: the pointer came from a box, and no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    fn new(parent: Option<&'static Self>) -> Box<Self> {
        Box::new(Self {
            process: os::process_id(),
            parent,
            worker: Mailbox::new("heapledger", Self::work),
            timer: Mailbox::new("heapledger-wake", Self::wake_waiters),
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
