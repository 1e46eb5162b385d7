//! Promise 4, in every storage. The simulated machine has no clock.

use heapledger_core::{Batched, Cause, Charge, Error, Fixed, Grounds, KIB, MIB, Storage};
use heapledger_tests::sim::{Sim, SimGrowing, SimLedger, SimTracker, Thread};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::machine::{holding, verdict, with_machine};

const LIMIT: usize = 64 * MIB;

/// Calls a generic test with a tenant that has [`LIMIT`], once in each storage.
macro_rules! in_every_storage {
    ($test:ident $(, $argument:expr)*) => {{
        with_tenant::<Fixed<400>>(|tenant| $test(tenant $(, $argument)*));
        with_tenant::<Batched<400, 1, 1>>(|tenant| $test(tenant $(, $argument)*));
        with_tenant::<SimGrowing>(|tenant| $test(tenant $(, $argument)*));
    }};
}

/// Each storage takes its own type of name, so generic code cannot build a tracker without this.
trait Tables: Storage + Sized {
    fn child<'l>(parent: &SimTracker<'l, Self>, name: &'static str) -> SimTracker<'l, Self>;
}

macro_rules! tables {
    ($($storage:ty),*) => {$(impl Tables for $storage {
        fn child<'l>(parent: &SimTracker<'l, Self>, name: &'static str) -> SimTracker<'l, Self> {
            parent.child(name).build().unwrap()
        }
    })*};
}
tables!(Fixed<400>, Batched<400, 1, 1>, SimGrowing);

fn with_tenant<S: Tables>(test: impl FnOnce(&SimTracker<'_, S>)) {
    let ledger: Box<SimLedger<S>> = Box::default();
    let tenant = S::child(&ledger.root(), "tenant");
    tenant.set_limit(Some(LIMIT));
    Thread::on(&ledger, 0).run(|| test(&tenant));
}

/// Work that takes forced bytes.
struct Work<'l, S: Tables> {
    tracker: SimTracker<'l, S>,
    held: Vec<Charge<'l, Sim, S>>,
}

impl<'l, S: Tables> Work<'l, S> {
    fn holding(parent: &SimTracker<'l, S>, bytes: usize) -> Self {
        let tracker = S::child(parent, "work");
        Self { held: vec![tracker.charge(bytes).unwrap()], tracker }
    }

    fn step(&mut self, bytes: usize) -> Result<(), Error> {
        self.held.push(self.tracker.charge(bytes).unwrap());
        self.tracker.checkpoint()
    }

    /// Ends the work, and leaves its bytes behind as a cached result does.
    fn leave_behind(self) {
        for mut charge in self.held {
            charge.move_to(&self.tracker.parent().unwrap()).unwrap();
            std::mem::forget(charge);
        }
    }
}

#[test]
fn a_blocked_victim_buys_a_runaway_no_time() {
    fn test<S: Tables>(tenant: &SimTracker<'_, S>) {
        let (blocked, still) = (Work::holding(tenant, 40 * MIB), Work::holding(tenant, 100 * KIB));
        let mut runaway = Work::holding(tenant, 0);
        let error = (0..1000).find_map(|_| {
            assert_eq!(still.tracker.checkpoint(), Ok(()));
            runaway.step(64 * KIB).err()
        });
        let Some(Error::Cancelled { cause: Cause::AncestorOverLimit, grounds, .. }) = error else {
            panic!("{error:?}")
        };
        assert!(matches!(grounds, None | Some(Grounds::Growing { .. })));
        assert!(blocked.tracker.is_cancelled() && still.tracker.checkpoint().is_ok());
        assert!((LIMIT..LIMIT + LIMIT / 15).contains(&tenant.peak()));
        assert_eq!((tenant.totals().cancellations, tenant.totals().overruns), (2, 1));
    }
    in_every_storage!(test);
}

#[test]
fn a_tenant_that_is_full_of_results_admits_nothing_until_they_are_freed() {
    fn test<S: Tables>(tenant: &SimTracker<'_, S>) {
        let results = tenant.charge(LIMIT + MIB).unwrap();
        for _ in 0..100 {
            let request = Work::holding(tenant, 1);
            let error = request.tracker.checkpoint().unwrap_err();
            let text = "root/tenant is over its limit: it holds 65.00 MiB and its limit is 64 MiB";
            assert_eq!((&*error.to_string(), error.limit_depth()), (text, Some(1)));
        }
        let totals = tenant.totals();
        assert_eq!((totals.cancellations, totals.overruns, totals.failed_checkpoints), (0, 1, 100));
        drop(results);
        assert_eq!(Work::holding(tenant, 1).tracker.checkpoint(), Ok(()));
    }
    in_every_storage!(test);
}

#[test]
fn a_lowered_limit_stops_hundreds_of_small_requests_and_no_more_than_it_needs() {
    fn test<S: Tables>(tenant: &SimTracker<'_, S>) {
        let work: Vec<_> = (0..390).map(|index| Work::holding(tenant, 100 * KIB + index)).collect();
        tenant.set_limit(Some(tenant.used_exact() - 150 * 100 * KIB));
        _ = work[0].tracker.checkpoint();
        assert_eq!(work.iter().filter(|work| work.tracker.is_cancelled()).count(), 150);
    }
    in_every_storage!(test);
}

#[test]
fn a_tenant_between_requests_is_never_a_victim() {
    fn test<S: Tables>(all: &SimTracker<'_, S>) {
        let [idle, busy] = ["idle", "busy"].map(|name| S::child(all, name));
        Work::holding(&idle, 40 * MIB).leave_behind();
        assert!(Work::holding(&busy, 0).step(30 * MIB).is_err());
        assert!(!idle.is_cancelled() && !busy.is_cancelled());
        assert_eq!(Work::holding(&idle, 1).tracker.checkpoint(), Ok(()));
    }
    in_every_storage!(test);
}

#[test]
fn a_stopped_leaf_can_be_cancelled_for_good_or_become_a_parent() {
    fn test<S: Tables>(tenant: &SimTracker<'_, S>) {
        let mut work = Work::holding(tenant, 0);
        assert!(work.step(2 * LIMIT).is_err());
        work.tracker.cancel();
        work.held.clear();
        assert!(matches!(work.step(0), Err(Error::Cancelled { cause: Cause::Requested, .. })));

        let mut work = Work::holding(tenant, 0);
        assert!(work.step(2 * LIMIT).is_err() && work.tracker.is_cancelled());
        assert!(!S::child(&work.tracker, "request").is_cancelled());
    }
    in_every_storage!(test);
}

#[test]
fn marked_work_stays_cancelled_and_a_snapshot_shows_it() {
    with_tenant::<SimGrowing>(|tenant| {
        let query = tenant.child("q").query().build().unwrap();
        let error = query.charge(2 * LIMIT).and_then(|_held| query.checkpoint()).unwrap_err();
        assert_eq!(query.checkpoint(), Err(error));
        assert_eq!(tenant.snapshot().children[0].cancelled, Some(Cause::AncestorOverLimit));
        assert!(tenant.snapshot().to_string().contains("q (cancelled)"));
    });
}

#[test]
fn protection_does_not_lift_a_tenants_limit() {
    with_tenant::<SimGrowing>(|tenant| {
        let tracker = tenant.child("commit").protected().build().unwrap();
        let mut work = Work { tracker, held: Vec::new() };
        let error = (0..100).find_map(|_| work.step(MIB).err());
        assert!(matches!(error, Some(Error::OverLimit { limit_depth: 1, .. })));
        assert_eq!((tenant.peak(), work.tracker.is_cancelled()), (LIMIT + MIB, false));
    });
}

#[test]
fn another_process_costs_idle_tenants_and_small_requests_nothing() {
    with_machine(1024 * MIB, |machine| {
        let small: Vec<_> = (0..20).map(|_| holding(machine.root.child("idle"), 104)).collect();
        machine.memory.others = machine.memory.physical - 100 * MIB;
        machine.pass(0);
        machine.pass(1000);
        assert!(small.iter().all(|work| verdict(work).is_ok()));
        assert!(matches!(machine.root.try_charge(1), Err(Error::MemoryShort { .. })));
    });
}

#[test]
fn a_process_that_holds_most_of_the_memory_gets_a_moment_to_give_some_back() {
    with_machine(230 * MIB, |machine| {
        machine.memory.physical = 256 * MIB;
        let steady = holding(machine.root.child("steady").query(), 8 * MIB);
        for (millis, others, is_cancelled) in [
            (0, 245, false),
            (390, 245, false),
            (395, 100, false),
            (500, 245, false),
            (900, 245, true),
        ] {
            machine.memory.others = others * MIB;
            machine.pass(millis);
            assert_eq!(steady.tracker().is_cancelled(), is_cancelled, "at {millis} ms");
        }
    });
    with_machine(230 * MIB, |machine| {
        (machine.memory.physical, machine.memory.others) = (256 * MIB, 120 * MIB);
        let largest = holding(machine.root.child("largest").query(), 130 * MIB);
        machine.pass(0);
        assert!(largest.tracker().is_cancelled());
    });
}

#[test]
fn full_reclamation_aims_for_a_share_of_what_other_processes_leave() {
    with_machine(230 * MIB, |machine| {
        (machine.memory.physical, machine.memory.others) = (256 * MIB, 196 * MIB);
        let work = [20, 20, 8].map(|size| holding(machine.root.child("q").query(), size * MIB));
        machine.pass(0);
        machine.pass(1000);
        assert_eq!(work.iter().filter(|it| it.tracker().is_cancelled()).count(), 1);
    });
}

#[test]
fn a_leaf_that_was_stopped_for_real_memory_runs_again() {
    with_machine(1000, |machine| {
        let leaf = holding(machine.root.child("leaf"), 500);
        for (millis, untracked) in [(0, 600), (10, 0), (20, 600), (30, 450)] {
            machine.memory.untracked = untracked;
            machine.pass(millis * 1000);
            assert_eq!(verdict(&leaf).is_err(), untracked == 600);
        }
        assert_eq!(machine.memory.log, ["root/leaf", "root/leaf"]);
    });
}

#[test]
fn under_real_pressure_a_blocked_victim_buys_a_runaway_no_time() {
    with_machine(LIMIT, |machine| {
        let _blocked = holding(machine.root.child("blocked").query(), 45 * MIB);
        let still = holding(machine.root.child("still").query(), MIB);
        let mut runaway = Work::holding(&machine.root, 0);
        (0..1000).find(|_| (machine.pass(0), runaway.step(256 * KIB)).1.is_err());
        assert_eq!(machine.memory.log, ["root/blocked"]);
        assert!(runaway.tracker.is_cancelled());
        assert!(machine.root.peak() < LIMIT + LIMIT / 12 && verdict(&still).is_ok());
    });
}

/// What one of several threads does with each request.
#[derive(Clone, Copy, Debug)]
struct Habit {
    step: usize,
    steps: usize,
    ending: Ending,
}

#[derive(Clone, Copy, Debug)]
enum Ending {
    Frees,
    LeavesResults,
    /// It keeps its memory and its tracker, and never reaches another checkpoint.
    Blocks,
}

fn habits() -> impl Strategy<Value = Vec<Habit>> {
    let ending = prop::sample::select(vec![Ending::Frees, Ending::LeavesResults, Ending::Blocks]);
    let habit =
        (prop_oneof![1..200 * KIB, 1..3 * MIB], prop_oneof![1..4usize, 1..200usize], ending);
    prop::collection::vec(
        habit.prop_map(|(step, steps, ending)| Habit { step, steps, ending }),
        1..9,
    )
}

/// Has threads with `habits` take `turns`. A request is admitted by a checkpoint, as `run` does it.
/// Returns the requests that are blocked or still running.
fn serve<'l, S: Tables>(
    tenant: &SimTracker<'l, S>,
    habits: &[Habit],
    turns: &[usize],
) -> Vec<Work<'l, S>> {
    let mut running: Vec<Option<Work<'l, S>>> = habits.iter().map(|_| None).collect();
    let mut blocked = Vec::new();
    for thread in turns.iter().map(|turn| turn % habits.len()) {
        let Habit { step, steps, ending } = habits[thread];
        let mut work = running[thread].take().unwrap_or_else(|| Work::holding(tenant, 0));
        if work.held.len() == 1 && work.tracker.checkpoint().is_err() {
            continue;
        }
        match (work.step(step).is_ok() && work.held.len() <= steps, ending) {
            (true, _) => running[thread] = Some(work),
            (false, Ending::Frees) => {}
            (false, Ending::LeavesResults) => work.leave_behind(),
            (false, Ending::Blocks) => blocked.push(work),
        }
    }
    blocked.into_iter().chain(running.into_iter().flatten()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_group_peaks_within_a_quarter_of_its_limit_and_no_unmarked_tracker_stays_stopped(
        habits in habits(),
        turns in prop::collection::vec(0..8usize, 380),
    ) {
        fn test<S: Tables>(tenant: &SimTracker<'_, S>, habits: &[Habit], turns: &[usize]) {
            let mut left = serve(tenant, habits, turns);
            let steps: usize = habits.iter().map(|habit| habit.step).sum();
            assert!(tenant.peak() <= LIMIT + LIMIT / 4 + steps, "{}", tenant.peak());
            left.iter_mut().for_each(|work| work.held.clear());
            tenant.set_limit(Some(LIMIT.max(tenant.used_exact())));
            for work in &left {
                assert!(!work.tracker.is_cancelled() && work.tracker.checkpoint().is_ok());
            }
        }
        in_every_storage!(test, &habits, &turns);
    }

    #[test]
    fn nobody_is_stopped_in_vain(
        small in prop::collection::vec(1..LIMIT / 100, 1..30),
        need in 1..LIMIT / 4,
    ) {
        fn test<S: Tables>(tenant: &SimTracker<'_, S>, small: &[usize], need: usize) {
            let together: usize = small.iter().sum();
            let _state = tenant.charge(LIMIT + need - together).unwrap();
            let work: Vec<_> = small.iter().map(|bytes| Work::holding(tenant, *bytes)).collect();
            _ = work[0].tracker.checkpoint();
            let stopped = work.iter().filter(|work| work.tracker.is_cancelled());
            let stopped: Vec<usize> = stopped.map(|work| work.tracker.used_exact()).collect();
            let freed: usize = stopped.iter().sum();
            if together * 2 <= need {
                assert_eq!(freed, 0);
            } else {
                assert!(freed >= need.min(together));
                assert!(freed - stopped.iter().min().unwrap() < need, "one victim too many");
            }
        }
        in_every_storage!(test, &small, need);
    }

    #[test]
    fn small_work_survives_beside_a_victim_that_is_unwinding(
        small in prop::collection::vec(1..LIMIT / 200, 1..20),
        victim in LIMIT..4 * LIMIT,
        pieces in 1..20usize,
    ) {
        fn test<S: Tables>(tenant: &SimTracker<'_, S>, small: &[usize], bytes: usize, pieces: usize) {
            let still: Vec<_> = small.iter().map(|bytes| Work::holding(tenant, *bytes)).collect();
            let mut victim = Work::holding(tenant, pieces);
            victim.held.extend((0..pieces).map(|_| victim.tracker.charge(bytes / pieces).unwrap()));
            assert!(still[0].tracker.checkpoint().is_ok() && victim.tracker.is_cancelled());
            while !victim.held.is_empty() {
                for (work, bytes) in still.iter().zip(small) {
                    assert_eq!(work.tracker.checkpoint(), Ok(()));
                    assert_eq!(Work::holding(tenant, 0).step(*bytes), Ok(()));
                }
                victim.held.pop();
            }
        }
        in_every_storage!(test, &small, victim, pieces);
    }
}
