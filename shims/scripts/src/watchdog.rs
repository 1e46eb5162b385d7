//! The thread that makes checkpoints for running scripts, and interrupts those that must stop.
//!
//! A script makes no checkpoints of its own, and having its runtime poll would slow it down.
//! The one thread serves every tenant, so it never sleeps in a checkpoint. A checkpoint that waits for
//! room is a future, which is polled again in the next round.

use std::collections::BTreeMap;
use std::future::{Ready, ready};
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::task::{Context, Poll, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{mem, panic, process, ptr};

use heapledger::{Error, Tracker};

use crate::limiter::{Limiter, lock};

const INTERVAL: Duration = Duration::from_millis(5);
/// The longest that a thread's checkpoint waits for room.
const PATIENCE: Duration = Duration::from_millis(500);

/// The newest watchdog, or null. A child of `fork` lacks the thread of its parent's watchdog, and may
/// have copied the lock while that thread held it. So the child makes a watchdog of its own.
static NEWEST: AtomicPtr<Watchdog> = AtomicPtr::new(ptr::null_mut());

struct Watchdog {
    process: u32,
    runs: Mutex<Runs>,
}

#[derive(Default)]
struct Runs {
    begun: u64,
    running: BTreeMap<u64, Run>,
    thread: Option<Thread>,
}

struct Run {
    limiter: Limiter,
    interrupt: Box<dyn Fn() + Send>,
}

/// Keeps a run watched. After it is dropped, the run's `interrupt` is not called.
pub struct Watch {
    watchdog: &'static Watchdog,
    key: u64,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.watchdog.process == process::id() {
            // Named, so that its destructor runs after the lock is released.
            let _run: Option<Run> = lock(&self.watchdog.runs).running.remove(&self.key);
        }
    }
}

/// Has the watchdog make the checkpoints of `limiter`, and call `interrupt` once one has failed.
pub fn watch(limiter: &Limiter, interrupt: impl Fn() + Send + 'static) -> Result<Watch, Error> {
    // The list and the thread outlive the tenant that happens to need them first.
    heapledger::root().scope(|| {
        let watchdog: &'static Watchdog = Watchdog::get();
        let mut runs = lock(&watchdog.runs);
        match &runs.thread {
            Some(thread) => thread.unpark(),
            None => {
                let builder = thread::Builder::new().name("heapledger-dog".into());
                let spawned = builder.spawn(|| watchdog.serve()).map_err(|_| Error::NoThread)?;
                runs.thread = Some(spawned.thread().clone());
            }
        }
        runs.begun += 1;
        let key: u64 = runs.begun;
        runs.running.insert(key, Run { limiter: limiter.clone(), interrupt: Box::new(interrupt) });
        Ok(Watch { watchdog, key })
    })
}

impl Watchdog {
    /// The watchdog of this process.
    fn get() -> &'static Self {
        let process: u32 = process::id();
        loop {
            // Acquire: partner of the Release below, before which the watchdog was written.
            let newest: *mut Self = NEWEST.load(Acquire);
            // SAFETY: the pointer is null, or is to a watchdog that is never freed.
            if let Some(own) = unsafe { newest.as_ref() }.filter(|it| it.process == process) {
                return own;
            }
            // A thread that loses this race leaks a few words, once.
            let new: *mut Self = Box::into_raw(Box::new(Self { process, runs: Mutex::default() }));
            _ = NEWEST.compare_exchange(newest, new, Release, Relaxed);
        }
    }

    fn serve(&self) {
        let mut waiting: BTreeMap<u64, Checkpoint> = BTreeMap::new();
        loop {
            thread::sleep(INTERVAL);
            let tracker_of = |(key, run): (&u64, &Run)| (*key, run.limiter.tracker().clone());
            let trackers: Vec<(u64, Tracker)> =
                lock(&self.runs).running.iter().map(tracker_of).collect();
            if trackers.is_empty() {
                waiting.clear();
                thread::park();
            }
            let mut earlier: BTreeMap<u64, Checkpoint> = mem::take(&mut waiting);
            for (key, tracker) in trackers {
                let mut checkpoint: Checkpoint =
                    earlier.remove(&key).unwrap_or_else(|| Checkpoint::new(tracker));
                // A checkpoint runs victims' wakers. One that panics must not end every script's watch.
                let check = panic::AssertUnwindSafe(|| self.check(key, &mut checkpoint));
                if let Ok(Poll::Pending) = panic::catch_unwind(check) {
                    waiting.insert(key, checkpoint);
                }
            }
        }
    }

    /// Polls the checkpoint of the run `key`, and interrupts that run if it must stop.
    fn check(&self, key: u64, checkpoint: &mut Checkpoint) -> Poll<()> {
        // Victims' wakers are a user's code, so no lock is held.
        let verdict: Poll<Result<(), Error>> = checkpoint.poll();
        if let Some(Run { limiter, interrupt }) = lock(&self.runs).running.get(&key) {
            if let Poll::Ready(Err(cause)) = &verdict {
                limiter.stop(cause.clone());
            }
            if limiter.is_stopped() {
                interrupt();
            }
        }
        verdict.map(drop)
    }
}

/// A checkpoint that is pending while it waits for room.
struct Checkpoint {
    tracker: Tracker,
    future: Pin<Box<heapledger::Run<Ready<()>>>>,
    begun: Instant,
}

impl Checkpoint {
    fn new(tracker: Tracker) -> Self {
        Self { future: Box::pin(tracker.run(ready(()))), tracker, begun: Instant::now() }
    }

    fn poll(&mut self) -> Poll<Result<(), Error>> {
        let mut context: Context<'_> = Context::from_waker(Waker::noop());
        if self.begun.elapsed() < PATIENCE {
            return self.future.as_mut().poll(&mut context);
        }
        // A future in a tenant's own scope can be paused for good, but the script goes on meanwhile.
        // Inside a poll, `checkpoint` decides at once.
        pin!(self.tracker.scoped(async { self.tracker.checkpoint() })).poll(&mut context)
    }
}
