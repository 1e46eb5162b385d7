//! The thread that asks trackers' own caches and spillable work for memory.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use heapledger_core::arbiter::{Host, rest_after};

use super::host::{Asker, ProcessHost};
use super::registry::Group;
use super::service::{Service, as_overhead, lock, now};
use super::{Config, Reading};

/// Starts the thread, unless it runs. If it cannot be started, the next registration tries again.
pub fn start(service: &'static Service) {
    // The registry's lock keeps two registrations from starting one each.
    let _registry = lock(&service.registry);
    let thread = service.reclaimers.thread().or_else(|| {
        let builder = thread::Builder::new().name("heapledger-trim".into());
        Some(builder.spawn(move || as_overhead(|| run(service))).ok()?.thread().clone())
    });
    thread.iter().for_each(thread::Thread::unpark);
    service.reclaimers.set_thread(thread);
}

fn run(service: &'static Service) {
    service.restore_inherited_caches();
    loop {
        let start = now();
        match service.reclaimers.make(|| pass(service)) {
            _ if service.reclaimers.is_wanted() => {}
            Some(interval) => thread::park_timeout(interval.max(rest_after(now() - start))),
            None => thread::park(),
        }
    }
}

/// Returns the time until the next pass, or `None` if nothing is registered for a tracker.
fn pass(service: &'static Service) -> Option<Duration> {
    let due: Vec<Arc<Group>> = {
        let registry = lock(&service.registry);
        let mut groups = registry.groups().peekable();
        groups.peek()?;
        groups.filter(|group| lock(&group.reclaimer).is_due()).cloned().collect()
    };
    let no_reading = || Err::<Reading, _>(io::ErrorKind::Unsupported.into());
    let mut host = ProcessHost::new(no_reading);
    for group in &due {
        let members = lock(&service.registry).members_for(&group.tracker);
        host.with_members(members, Asker::Tracker(group.tracker.depth()), |host| {
            let percent = lock(&group.reclaimer).pass(now(), host);
            // For caches that were registered since the capacity last changed.
            host.resize_caches(percent);
        });
    }
    let Config { idle_interval, busy_interval, .. } = Config::DEFAULT;
    Some(if due.is_empty() { idle_interval / 2 } else { busy_interval })
}
