//! Charges that wait, on the simulated machine.

use std::panic::{AssertUnwindSafe, catch_unwind};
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

#[test]
fn an_expired_waiter_that_is_never_polled_passes_its_turn_on() {
    with_machine(1, |machine| {
        let held = holding(machine.root.child("tenant").limit(100), 50);
        let (queue, tenant) = (machine.queue, held.tracker());
        let mut idle = Box::pin(queue.charge(tenant, 60, DEADLINE / 2));
        let mut context = Context::from_waker(Waker::noop());
        assert!(idle.as_mut().poll(&mut context).is_pending());
        let mut behind = Task::start(queue, tenant, 10);
        assert!(behind.step().is_none());
        queue.serve(DEADLINE / 2);
        assert!(behind.is_granted());
        assert!(Task::start(queue, tenant, 10).is_granted());
        let outcome = idle.as_mut().poll(&mut context);
        assert!(matches!(outcome, Poll::Ready(Err(Error::TimedOut { tracker: Some(_), .. }))));
    });
}

#[test]
fn a_cleared_waiter_can_be_dropped_or_wait_again() {
    with_machine(1, |machine| {
        let held = holding(machine.root.child("tenant").limit(100), 100);
        let (queue, tenant) = (machine.queue, held.tracker().clone());
        let [gone, mut polled, dropped] = [60; 3].map(|n| Task::start(queue, &tenant, n));
        queue.clear();
        drop(gone);
        let mut newcomer = Task::start(queue, &tenant, 60);
        polled.woken.wake_by_ref();
        assert!(polled.step().is_none());
        drop((dropped, held));
        queue.serve(Duration::ZERO);
        assert!(newcomer.is_granted() && !polled.is_granted());
        drop(newcomer);
        queue.serve(Duration::ZERO);
        assert!(polled.is_granted() && !queue.serve(Duration::ZERO));
    });
}

/// Polls `future` with a waker that panics.
fn park_faulty(future: Pin<&mut impl Future>) {
    struct Faulty;
    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {
            panic!("a faulty waker");
        }
    }
    assert!(future.poll(&mut Context::from_waker(&Arc::new(Faulty).into())).is_pending());
}

#[test]
fn a_waker_that_panics_costs_no_other_waiter_its_wake_up() {
    for is_cancelled in [false, true] {
        with_machine(1, |machine| {
            let held = holding(machine.root.child("tenant").limit(1), 1);
            let (queue, tenant) = (machine.queue, held.tracker());
            let before = Task::start(queue, tenant, 1);
            let mut faulty = Box::pin(queue.charge(tenant, 1, DEADLINE));
            park_faulty(faulty.as_mut());
            let after = Task::start(queue, tenant, 1);
            let wake = || if is_cancelled { tenant.cancel() } else { _ = queue.serve(DEADLINE) };
            assert!(catch_unwind(AssertUnwindSafe(wake)).is_err());
            assert!(after.woken.0.load(Relaxed) && before.woken.0.load(Relaxed));
            // The faulty waiter leaves first, so that no turn is passed to it.
            drop(faulty);
        });
    }
}

#[test]
fn a_waker_that_panics_leaves_no_victim_asleep_or_unreported() {
    for has_child in [false, true] {
        with_machine(1000, |machine| {
            machine.pass(0);
            let work = [("a", 300), ("b", 200)]
                .map(|(name, bytes)| holding(machine.root.child(name).query(), bytes));
            let _child = has_child.then(|| work[0].tracker().child("scan").build().unwrap());
            let mut faulty = Box::pin(machine.queue.charge(work[0].tracker(), 900, DEADLINE));
            park_faulty(faulty.as_mut());
            let mut task = Task::start(machine.queue, work[1].tracker(), 900);
            machine.memory.untracked = 1000;
            assert!(catch_unwind(AssertUnwindSafe(|| machine.pass(10))).is_err());
            assert!(matches!(task.error(), Error::Cancelled { .. }));
            assert_eq!(machine.memory.log, ["root/a", "root/b"]);
        });
    }
}

#[test]
fn thousands_of_waiters_keep_their_order_in_each_line_while_others_give_up() {
    with_machine(1, |machine| {
        let mut full: Vec<_> =
            (0..50).map(|_| holding(machine.root.child("t").limit(1), 1)).collect();
        let start =
            |index: usize| (index, Task::start(machine.queue, full[index % 50].tracker(), 1));
        let mut tasks: Vec<_> = (0..3000).map(start).collect();
        tasks.retain(|(index, _)| index * 7919 % 11 > 3);
        full.clear();
        while !tasks.is_empty() {
            machine.queue.serve(Duration::ZERO);
            let mut has_had_turn = [false; 50];
            for (index, task) in &mut tasks {
                assert_eq!(
                    task.is_granted(),
                    !std::mem::replace(&mut has_had_turn[*index % 50], true)
                );
            }
            tasks.retain(|(_, task)| task.outcome.is_none());
        }
        assert!(!machine.queue.serve(Duration::ZERO));
    });
}
