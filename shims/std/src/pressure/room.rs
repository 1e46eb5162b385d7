//! Making room for one refused request, for a caller that cannot wait and try again later.

use std::iter;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use super::registry::Member;
use super::service::{Service, as_overhead, lock, now};
use crate::Tracker;

/// No pass is begun after this long.
const PATIENCE: Duration = Duration::from_millis(200);
/// A pass takes at least a tenth of their capacity from caches, so these passes can empty them.
const PASSES: usize = 10;

/// Has caches make room for `bytes` more in `tracker`, after a refusal. Returns whether to try the
/// request again: caches serve a limit on the tracker's path, and `bytes` now fit under every limit.
///
/// The caches are those of [`add_cache_for`](super::add_cache_for), beneath each limit that is in the
/// way. They are called on another thread, and are waited for 200 ms or so at most, so the caller
/// may hold a cache's lock. The room is not reserved. Do not call this inside a global allocator.
///
/// [`try_reserve`](crate::try_reserve) calls it for you.
pub fn make_room(tracker: &Tracker, bytes: usize) -> bool {
    let path = || iter::successors(Some(tracker.clone()), Tracker::parent);
    if path().any(|tracker| tracker.limit().is_some_and(|limit| bytes > limit)) {
        return false;
    }
    let (service, deadline) = (Service::get(), now() + PATIENCE);
    let mut has_asked: bool = false;
    for limited in path().filter(|tracker| tracker.limit().is_some()) {
        if has_caches(service, &limited) {
            has_asked = true;
            shrink_caches(service, &limited, bytes, deadline);
        }
        if !has_room(&limited, bytes) {
            return false;
        }
    }
    has_asked
}

fn has_room(tracker: &Tracker, bytes: usize) -> bool {
    tracker.limit().is_none_or(|limit| bytes <= limit.saturating_sub(tracker.used_exact()))
}

fn has_caches(service: &Service, tracker: &Tracker) -> bool {
    // The copies are dropped under the lock, so none is the last, whose drop would call its cache.
    let registry = lock(&service.registry);
    let members = as_overhead(|| registry.members_for(tracker));
    members.iter().any(|member| matches!(**member, Member::Cache(..)))
}

/// Has passes made until `tracker` has room for `bytes`, its caches are empty, or time is up.
fn shrink_caches(service: &Service, tracker: &Tracker, bytes: usize, deadline: Duration) {
    if has_room(tracker, bytes) {
        return;
    }
    // A pass learns how much is wanted from the charge that is first in the tracker's line.
    let mut charge = pin!(service.queue.charge(tracker, bytes, deadline));
    if charge.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
        return;
    }
    for _ in 0..PASSES {
        let has_passed: bool = super::await_pass(heapledger_core::Driver::Reclaimers);
        if !has_passed || has_room(tracker, bytes) || now() >= deadline {
            return;
        }
    }
}
