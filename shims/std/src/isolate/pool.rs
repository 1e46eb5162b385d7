//! The threads that run isolated calls.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};
use std::{hint, io, ptr};

use super::call::Call;
use super::shares::Shares;
use super::watcher::Watcher;
use super::{lock, path};
use crate::Error;
use crate::os;

/// A thread that has had no call for this long ends.
const KEEP_IDLE: Duration = Duration::from_secs(10);
/// About what it costs to sleep and be woken, and so how long it can pay to spin instead.
pub const SPIN: Duration = Duration::from_micros(30);

static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

thread_local! {
    // The allocator reads this, so it has a constant start and no destructor.
    /// The call that this thread is running, which `serve` keeps alive.
    static CALL: Cell<*const Call> = const { Cell::new(ptr::null()) };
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
    watcher: Watcher,
}

#[derive(Default)]
struct State {
    /// Calls that have their share of the pool, and go to the next idle thread.
    queue: VecDeque<(Arc<Call>, Work)>,
    /// Calls whose trackers have all the threads that they may have.
    waiting: VecDeque<(Arc<Call>, Work)>,
    /// Counts the calls that are queued or running.
    shares: Shares,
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
        state.caller_cpu = os::cpu_id();
        if !state.shares.has_room_for(call) {
            return state.waiting.push_back((call.clone(), work));
        }
        if !self.provide_thread(&mut state) {
            call.settle(Err(Error::NoThread));
            // The closure's destructors must not run under the lock.
            return drop(state);
        }
        let needs_sleeper: bool = self.enqueue(&mut state, call.clone(), work);
        drop(state);
        if needs_sleeper {
            self.queued.notify_one();
        }
    }

    /// Starts a thread for one more call, if none is idle. Returns whether the pool has any.
    fn provide_thread(&'static self, state: &mut State) -> bool {
        let idle: usize = state.threads - state.running.len();
        if state.queue.len() >= idle && self.spawn().is_ok() {
            state.threads += 1;
        }
        state.threads > 0
    }

    /// Returns whether a sleeping thread must be woken for the call.
    fn enqueue(&self, state: &mut State, call: Arc<Call>, work: Work) -> bool {
        state.shares.add(&call);
        state.queue.push_back((call, work));
        self.has_queued.store(true, Relaxed);
        state.queue.len() > state.threads - state.running.len() - state.asleep
    }

    /// Makes this thread idle, and queues the oldest waiting call that now has room.
    fn end_call(&'static self, this_thread: ThreadId, call: &Call) {
        let state: &mut State = &mut lock(&self.state);
        state.running.remove(&this_thread);
        state.shares.remove(call);
        let next: Option<usize> =
            state.waiting.iter().position(|(next, _)| state.shares.has_room_for(next));
        if let Some((next, work)) = next.and_then(|index| state.waiting.remove(index)) {
            self.provide_thread(state);
            if self.enqueue(state, next, work) {
                self.queued.notify_one();
            }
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

    fn serve(&'static self) {
        let this_thread: ThreadId = thread::current().id();
        while let Some((call, work)) = self.next_call(this_thread) {
            CALL.set(Arc::as_ptr(&call));
            // The closure's own panic is in its output. This is one from dropping what was left.
            _ = panic::catch_unwind(AssertUnwindSafe(work));
            CALL.set(ptr::null());
            // The thread is idle before the caller goes on, or its next call would start another.
            self.end_call(this_thread, &call);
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

/// Whether this thread is running an isolated call.
pub fn is_in_call() -> bool {
    !CALL.get().is_null()
}

/// Gives `error` to the caller of the call that this thread is running, if the request is that
/// call's own. One in another's scope, such as a shared cache's, is no reason to fail the call.
pub fn stop_this_call(error: impl FnOnce() -> Error) {
    // SAFETY: `serve` keeps the call alive for as long as the pointer is set.
    if let Some(call) = unsafe { CALL.get().as_ref() }
        && !call.is_settled()
        && path(&crate::current()).any(|tracker| tracker == call.tracker)
        && call.settle(Err(error()))
        && let Some(pool) = Pool::existing()
    {
        pool.watcher.alert();
    }
}
