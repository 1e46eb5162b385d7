//! Charges that wait for room. They need no monitor.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::service::{QUEUE, Service, as_overhead, now};
use crate::{Charge, Error, Tracker};

/// Charges `tracker` as [`try_charge`](heapledger_core::Tracker::try_charge) does, but waits up to
/// `timeout` from this call for room, under the limits and in real memory. It works on any executor.
///
/// Charges that wait for the same room are granted in order of arrival. Charges that do not wait
/// can overtake them.
///
/// # Errors
/// [`Error::TimedOut`], or [`Error::Cancelled`] as soon as the tracker is. A charge that is larger
/// than a limit fails at once, as `try_charge` does. So does any that has no room, if the thread
/// which wakes waiting charges cannot be started.
pub fn charge_async(
    tracker: &Tracker,
    bytes: usize,
    timeout: Duration,
) -> impl Future<Output = Result<Charge, Error>> + Send + use<> {
    let (tracker, deadline) = (tracker.clone(), now().saturating_add(timeout));
    async move {
        let mut wait = pin!(QUEUE.charge(&tracker, bytes, deadline));
        poll_fn(|context| match wait.as_mut().poll(context) {
            Poll::Pending if announce_waiter().is_err() => Poll::Ready(tracker.try_charge(bytes)),
            poll => poll,
        })
        .await
    }
}

/// Has the worker make room for a charge that waits, and has the timer look after that charge.
fn announce_waiter() -> io::Result<()> {
    let service: &'static Service = Service::get();
    // Without the worker, the charge still gets the room that others free.
    _ = service.call_worker();
    service.timer.post(|_| ())
}

/// [`charge_async`] for a thread, which it blocks.
///
/// # Errors
/// The same.
pub fn charge_blocking(
    tracker: &Tracker,
    bytes: usize,
    timeout: Duration,
) -> Result<Charge, Error> {
    let waker = as_overhead(|| Waker::from(Arc::new(Unpark(thread::current()))));
    let deadline: Duration = now().saturating_add(timeout);
    let mut charge = pin!(charge_async(tracker, bytes, timeout));
    loop {
        match charge.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            // The timer rests longer when many charges wait, so this thread keeps its own deadline.
            Poll::Pending => thread::park_timeout(deadline.saturating_sub(now())),
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
