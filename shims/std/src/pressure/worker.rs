//! The one thread. It drives the monitor, asks trackers' own caches and spillable work for memory,
//! serves waiting charges and wakes paused futures.
//!
//! A checkpoint calls no cache itself, since its thread may hold a lock that the cache takes. If the
//! worker is slow or stuck, more work is stopped, and the bounds still hold.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;
use std::{io, thread};

use heapledger_core::arbiter::{Host, rest_after};
use heapledger_core::{Grounds, Path};

use super::Config;
use super::host::{Asker, ProcessHost};
use super::monitor::Driver;
use super::registry::Group;
use super::service::{QUEUE, Service, as_overhead, contain, lock, now};

/// The least time between two rounds, and how long a waiting checkpoint sleeps.
const MOMENT: Duration = Duration::from_millis(1);
/// How often room and deadlines are looked for while any charge waits.
const SERVE_EVERY: Duration = Duration::from_millis(2);
/// The thread ends once it has had nothing to do for this long.
const LINGER: Duration = Duration::from_secs(1);

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

/// What other threads leave for the worker's next round.
#[derive(Default)]
pub struct Inbox {
    /// A monitor that has just been started.
    pub driver: Option<Driver>,
    pub victims: Vec<(Path, Grounds)>,
    paused: Vec<Waker>,
    /// Whether trackers' reclaimers are wanted now.
    is_called: bool,
}

#[derive(Default)]
struct State {
    inbox: Option<Inbox>,
    is_running: bool,
    rounds_begun: u64,
    rounds_ended: u64,
}

#[derive(Default)]
pub struct Worker {
    state: Mutex<State>,
    has_mail: Condvar,
    has_ended_round: Condvar,
}

/// See [`Hooks::wake_soon`](heapledger_core::Hooks::wake_soon).
pub fn wake_soon(waker: &Waker) -> bool {
    let waker: Waker = waker.clone();
    Service::get().post(|inbox| inbox.paused.push(waker)).is_ok()
}

/// See [`Hooks::wake_driver`](heapledger_core::Hooks::wake_driver).
pub fn call_worker() {
    _ = Service::get().call_worker();
}

/// See [`Hooks::sleep`](heapledger_core::Hooks::sleep). A cache or a listener may reach a checkpoint,
/// and cannot wait for its own thread.
pub fn sleep() -> bool {
    (!IS_WORKER.get()).then(|| thread::sleep(MOMENT)).is_some()
}

impl Service {
    /// Leaves something for the worker's next round, and has that round begin soon.
    pub fn post(&'static self, write: impl FnOnce(&mut Inbox)) -> io::Result<()> {
        as_overhead(|| {
            let mut state: MutexGuard<'_, State> = self.start_worker()?;
            if state.inbox.is_none() {
                self.worker.has_mail.notify_one();
            }
            write(state.inbox.get_or_insert_default());
            Ok(())
        })
    }

    pub fn call_worker(&'static self) -> io::Result<()> {
        self.post(|inbox| inbox.is_called = true)
    }

    /// Has the worker look after the groups that are registered, without waking it for each new one.
    pub fn keep_worker(&'static self) -> io::Result<()> {
        self.start_worker().map(drop)
    }

    /// Calls the worker, and waits for a round that begins after this call. The worker itself cannot.
    pub fn await_round(&'static self, timeout: Duration) {
        if self.call_worker().is_ok() && !IS_WORKER.get() {
            // If the mail has gone already, the round that took it is the one to wait for.
            let state: MutexGuard<'_, State> = lock(&self.worker.state);
            let round: u64 = state.rounds_begun + u64::from(state.inbox.is_some());
            let is_pending = |state: &mut State| state.rounds_ended < round;
            drop(self.worker.has_ended_round.wait_timeout_while(state, timeout, is_pending));
        }
    }

    fn start_worker(&'static self) -> io::Result<MutexGuard<'static, State>> {
        let mut state: MutexGuard<'_, State> = lock(&self.worker.state);
        if !state.is_running {
            let builder = thread::Builder::new().name("heapledger".into());
            builder.spawn(|| as_overhead(|| self.work()))?;
            state.is_running = true;
        }
        Ok(state)
    }

    fn work(&'static self) {
        IS_WORKER.set(true);
        let mut has_inherited_caches: bool = self.is_forked();
        let (mut monitor, mut groups_due_at) = (None::<Driver>, Duration::ZERO);
        let (mut rest, mut idle_since): (Duration, Duration) = (Duration::ZERO, now());
        loop {
            let Some(Inbox { driver, victims, paused, is_called }) =
                self.begin_round(rest, idle_since)
            else {
                return;
            };
            let has_groups: bool = lock(&self.registry).groups().next().is_some();
            if has_inherited_caches && (driver.is_some() || has_groups) {
                has_inherited_caches = false;
                self.restore_inherited_caches();
            }
            monitor = driver.or(monitor);
            let monitor_rest: Option<Duration> = monitor.as_mut().and_then(|it| it.run(victims));
            monitor = monitor.filter(|_| monitor_rest.is_some());
            if is_called || now() >= groups_due_at {
                groups_due_at = self.reclaim_for_groups();
            }
            let start: Duration = now();
            let is_waiting: bool = contain(|| QUEUE.serve(start)).unwrap_or(true);
            let queue_rest = is_waiting.then(|| SERVE_EVERY.max(rest_after(now() - start)));
            lock(&self.worker.state).rounds_ended += 1;
            self.worker.has_ended_round.notify_all();

            thread::sleep(MOMENT);
            paused.into_iter().for_each(|waker| _ = contain(|| waker.wake()));
            // A new registration does not wake the worker, so the worker looks for groups in any case.
            let rests =
                monitor_rest.into_iter().chain(queue_rest).map(|it| it.saturating_sub(MOMENT));
            rest = rests.fold(groups_due_at.saturating_sub(now()), Duration::min);
            if has_groups || monitor.is_some() || is_waiting {
                idle_since = Duration::MAX;
            } else {
                idle_since = idle_since.min(now());
            }
        }
    }

    /// Rests until there is mail, and takes it. Returns `None` if the thread is to end.
    fn begin_round(&self, rest: Duration, idle_since: Duration) -> Option<Inbox> {
        let state: MutexGuard<'_, State> = lock(&self.worker.state);
        let waited = self.worker.has_mail.wait_timeout_while(state, rest, |it| it.inbox.is_none());
        let mut state: MutexGuard<'_, State> = waited.unwrap_or_else(PoisonError::into_inner).0;
        if state.inbox.is_none()
            && now().saturating_sub(idle_since) > LINGER
            && lock(&self.registry).groups().next().is_none()
        {
            state.is_running = false;
            return None;
        }
        state.rounds_begun += 1;
        Some(state.inbox.take().unwrap_or_default())
    }

    /// Makes a pass for each tracker that needs one. Returns when to look again.
    fn reclaim_for_groups(&'static self) -> Duration {
        let start: Duration = now();
        let mut groups: Vec<Arc<Group>> = lock(&self.registry).groups().cloned().collect();
        groups.retain(|group| {
            let mut reclaimer = lock(&group.reclaimer);
            reclaimer.make_room(group.wanted.swap(0, Relaxed));
            reclaimer.is_due()
        });
        // What a tracker's caches give back may be all that its ancestors need.
        groups.sort_by_key(|group| usize::MAX - group.tracker.depth());
        let Config { idle_interval, busy_interval, .. } = Config::DEFAULT;
        let interval: Duration = if groups.is_empty() { idle_interval / 2 } else { busy_interval };
        for group in groups {
            let members = lock(&self.registry).members_for(&group.tracker);
            ProcessHost::with(self, members, Asker::Tracker(group.tracker.depth()), |host| {
                let percent: u8 = lock(&group.reclaimer).pass(now(), host);
                // For caches that were registered since the capacity last changed.
                host.resize_caches(percent);
            });
        }
        now() + interval.max(rest_after(now() - start))
    }
}
