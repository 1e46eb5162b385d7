//! The timer: the thread that wakes paused futures and serves waiting charges. It runs only while
//! something waits.
//!
//! The worker cannot do this. It calls caches and listeners, which may block, and every wait must
//! still end in time.

use std::task::Waker;
use std::thread;
use std::time::Duration;

use heapledger_core::arbiter::rest_after;

use super::mailbox::{LINGER, MOMENT};
use super::service::{QUEUE, Service, contain, now};

/// How often room and deadlines are looked for while any charge waits.
const SERVE_EVERY: Duration = Duration::from_millis(2);

/// See [`Hooks::wake_soon`](heapledger_core::Hooks::wake_soon).
pub fn wake_soon(waker: &Waker) -> bool {
    let waker: Waker = waker.clone();
    Service::get().timer.post(|paused| paused.push(waker)).is_ok()
}

impl Service {
    /// The timer's thread.
    pub fn wake_waiters(&'static self) {
        // The rest before the next look at the queue, while any charge waits.
        let mut queue_rest: Option<Duration> = None;
        while let Some(paused) =
            self.timer.begin_round(queue_rest.unwrap_or(LINGER), || queue_rest.is_none())
        {
            let start: Duration = now();
            let is_waiting: bool = contain(|| QUEUE.serve(start)).unwrap_or(true);
            queue_rest = is_waiting.then(|| SERVE_EVERY.max(rest_after(now() - start)) - MOMENT);
            thread::sleep(MOMENT);
            paused.into_iter().for_each(|waker| _ = contain(|| waker.wake()));
            self.timer.end_round();
        }
    }
}
