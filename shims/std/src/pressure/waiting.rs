//! Charges that wait for room. They need no monitor.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{io, mem};

use heapledger_core::arbiter::rest_after;

use super::service::{Service, as_overhead, contain, lock, now};
use crate::{Charge, Error, Tracker};

/// How often room and deadlines are looked for while any charge waits.
const SERVE_EVERY: Duration = Duration::from_millis(2);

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
        loop {
            if let Some(outcome) = wait_in_this_process(&tracker, bytes, deadline).await {
                return outcome;
            }
        }
    }
}

/// Gives `None` if it finds itself in a child of `fork`, where nothing serves its queue.
async fn wait_in_this_process(
    tracker: &Tracker,
    bytes: usize,
    deadline: Duration,
) -> Option<Result<Charge, Error>> {
    let service = Service::get();
    let mut wait = pin!(service.queue.charge(tracker, bytes, deadline));
    // It is declared after `wait`, so that it is dropped first.
    let mut queued: Option<Queued> = None;
    poll_fn(|context| {
        if queued.is_some() && !service.is_ours() {
            return Poll::Ready(None);
        }
        let poll = wait.as_mut().poll(context);
        if poll.is_pending() && queued.is_none() {
            queued = Some(Queued(service));
            if call_usher(service).is_err() {
                return Poll::Ready(Some(tracker.try_charge(bytes)));
            }
        }
        poll.map(Some)
    })
    .await
}

/// Lets a charge leave its queue in a child of `fork`, where its neighbours may be gone.
struct Queued(&'static Service);

impl Drop for Queued {
    fn drop(&mut self) {
        if !self.0.is_ours() {
            self.0.queue.clear();
        }
    }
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
    let mut charge = pin!(charge_async(tracker, bytes, timeout));
    loop {
        match charge.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => return outcome,
            Poll::Pending => thread::park(),
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// See [`heapledger_core::Platform::wake_soon`].
pub fn wake_soon(waker: &Waker) -> bool {
    let service = Service::get();
    // In a child of `fork`, trackers may still bear the notices of the parent's threads.
    if service.monitor.thread().or_else(|| service.reclaimers.thread()).is_none() {
        return false;
    }
    let waker = waker.clone();
    as_overhead(|| lock(&service.paused).push(waker));
    call_usher(service).is_ok()
}

/// Has the queue served until it is empty, and paused futures woken. That is not left to the
/// monitor, so that a slow cache cannot hold up a deadline.
fn call_usher(service: &'static Service) -> io::Result<()> {
    let serve = || loop {
        let start = now();
        let paused = mem::take(&mut *lock(&service.paused));
        let is_waiting = contain(|| service.queue.serve(start)).unwrap_or(true);
        if is_waiting || !paused.is_empty() {
            thread::sleep(SERVE_EVERY.max(rest_after(now() - start)));
            paused.into_iter().for_each(|waker| _ = contain(|| waker.wake()));
        } else {
            thread::park();
        }
    };
    match &mut *lock(&service.usher) {
        Some(usher) => usher.unpark(),
        absent => {
            let spawn = || thread::Builder::new().name("heapledger-wait".into()).spawn(serve);
            *absent = Some(as_overhead(spawn)?.thread().clone());
        }
    }
    Ok(())
}
