//! Lets a checkpoint have one of our threads make a pass now, and wait for it.
//!
//! The checkpoint does not make the pass itself, since its thread may hold a lock that a cache takes.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::Duration;

use heapledger_core::Driver;

use super::service::{Service, as_overhead, lock};

/// How long a pass is waited for. A cache may be slow, or may need a lock that the waiter holds.
const PATIENCE: Duration = Duration::from_millis(200);

/// See [`heapledger_core::Platform::await_pass`].
pub fn await_pass(which: Driver) -> bool {
    let service = Service::get();
    match which {
        Driver::Arbiter => service.monitor.await_next(),
        Driver::Reclaimers => service.reclaimers.await_next(),
    }
}

/// The passes of one thread.
#[derive(Default)]
pub struct Passes {
    state: Mutex<State>,
    has_ended: Condvar,
}

#[derive(Default)]
struct State {
    thread: Option<Thread>,
    begun: u64,
    ended: u64,
    /// The last pass that anyone has waited for.
    wanted: u64,
}

impl Passes {
    /// Names the thread that makes the passes, or with `None`, lets every waiter go.
    pub fn set_thread(&self, thread: Option<Thread>) {
        lock(&self.state).thread = thread;
        self.has_ended.notify_all();
    }

    pub fn thread(&self) -> Option<Thread> {
        lock(&self.state).thread.clone()
    }

    pub fn is_wanted(&self) -> bool {
        let state = lock(&self.state);
        state.wanted > state.begun
    }

    /// Counts `pass` as one. It must not unwind.
    pub fn make<R>(&self, pass: impl FnOnce() -> R) -> R {
        lock(&self.state).begun += 1;
        let outcome = pass();
        let mut state = lock(&self.state);
        state.ended = state.begun;
        self.has_ended.notify_all();
        outcome
    }

    /// Waits for a pass that begins after this call, and returns whether one was made.
    fn await_next(&self) -> bool {
        let caller = as_overhead(|| thread::current().id());
        let mut state = lock(&self.state);
        // A cache or a listener may reach a checkpoint, and cannot wait for its own thread.
        let Some(thread) = state.thread.as_ref().filter(|thread| thread.id() != caller) else {
            return false;
        };
        thread.unpark();
        let next = state.begun + 1;
        state.wanted = next;
        let is_pending = |state: &mut State| state.ended < next && state.thread.is_some();
        let waited = self.has_ended.wait_timeout_while(state, PATIENCE, is_pending);
        waited.unwrap_or_else(PoisonError::into_inner).0.ended >= next
    }
}
