//! Charges that wait, on the simulated machine.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use heapledger_core::{Cause, Error};
use heapledger_tests::sim::SimTracker;

use crate::machine::{Held, Queue, holding, with_machine};

const DEADLINE: Duration = Duration::from_secs(1);

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

type Outcome<'l> = Result<Held<'l>, Error>;

/// A task that is polled only when it has been woken.
struct Task<'q, 'l> {
    future: Pin<Box<dyn Future<Output = Outcome<'l>> + 'q>>,
    woken: Arc<Woken>,
    outcome: Option<Outcome<'l>>,
}

impl<'q, 'l> Task<'q, 'l> {
    fn start(queue: &'q Queue<'l>, tracker: &SimTracker<'l>, bytes: usize) -> Self {
        let future = Box::pin(queue.charge(tracker, bytes, DEADLINE));
        let mut task = Self { future, woken: Arc::new(Woken(true.into())), outcome: None };
        task.step();
        task
    }

    fn step(&mut self) -> Option<&Outcome<'l>> {
        if self.woken.0.swap(false, Relaxed) && self.outcome.is_none() {
            let waker = Waker::from(self.woken.clone());
            if let Poll::Ready(outcome) =
                self.future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                self.outcome = Some(outcome);
            }
        }
        self.outcome.as_ref()
    }

    fn is_granted(&mut self) -> bool {
        self.step().is_some_and(Result::is_ok)
    }

    fn error(&mut self) -> Error {
        self.step().unwrap().as_ref().unwrap_err().clone()
    }
}

#[test]
fn charges_are_granted_in_order_of_arrival() {
    with_machine(1, |machine| {
        let tenant = machine.root.child("tenant").limit(100).build().unwrap();
        let [small, large] = [30, 70].map(|bytes| tenant.charge(bytes).unwrap());
        let mut tasks = [60, 10, 30, 1].map(|bytes| Task::start(machine.queue, &tenant, bytes));
        drop(small);
        assert!(machine.queue.serve(Duration::ZERO));
        assert!(tasks.iter().all(|task| !task.woken.0.load(Relaxed)));
        assert!(Task::start(machine.queue, &tenant, 1).step().is_none());
        drop(large);
        machine.queue.serve(Duration::ZERO);
        assert_eq!(tasks.each_mut().map(Task::is_granted), [true, true, true, false]);
        drop(tasks);
        assert!(!machine.queue.serve(Duration::ZERO));
        assert_eq!(tenant.used_exact(), 0);
    });
}

#[test]
fn a_full_tenant_holds_up_only_its_own_charges() {
    with_machine(1000, |machine| {
        machine.pass(0);
        let full = holding(machine.root.child("full").limit(10), 10);
        let other = machine.root.child("other").build().unwrap();
        let mut stuck = Task::start(machine.queue, full.tracker(), 5);
        assert!(Task::start(machine.queue, &other, 5).is_granted());
        assert!(stuck.step().is_none());
    });
}

#[test]
fn a_waiter_that_gives_up_lets_the_next_one_try() {
    with_machine(1, |machine| {
        let held = holding(machine.root.child("tenant").limit(100), 50);
        let [first, mut second] = [60, 10].map(|n| Task::start(machine.queue, held.tracker(), n));
        assert!(second.step().is_none());
        drop(first);
        assert!(second.is_granted());
    });
}

#[test]
fn cancellation_ends_a_wait_at_once_with_its_reason() {
    with_machine(1, |machine| {
        let tenant = holding(machine.root.child("tenant").limit(100), 100);
        let query = tenant.tracker().child("query").build().unwrap();
        let mut tasks = [1, 1].map(|bytes| Task::start(machine.queue, &query, bytes));
        tenant.tracker().cancel();
        for task in tasks.iter_mut().rev() {
            assert!(matches!(task.error(), Error::Cancelled { cause: Cause::Requested, .. }));
        }
    });
}

#[test]
fn a_victim_of_the_arbiter_stops_waiting() {
    for has_child in [false, true] {
        with_machine(1000, |machine| {
            machine.pass(0);
            let query = holding(machine.root.child("query").query(), 1100);
            let child = has_child.then(|| query.tracker().child("scan").build().unwrap());
            let mut task = Task::start(machine.queue, child.as_ref().unwrap_or(query.tracker()), 1);
            machine.pass(10);
            assert!(matches!(task.error(), Error::Cancelled { cause: Cause::MemoryShort, .. }));
        });
    }
}

#[test]
fn every_deadline_is_kept_and_names_what_was_short() {
    with_machine(1000, |machine| {
        let full = holding(machine.root.child("full").limit(10), 10);
        machine.memory.untracked = 800;
        machine.pass(0);
        let start = |_| Task::start(machine.queue, full.tracker(), 5);
        let mut for_limit: Vec<_> = (0..100).map(start).collect();
        let mut for_memory = Task::start(machine.queue, &machine.root, 500);
        machine.queue.serve(DEADLINE - Duration::from_nanos(1));
        assert!(for_limit.iter_mut().all(|task| task.step().is_none()));
        machine.queue.serve(DEADLINE);
        assert_eq!(
            for_memory.error().to_string(),
            "a charge of 500 B timed out waiting for real memory"
        );
        for task in for_limit.iter_mut().rev() {
            let text = "a charge of 5 B timed out waiting for room in root/full";
            assert_eq!(task.error().to_string(), text);
        }
        assert_eq!(machine.root.used_exact(), 10);
    });
}

#[test]
fn a_charge_that_can_never_fit_does_not_wait() {
    with_machine(1000, |machine| {
        machine.pass(0);
        let held = holding(machine.root.child("tenant").limit(100), 100);
        let (queue, tenant) = (machine.queue, held.tracker());
        let mut waiting = Task::start(queue, tenant, 50);
        assert!(matches!(Task::start(queue, tenant, 101).error(), Error::Refused { .. }));
        assert!(matches!(
            Task::start(queue, &machine.root, 1001).error(),
            Error::MemoryShort { .. }
        ));
        assert_eq!(Task::start(queue, tenant, usize::MAX).error(), Error::TooLarge);
        assert!(Task::start(queue, tenant, 0).is_granted());
        tenant.set_limit(Some(49));
        queue.serve(Duration::ZERO);
        assert!(matches!(waiting.error(), Error::Refused { limit: 49, .. }));
    });
}

#[test]
fn waiters_do_not_all_claim_the_room_of_one_reading() {
    with_machine(1000, |machine| {
        machine.memory.untracked = 1000;
        machine.pass(0);
        let mut tasks = [100; 4].map(|bytes| Task::start(machine.queue, &machine.root, bytes));
        machine.memory.untracked = 750;
        machine.pass(10);
        assert_eq!(tasks.each_mut().map(Task::is_granted), [true, true, false, false]);
    });
}

#[test]
fn caches_make_room_for_a_waiter_but_nobody_is_cancelled_for_it() {
    with_machine(1000, |machine| {
        let _query = holding(machine.root.child("query").soft_limit(1), 300);
        machine.memory.full_cache = 400;
        machine.pass(0);
        let mut tasks = [500, 300].map(|bytes| Task::start(machine.queue, &machine.root, bytes));
        (1..20).for_each(|pass| _ = machine.pass(pass * 10));
        assert_eq!(tasks.each_mut().map(Task::is_granted), [true, false]);
        assert_eq!(machine.memory.log, ["cache"]);
    });
}
