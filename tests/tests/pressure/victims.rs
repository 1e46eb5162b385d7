//! The victim rule, for real memory and for a tracker over its limit.

use std::cell::Cell;
use std::time::Duration;

use heapledger_core::{Batched, Cause, Error, Fixed, GIB, Hooks, KIB};
use heapledger_tests::sim::SimLedger;

use crate::machine::{Held, holding, verdict, with_machine};

const GB: usize = 1_000_000_000;

fn cancelled<const N: usize>(work: &[Held<'_>; N]) -> [bool; N] {
    work.each_ref().map(|held| held.tracker().is_cancelled())
}

#[test]
fn a_victim_counts_as_freed_until_it_is_stuck() {
    with_machine(8 * GB, |machine| {
        let _queries = ["a", "b", "c"].map(|name| holding(machine.root.child(name), 3 * GB));
        for (millis, victims) in [(0, 1), (10, 1), (2990, 1), (3000, 2)] {
            machine.pass(millis);
            assert_eq!(machine.memory.log.len(), victims);
        }
    });
}

#[test]
fn one_large_load_goes_and_not_a_thousand_small_queries() {
    with_machine(100 * GIB, |machine| {
        let load = holding(machine.root.child("load").load(), 100 * GIB);
        let small = |_| holding(machine.root.child("query").query(), 200 * KIB);
        let _queries: Vec<_> = (0..1000).map(small).collect();
        machine.pass(0);
        assert_eq!(machine.memory.log, ["root/load"]);
        assert_eq!(
            verdict(&load).unwrap_err().to_string(),
            "root/load was cancelled: real memory was short, and it was the largest load, with \
             100 GiB, and no query worth cancelling was left"
        );
    });
}

#[test]
fn minor_reclamation_cancels_only_work_above_its_soft_limit() {
    with_machine(1000, |machine| {
        let root = &machine.root;
        let work = [
            holding(root.child("large"), 800),
            holding(root.child("at").soft_limit(100), 100),
            holding(root.child("above").soft_limit(10), 50),
        ];
        machine.pass(0);
        assert_eq!(cancelled(&work), [false, false, true]);
        assert_eq!(
            verdict(&work[2]).unwrap_err().to_string(),
            "root/above was cancelled: real memory was short, and it was the furthest above its \
             soft limit, with 50 B against 10 B"
        );
    });
}

#[test]
fn a_marked_query_goes_whole_unless_it_shelters_protected_work() {
    with_machine(1000, |machine| {
        let [query, shelter] = ["query", "shelter"].map(|n| machine.root.child(n).query().build());
        let (query, shelter) = (query.unwrap(), shelter.unwrap());
        let work = [
            holding(query.child("scan"), 200),
            holding(query.child("join"), 200),
            holding(machine.root.child("leaf"), 300),
            holding(shelter.child("commit").protected().build().unwrap().child("log"), 1),
            holding(shelter.child("scan"), 450),
        ];
        drop(query);
        machine.pass(0);
        assert_eq!(machine.memory.log, ["root/query"]);
        assert_eq!(cancelled(&work), [true, true, false, false, false]);
    });
}

#[test]
fn a_tenant_loses_work_only_until_it_is_within_its_floor() {
    with_machine(100, |machine| {
        let tenant = machine.root.child("tenant").guarantee(500).build().unwrap();
        let work = [400, 300, 200].map(|bytes| holding(tenant.child("query"), bytes));
        for millis in [0, 10] {
            machine.pass(millis);
            assert_eq!(cancelled(&work), [true, false, false]);
        }
    });
}

#[test]
fn a_free_between_the_reading_and_the_choice_costs_no_second_victim() {
    with_machine(1000, |machine| {
        let [first, second] = [600, 500].map(|bytes| holding(machine.root.child("query"), bytes));
        machine.pass(0);
        machine.memory.freed_after_reading = Some((1, first));
        assert_eq!(machine.pass(10).usage(), 1100);
        assert_eq!(verdict(&second), Ok(()));
    });
}

#[test]
fn nor_does_a_victim_whose_pages_are_slow_to_go_back() {
    with_machine(1000, |machine| {
        let [first, second] = [600, 500].map(|bytes| holding(machine.root.child("query"), bytes));
        machine.pass(0);
        drop(first);
        machine.memory.untracked = 600;
        machine.pass(2999);
        assert!(!second.tracker().is_cancelled());
        machine.pass(3000);
        assert!(second.tracker().is_cancelled());
    });
}

#[test]
fn nor_does_work_that_ended_by_itself_and_whose_pages_are_slow_to_go_back() {
    with_machine(1000, |machine| {
        let [first, second] = [600, 500].map(|bytes| holding(machine.root.child("query"), bytes));
        machine.memory.freed_after_reading = Some((2, first));
        machine.pass(0);
        assert!(machine.memory.log.is_empty());
        machine.memory.untracked = 600;
        machine.pass(2999);
        assert!(!second.tracker().is_cancelled());
        machine.pass(3000);
        assert!(second.tracker().is_cancelled());
    });
}

#[test]
fn beneath_a_limit_victims_go_in_the_order_of_the_rule() {
    with_machine(1, |machine| {
        let tenant = machine.root.child("tenant").protected().query().build().unwrap();
        let witness = holding(tenant.child("protected").protected(), 5000);
        let _floor = holding(tenant.child("floor").guarantee(5000), 5000);
        let mut in_order = vec![
            holding(tenant.child("4x").soft_limit(100), 400),
            holding(tenant.child("2x").query().soft_limit(300), 600),
            holding(tenant.child("large").soft_limit(900), 900),
            holding(tenant.child("medium"), 700),
            holding(tenant.child("load 5x").load().soft_limit(100), 500),
            holding(tenant.child("load").load(), 2000),
            holding(tenant.child("crumb").soft_limit(0), 9),
        ];
        while !in_order.is_empty() {
            tenant.set_limit(Some(tenant.used_exact() - 1));
            (0..2).for_each(|_| assert_eq!(verdict(&witness), Ok(())));
            let error = verdict(&in_order[0]).unwrap_err();
            assert!(matches!(error, Error::Cancelled { cause: Cause::AncestorOverLimit, .. }));
            assert!(in_order[1..].iter().all(|work| !work.tracker().is_cancelled()));
            drop(in_order.remove(0));
        }
        assert_eq!(verdict(&witness), Ok(()));
        assert_eq!(tenant.totals().cancellations, 7);
    });
}

#[test]
fn work_that_the_program_cancelled_counts_only_for_what_it_holds() {
    for (leaving, is_enough) in [(19, false), (20, true)] {
        with_machine(1, |machine| {
            let tenant = machine.root.child("tenant").limit(100).build().unwrap();
            let (left, query) = (tenant.child("left"), tenant.child("query"));
            let (left, query) = (holding(left, leaving), holding(query, 120 - leaving));
            left.tracker().cancel();
            tenant.set_limit(None);
            verdict(&query).unwrap();
            tenant.set_limit(Some(100));
            assert_eq!(verdict(&query).is_ok(), is_enough);
        });
    }
}

#[test]
fn a_search_inherits_nothing_from_the_last_whatever_became_of_its_slots() {
    with_machine(1000, |machine| {
        for round in 0..40 {
            let parent = machine.root.child("parent").query().build().unwrap();
            let inner = parent.child("inner");
            let inner = holding(if round % 3 == 0 { inner.protected() } else { inner }, 700);
            let leaf = holding(machine.root.child("leaf"), 600);
            machine.pass(round * 10_000);
            assert_eq!(cancelled(&[inner, leaf]), [round % 3 != 0, round % 3 == 0]);
        }
    });
}

#[test]
fn firmware_cancels_its_largest_leaf() {
    let ledger = SimLedger::<Fixed<4>>::new();
    ledger.root().set_limit(Some(100));
    let [small, large] = ["small", "large"].map(|name| ledger.root().child(name).build().unwrap());
    let _held = [(&small, 50), (&large, 60)].map(|(leaf, bytes)| {
        leaf.checkpoint().and_then(|()| Ok((leaf.charge(bytes)?, small.checkpoint()?))).unwrap()
    });
    heapledger_tests::sim::Thread::on(&ledger, 0).run(|| {
        (0..2).for_each(|_| assert_eq!(small.scope(|| ledger.checkpoint()), Ok(())));
        let error = large.scope(|| ledger.checkpoint()).unwrap_err();
        assert_eq!(
            error.to_string(),
            "root/large was cancelled: a tracker above it was over its limit"
        );
    });
}

/// A port with a clock that a test sets, in milliseconds.
struct Clock;

thread_local!(static MILLIS: Cell<u64> = const { Cell::new(0) });

impl Hooks for Clock {
    fn now() -> Option<Duration> {
        Some(Duration::from_millis(MILLIS.get()))
    }
}

#[test]
fn beneath_a_limit_a_stuck_victim_is_followed_by_another() {
    let ledger = SimLedger::<Batched<4, 1, 1, (), Clock>>::new();
    let work =
        [50, 45, 10].map(|n| ledger.root().child("work").build().unwrap().charge(n).unwrap());
    work[2].tracker().checkpoint().unwrap();
    ledger.root().set_limit(Some(100));
    for (millis, expected) in [(5, false), (3000, false), (3005, true)] {
        MILLIS.set(millis);
        let run = std::pin::pin!(work[2].tracker().run(async {}));
        let poll = run.poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        assert_eq!(poll, std::task::Poll::Ready(Ok(())));
        assert!(work[0].tracker().is_cancelled());
        assert_eq!(work[1].tracker().is_cancelled(), expected);
    }
}

#[test]
fn a_victim_that_frees_during_the_search_costs_no_second_one() {
    let _alone = crate::monitor::alone();
    for _ in 0..300 {
        let tenant = heapledger::root().child("tenant").limit(100).build().unwrap();
        let [large, small] =
            [90, 20].map(|n| tenant.child("q").build().unwrap().charge(n).unwrap());
        let victim = large.tracker().clone();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !victim.is_cancelled() {
                    std::thread::yield_now();
                }
                drop(large);
            });
            while tenant.used_exact() > 100 {
                assert_eq!(small.tracker().scope(heapledger::checkpoint), Ok(()));
                std::thread::yield_now();
            }
        });
    }
}
