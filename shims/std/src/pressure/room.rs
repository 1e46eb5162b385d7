//! Making room for one refused request, for a caller that cannot wait and try again later.

use std::iter;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::service::{Service, lock, now};
use crate::Tracker;

/// How long caches are waited for. A cache may be slow, or may need a lock that the caller holds.
const PATIENCE: Duration = Duration::from_millis(200);

/// Has caches make room for `bytes` more in `tracker`, after a refusal. Returns whether to try the
/// request again: caches serve a limit on the tracker's path, and `bytes` now fit under every limit.
///
/// The caches are those of [`add_cache_for`](super::add_cache_for), beneath each limit that is in the
/// way. They are called on another thread, and are waited for 200 ms at most, so the caller
/// may hold a cache's lock. The room is not reserved. Do not call this inside a global allocator.
///
/// [`try_reserve`](crate::try_reserve), `Tracker::try_charge` and `Charge::try_resize` call it for you.
pub fn make_room(tracker: &Tracker, bytes: usize) -> bool {
    let path = || iter::successors(Some(tracker.clone()), Tracker::parent);
    if path().any(|tracker| tracker.limit().is_some_and(|limit| bytes > limit)) {
        return false;
    }
    let (service, deadline) = (Service::get(), now() + PATIENCE);
    let mut has_asked: bool = false;
    for limited in path().filter(|tracker| tracker.limit().is_some()) {
        let group = lock(&service.registry).group(&limited);
        if let Some(group) = group.filter(|group| group.caches.load(Relaxed) > 0) {
            has_asked = true;
            if !has_room(&limited, bytes) {
                group.wanted.fetch_max(bytes, Relaxed);
                service.await_round(deadline.saturating_sub(now()));
            }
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
