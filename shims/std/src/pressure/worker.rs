//! The worker: the thread that drives the monitor, and asks trackers' own caches and spillable work
//! for memory.
//!
//! A checkpoint calls no cache itself, since its thread may hold a lock that the cache takes. If the
//! worker is slow or stuck, more work is stopped, and the bounds still hold.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, mem, thread};

use heapledger_core::arbiter::{Host, rest_after};
use heapledger_core::{Grounds, Path};

use super::Config;
use super::host::{Asker, ProcessHost};
use super::mailbox::{LINGER, MOMENT};
use super::monitor::Driver;
use super::registry::Group;
use super::service::{Service, lock, now};

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

/// What other threads leave for the worker's next round.
#[derive(Default)]
pub struct Inbox {
    /// A monitor that has just been started.
    pub driver: Option<Driver>,
    pub victims: Vec<(Path, Grounds)>,
    /// Whether trackers' reclaimers are wanted now.
    is_called: bool,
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
    pub fn call_worker(&self) -> io::Result<()> {
        self.worker.post(|inbox| inbox.is_called = true)
    }

    /// Calls the worker, and waits for the round that answers the call. The worker itself cannot.
    pub fn await_round(&self, timeout: Duration) {
        if self.call_worker().is_ok() && !IS_WORKER.get() {
            self.worker.await_round(timeout);
        }
    }

    /// The worker's thread.
    pub fn work(&'static self) {
        IS_WORKER.set(true);
        let has_groups = || lock(&self.registry).groups().next().is_some();
        let mut has_inherited_caches: bool = self.is_forked();
        let (mut monitor, mut groups_due_at) = (None::<Driver>, Duration::ZERO);
        let (mut rest, mut needed_at): (Duration, Duration) = (Duration::ZERO, now());
        while let Some(Inbox { driver, victims, is_called }) = self
            .worker
            .begin_round(rest, || monitor.is_none() && now() - needed_at > LINGER && !has_groups())
        {
            if driver.is_some() || monitor.is_some() || has_groups() {
                needed_at = now();
                if mem::take(&mut has_inherited_caches) {
                    self.restore_inherited_caches();
                }
            }
            monitor = driver.or(monitor);
            let monitor_rest: Option<Duration> = monitor.as_mut().and_then(|it| it.run(victims));
            monitor = monitor.filter(|_| monitor_rest.is_some());
            if is_called || now() >= groups_due_at {
                groups_due_at = self.reclaim_for_groups();
            }
            self.worker.end_round();

            thread::sleep(MOMENT);
            // A new registration does not wake the worker, so the worker looks for groups in any case.
            let groups_rest: Duration = groups_due_at.saturating_sub(now());
            rest = groups_rest.min(monitor_rest.unwrap_or(Duration::MAX).saturating_sub(MOMENT));
        }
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
