//! The thread that wakes a caller whose call has not ended: at a deadline, or when it was stopped
//! inside the allocator, which must run no waker.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::{self, Thread};
use std::time::Instant;

use super::call::Call;
use super::lock;
use super::pool::Pool;
use crate::Error;

#[derive(Default)]
pub struct Watcher {
    thread: OnceLock<Thread>,
    deadlines: Mutex<Deadlines>,
}

/// Calls by their deadlines. A call's address tells equal ones apart.
type Calls = BTreeMap<(Instant, usize), Arc<Call>>;

#[derive(Default)]
struct Deadlines {
    calls: Calls,
    /// When the thread will next wake by itself. A later deadline need not disturb it.
    alarm: Option<Instant>,
}

impl Watcher {
    /// Starts the thread if there is none. The caller holds the pool's lock.
    pub fn start(&'static self, pool: &'static Pool) -> io::Result<()> {
        if self.thread.get().is_none() {
            let builder: thread::Builder = thread::Builder::new().name("isolate-watcher".into());
            _ = self.thread.set(builder.spawn(|| self.watch(pool))?.thread().clone());
        }
        Ok(())
    }

    /// Has the thread look for calls to wake. It does not allocate.
    pub fn alert(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    pub fn add(&self, deadline: Instant, call: &Arc<Call>) {
        let mut deadlines: MutexGuard<'_, Deadlines> = lock(&self.deadlines);
        deadlines.calls.insert((deadline, Arc::as_ptr(call).addr()), call.clone());
        if deadlines.alarm.is_none_or(|alarm| deadline < alarm) {
            deadlines.alarm = Some(deadline);
            self.alert();
        }
    }

    pub fn remove(&self, deadline: Instant, call: &Arc<Call>) {
        lock(&self.deadlines).calls.remove(&(deadline, Arc::as_ptr(call).addr()));
    }

    fn watch(&self, pool: &Pool) {
        loop {
            let (late, alarm) = self.take_late();
            for call in late.into_values() {
                call.settle(Err(Error::DeadlinePassed));
                call.wake();
            }
            pool.stopped_calls().iter().for_each(|call| call.wake());
            match alarm {
                Some(alarm) => {
                    thread::park_timeout(alarm.saturating_duration_since(Instant::now()))
                }
                None => thread::park(),
            }
        }
    }

    /// Removes the calls whose deadlines have passed, and sets the next alarm.
    fn take_late(&self) -> (Calls, Option<Instant>) {
        let mut deadlines: MutexGuard<'_, Deadlines> = lock(&self.deadlines);
        let now: Instant = Instant::now();
        let in_time: Calls = deadlines.calls.split_off(&(now, usize::MAX));
        // An alarm whose call has ended is kept, or each of a run of quick calls would set one.
        let next: Option<Instant> = in_time.first_key_value().map(|((deadline, _), _)| *deadline);
        deadlines.alarm = deadlines.alarm.filter(|alarm| *alarm > now).or(next);
        (std::mem::replace(&mut deadlines.calls, in_time), deadlines.alarm)
    }
}
