//! The threads that run isolated calls.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};
use std::{hint, io, ptr};

use super::call::Call;
use super::lock;
use super::watcher::Watcher;
use crate::Error;
use crate::os;

/// Further calls wait for a thread.
const MOST_THREADS: usize = 512;
/// Further threads are not held, and their requests are forced.
const MOST_HELD: usize = 16;
/// How long a held thread sleeps before its request is tried again.
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A thread that has had no call for this long ends.
const KEEP_IDLE: Duration = Duration::from_secs(10);
/// About what it costs to sleep and be woken, and so how long it can pay to spin instead.
pub const SPIN: Duration = Duration::from_micros(30);

static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    // The allocator reads these, so they have constant starts and no destructors.
    /// The call that this thread is running, which `serve` keeps alive.
    static CALL: Cell<*const Call> = const { Cell::new(ptr::null()) };
    /// Whether that call counts in [`Pool::held`].
    static IS_HELD: Cell<bool> = const { Cell::new(false) };
}

/// Runs the closure of a call. Unless it settles the call, it leaves an output for the caller.
type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Pool {
    /// The process that has the threads.
    process: u32,
    /// Whether the last call ran on another CPU than its caller. On the same one, spinning only
    /// delays the thread that it waits for.
    may_spin: AtomicBool,
    state: Mutex<State>,
    queued: Condvar,
    /// A hint for spinning threads, which then look under the lock.
    has_queued: AtomicBool,
    /// Calls that have been held and have not ended. It publishes nothing.
    held: AtomicUsize,
    watcher: Watcher,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Arc<Call>, Work)>,
    running: HashMap<ThreadId, Arc<Call>>,
    threads: usize,
    /// Of the threads that are not running a call, those that wait on [`Pool::queued`].
    asleep: usize,
    /// Where the last call was made, if the system says.
    caller_cpu: Option<usize>,
}

impl Pool {
    /// This process's pool. A child of `fork` has none of its parent's threads, so it makes its own.
    pub fn get() -> &'static Self {
        loop {
            let stale: *mut Self = POOL.load(Relaxed);
            if let Some(pool) = Self::existing() {
                return pool;
            }
            let new: *mut Self =
                Box::into_raw(Box::new(Self { process: os::process_id(), ..Self::default() }));
            // Release: partner of the load in `existing`.
            if POOL.compare_exchange(stale, new, AcqRel, Relaxed).is_err() {
                // SAFETY: another thread's pool was first, so nothing has seen this one.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    fn existing() -> Option<&'static Self> {
        // SAFETY: a pool that was published is never freed.
        unsafe { POOL.load(Acquire).as_ref() }.filter(|pool| pool.process == os::process_id())
    }

    pub const fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    /// Queues a call, or settles it if there is no thread that could ever run it.
    pub fn submit(&'static self, call: &Arc<Call>, work: Work) {
        let mut state: MutexGuard<'_, State> = lock(&self.state);
        let idle: usize = state.threads - state.running.len();
        if state.queue.len() >= idle && state.threads < MOST_THREADS {
            if self.spawn().is_ok() {
                state.threads += 1;
            } else if state.threads <= self.held.load(Relaxed) {
                call.settle(Err(Error::NoThread));
                // The closure's destructors must not run under the lock.
                return drop(state);
            }
        }
        state.caller_cpu = os::cpu_id();
        state.queue.push_back((call.clone(), work));
        let awake: usize = state.threads - state.running.len() - state.asleep;
        let needs_sleeper: bool = state.queue.len() > awake;
        self.has_queued.store(true, Relaxed);
        drop(state);
        if needs_sleeper {
            self.queued.notify_one();
        }
    }

    /// The calls that are settled but still running.
    pub fn stopped_calls(&self) -> Vec<Arc<Call>> {
        lock(&self.state).running.values().filter(|call| call.is_settled()).cloned().collect()
    }

    /// Spins until `is_ready`, for the `longest` time at most.
    pub fn spin_until(&self, longest: Duration, is_ready: impl Fn() -> bool) {
        let start: Instant = Instant::now();
        while self.may_spin.load(Relaxed) && !is_ready() && start.elapsed() < longest {
            hint::spin_loop();
        }
    }

    fn spawn(&'static self) -> io::Result<()> {
        self.watcher.start(self)?;
        thread::Builder::new().name("isolate".into()).spawn(|| self.serve()).map(drop)
    }

    fn serve(&self) {
        let this_thread: ThreadId = thread::current().id();
        while let Some((call, work)) = self.next_call(this_thread) {
            CALL.set(Arc::as_ptr(&call));
            // The closure's own panic is in its output. This is one from dropping what was left.
            _ = panic::catch_unwind(AssertUnwindSafe(work));
            CALL.set(ptr::null());
            if IS_HELD.replace(false) {
                self.held.fetch_sub(1, Relaxed);
            }
            // The thread is idle before the caller goes on, or its next call would start another.
            lock(&self.state).running.remove(&this_thread);
            call.settle(Ok(()));
            call.wake();
            self.spin_until(SPIN, || self.has_queued.load(Relaxed));
        }
    }

    /// Waits for a call, or returns `None` when the thread is to end.
    fn next_call(&self, this_thread: ThreadId) -> Option<(Arc<Call>, Work)> {
        let mut state: MutexGuard<'_, State> = lock(&self.state);
        state.asleep += 1;
        (state, _) = self
            .queued
            .wait_timeout_while(state, KEEP_IDLE, |state| state.queue.is_empty())
            .unwrap_or_else(PoisonError::into_inner);
        state.asleep -= 1;
        let next: Option<(Arc<Call>, Work)> = state.queue.pop_front();
        self.has_queued.store(!state.queue.is_empty(), Relaxed);
        self.may_spin.store(os::cpu_id() != state.caller_cpu, Relaxed);
        match &next {
            Some((call, _)) => _ = state.running.insert(this_thread, call.clone()),
            None => state.threads -= 1,
        }
        next
    }
}

/// Gives `error` to the caller of the call that this thread is running, if it is running one.
pub fn stop_this_call(error: impl FnOnce() -> Error) {
    // SAFETY: `serve` keeps the call alive for as long as the pointer is set.
    if let Some(call) = unsafe { CALL.get().as_ref() }
        && !call.is_settled()
        && call.settle(Err(error()))
        && let Some(pool) = Pool::existing()
    {
        pool.watcher.alert();
    }
}

/// Sleeps for a while, if this thread is the pool's and may be held. Returns whether it slept.
pub fn hold_this_thread() -> bool {
    if CALL.get().is_null() {
        return false;
    }
    let one_more = |held: usize| (held < MOST_HELD).then_some(held + 1);
    let is_held: bool = IS_HELD.get()
        || Pool::existing()
            .is_some_and(|pool| pool.held.fetch_update(Relaxed, Relaxed, one_more).is_ok());
    if is_held {
        IS_HELD.set(true);
        thread::sleep(RETRY_AFTER);
    }
    is_held
}

pub fn held_threads() -> usize {
    Pool::existing().map_or(0, |pool| pool.held.load(Relaxed))
}
