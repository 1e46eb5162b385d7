//! The thread that makes checkpoints for running scripts, and interrupts those that must stop.
//!
//! A script makes no checkpoints of its own, and having its runtime poll would slow it down.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::{self, Thread};
use std::time::Duration;
use std::{panic, process};

use heapledger::{Error, Tracker};

use crate::limiter::{Limiter, lock};

const INTERVAL: Duration = Duration::from_millis(5);

static RUNS: Mutex<Runs> = Mutex::new(Runs { begun: 0, running: BTreeMap::new(), thread: None });

struct Runs {
    begun: u64,
    running: BTreeMap<u64, Run>,
    /// The watchdog, and the id of its process: a child of `fork` must start its own.
    thread: Option<(Thread, u32)>,
}

struct Run {
    limiter: Limiter,
    interrupt: Box<dyn Fn() + Send>,
}

/// Keeps a run watched. After it is dropped, the run's `interrupt` is not called.
pub struct Watch(u64);

impl Drop for Watch {
    fn drop(&mut self) {
        // Named, so that its destructor runs after the lock is released.
        let _run: Option<Run> = lock(&RUNS).running.remove(&self.0);
    }
}

/// Has the watchdog make the checkpoints of `limiter`, and call `interrupt` once one has failed.
pub fn watch(limiter: &Limiter, interrupt: impl Fn() + Send + 'static) -> Result<Watch, Error> {
    let process: u32 = process::id();
    // The list and the thread outlive the tenant that happens to need them first.
    heapledger::root().scope(|| {
        let mut runs = lock(&RUNS);
        match &runs.thread {
            Some((thread, owner)) if *owner == process => thread.unpark(),
            _ => {
                let builder = thread::Builder::new().name("heapledger-dog".into());
                let spawned = builder.spawn(serve).map_err(|_| Error::NoThread)?;
                runs.thread = Some((spawned.thread().clone(), process));
                runs.running.clear();
            }
        }
        runs.begun += 1;
        let key: u64 = runs.begun;
        runs.running.insert(key, Run { limiter: limiter.clone(), interrupt: Box::new(interrupt) });
        Ok(Watch(key))
    })
}

fn serve() {
    loop {
        thread::sleep(INTERVAL);
        let tracker_of = |(key, run): (&u64, &Run)| (*key, run.limiter.tracker().clone());
        let trackers: Vec<(u64, Tracker)> = lock(&RUNS).running.iter().map(tracker_of).collect();
        if trackers.is_empty() {
            thread::park();
        }
        for (key, tracker) in trackers {
            // A checkpoint runs victims' wakers. One that panics must not end every script's watch.
            _ = panic::catch_unwind(panic::AssertUnwindSafe(|| check(key, &tracker)));
        }
    }
}

fn check(key: u64, tracker: &Tracker) {
    // A checkpoint may wait for caches, so no lock is held.
    let verdict: Result<(), Error> = tracker.checkpoint();
    if let Some(Run { limiter, interrupt }) = lock(&RUNS).running.get(&key) {
        verdict.unwrap_or_else(|cause| limiter.stop(cause));
        if limiter.is_stopped() {
            interrupt();
        }
    }
}
