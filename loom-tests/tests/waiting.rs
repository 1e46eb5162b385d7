//! Charges that wait for room (rules Q1 to Q5). If a wake-up were lost, loom would report a deadlock.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use heapledger_core::Error;
use heapledger_core::arbiter::Queue;
use heapledger_loom_tests::{Loom, ModelTracker, Racer, Small, Thread, long_model};
use loom::future::block_on;

type ModelQueue = &'static Queue<'static, Loom, Small>;

const DEADLINE: Duration = Duration::from_secs(1);

/// Runs `race` with a queue, and a tenant whose limit is 100.
fn with_tenant(race: impl Fn(ModelQueue, ModelTracker) + Send + Sync + 'static) {
    long_model::<Small>(move |ledger| {
        let queue = Box::into_raw(Box::new(Queue::new(ledger)));
        // SAFETY: each race joins its threads and drops its futures before it returns.
        unsafe {
            race(&*queue, ledger.root().child("tenant").limit(100).build().unwrap());
            assert!(!(*queue).serve(Duration::ZERO), "a waiter was left in the queue");
            drop(Box::from_raw(queue));
        }
    });
}

/// A waker that needs no thread of its own, which would make a model too long.
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

fn enqueue(wait: Pin<&mut impl Future>) {
    assert!(wait.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

fn race_to_charge(
    queue: ModelQueue,
    tracker: &ModelTracker,
    bytes: usize,
) -> Racer<Result<(), Error>> {
    let wait = queue.charge(tracker, bytes, DEADLINE);
    Thread::on(0).spawn(move || block_on(wait).map(drop))
}

/// The same for a waiter that is in the queue already, and is polled again with another waker.
fn race_to_resume(
    queue: ModelQueue,
    tracker: &ModelTracker,
    bytes: usize,
) -> Racer<Result<(), Error>> {
    let mut wait = Box::pin(queue.charge(tracker, bytes, DEADLINE));
    enqueue(wait.as_mut());
    Thread::on(0).spawn(move || block_on(wait).map(drop))
}

#[test]
fn one_serve_after_a_free_is_enough_for_a_waiter_that_is_being_polled() {
    with_tenant(|queue, tenant| {
        let full = tenant.charge(100).unwrap();
        let waiter = race_to_resume(queue, &tenant, 10);
        drop(full);
        queue.serve(Duration::ZERO);
        assert_eq!(waiter.join().0, Ok(()));
    });
}

#[test]
fn a_waiter_that_arrives_during_a_free_is_served_once_it_is_pending() {
    with_tenant(|queue, tenant| {
        let full = tenant.charge(100).unwrap();
        let freer = Thread::on(0).spawn(move || {
            drop(full);
            queue.serve(Duration::ZERO);
        });
        let mut wait = pin!(queue.charge(&tenant, 10, DEADLINE));
        let mut freer = Some(freer);
        let outcome = block_on(std::future::poll_fn(|context| {
            let poll = wait.as_mut().poll(context);
            if let Some(freer) = freer.take() {
                freer.join();
                queue.serve(Duration::ZERO);
            }
            poll
        }));
        assert!(outcome.is_ok());
    });
}

#[test]
fn a_waiter_that_leaves_wakes_one_that_is_arriving_behind_it() {
    with_tenant(|queue, tenant| {
        let _half = tenant.charge(50).unwrap();
        let mut first = Box::pin(queue.charge(&tenant, 60, DEADLINE));
        enqueue(first.as_mut());
        let second = race_to_charge(queue, &tenant, 10);
        drop(first);
        assert_eq!(second.join().0, Ok(()));
    });
}

#[test]
fn a_waiter_that_leaves_as_its_turn_comes_passes_the_turn_on() {
    with_tenant(|queue, tenant| {
        let _half = tenant.charge(50).unwrap();
        let [mut first, mut second] =
            [60, 10].map(|n| Box::pin(queue.charge(&tenant, n, DEADLINE)));
        enqueue(first.as_mut());
        enqueue(second.as_mut());
        let (mut third, woken) =
            (pin!(queue.charge(&tenant, 10, DEADLINE)), Arc::new(Woken(false.into())));
        assert!(third.as_mut().poll(&mut Context::from_waker(&woken.clone().into())).is_pending());
        let leaver = Thread::on(1).spawn(move || drop(second));
        drop(first);
        leaver.join();
        assert!(woken.0.load(Relaxed) && block_on(third).is_ok());
    });
}

#[test]
fn cancelling_against_an_arrival_ends_the_wait() {
    with_tenant(|queue, tenant| {
        let _full = tenant.charge(100).unwrap();
        let waiter = race_to_charge(queue, &tenant.child("query").build().unwrap(), 10);
        tenant.cancel();
        assert!(matches!(waiter.join().0, Err(Error::Cancelled { .. })));
    });
}

#[test]
fn a_deadline_against_a_poll_ends_the_wait() {
    with_tenant(|queue, tenant| {
        let _full = tenant.charge(100).unwrap();
        let waiter = race_to_resume(queue, &tenant, 10);
        queue.serve(DEADLINE);
        assert!(matches!(waiter.join().0, Err(Error::TimedOut { .. })));
    });
}

#[test]
fn an_expired_waiter_passes_the_turn_to_one_that_is_arriving_behind_it() {
    with_tenant(|queue, tenant| {
        let _half = tenant.charge(50).unwrap();
        let mut idle = Box::pin(queue.charge(&tenant, 60, DEADLINE / 2));
        enqueue(idle.as_mut());
        let second = race_to_charge(queue, &tenant, 10);
        queue.serve(DEADLINE / 2);
        assert_eq!(second.join().0, Ok(()));
    });
}

#[test]
fn two_serves_at_once_miss_no_waiter() {
    with_tenant(|queue, tenant| {
        let _full = tenant.charge(100).unwrap();
        // There are more waiters than a serve reviews under one lock.
        let mut waits = [DEADLINE * 2, DEADLINE * 2, DEADLINE]
            .map(|deadline| Box::pin(queue.charge(&tenant, 10, deadline)));
        let woken = Arc::new(Woken(false.into()));
        let waker = Waker::from(woken.clone());
        for wait in &mut waits {
            assert!(wait.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        }
        let other = Thread::on(1).spawn(move || queue.serve(DEADLINE));
        queue.serve(DEADLINE);
        other.join();
        assert!(woken.0.load(Relaxed));
    });
}
