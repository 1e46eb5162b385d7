//! `run_strict` fails exactly if its own tracker passed its limit (promise 4).

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use heapledger_core::{Error, Fixed, KIB, MIB, Storage};
use heapledger_tests::sim::{SimGrowing, SimLedger, SimTracker, Thread};

use crate::child;

fn run_strict<S: Storage>(tracker: &SimTracker<'_, S>, work: impl FnOnce()) -> Result<(), Error> {
    let run = pin!(tracker.run_strict(async { work() }));
    let Poll::Ready(outcome) = run.poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("the work has nothing to wait for")
    };
    outcome
}

#[test]
fn buffers_that_other_threads_free_do_not_fail_work_within_its_limit() {
    const CHUNK: usize = 32 * KIB;
    for (helpers, table) in [(2, 16 * MIB / 10 * 9), (16, 8 * MIB), (16, 16 * MIB - CHUNK)] {
        let ledger = <SimLedger>::new();
        let helpers: Vec<_> = (0..helpers).map(|cpu| Thread::on(&ledger, cpu)).collect();
        let request = child(&ledger.root(), "request", Some(16 * MIB));
        let work = || {
            let _table = request.charge(table).unwrap();
            for helper in helpers.iter().cycle().take(2000) {
                let chunk = request.charge(CHUNK).unwrap();
                helper.run(|| drop(chunk));
            }
        };
        assert_eq!(Thread::on(&ledger, 0).run(|| run_strict(&request, work)), Ok(()));
    }
}

#[test]
fn neither_a_reset_nor_an_older_peak_hides_an_overrun() {
    let ledger = <SimLedger>::new();
    let request = child(&ledger.root(), "request", Some(16 * MIB));
    Thread::on(&ledger, 0).run(|| {
        for (bytes, resets) in [(160 * MIB, true), (40 * MIB, false), (20 * MIB, false)] {
            let outcome = run_strict(&request, || {
                drop(request.charge(bytes));
                resets.then(|| request.reset_peak());
            });
            assert!(matches!(outcome, Err(Error::OverLimit { used, limit, .. }) if used > limit));
        }
    });
}

#[test]
fn a_childs_overrun_is_not_its_parents() {
    let ledger = <SimLedger>::new();
    let session = child(&ledger.root(), "session", Some(8 * MIB));
    let request = child(&session, "request", Some(MIB));
    Thread::on(&ledger, 0).run(|| {
        drop(session.charge(9 * MIB));
        assert_eq!(run_strict(&session, || drop(request.charge(2 * MIB))), Ok(()));
    });
}

/// Runs one tracker again and again, while four threads charge it and its child, and free for each other.
fn check_random_runs<'l, S: Storage>(
    ledger: &'l SimLedger<S>,
    build: impl Fn(&SimTracker<'l, S>) -> SimTracker<'l, S>,
) {
    const LIMIT: usize = 100 * KIB;
    let request = build(&ledger.root());
    let owners = [build(&request), request.clone()];
    request.set_limit(Some(LIMIT));
    let threads = [0, 0, 1, 2].map(|cpu| Thread::on(ledger, cpu));
    let mut seed = 1_u64;
    let mut below = |bound: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % bound
    };
    let (mut held, mut used, mut failures) = (Vec::new(), 0, 0);
    for run in 0..4000 {
        // The work climbs to within a byte of the limit, or stops far short of it.
        let top = [LIMIT / 2, LIMIT - 1, LIMIT, LIMIT + 1][below(4)];
        let work = || {
            for _ in 0..below(3) + 1 {
                while used < top {
                    let bytes = (1 + below(KIB)).min(top - used);
                    held.push(threads[below(4)].run(|| owners[below(2)].charge(bytes).unwrap()));
                    used += bytes;
                }
                for _ in 0..(1 + below(300)).min(held.len()) {
                    let charge = held.swap_remove(below(held.len()));
                    used -= charge.bytes();
                    threads[below(4)].run(|| drop(charge));
                }
            }
        };
        let outcome = threads[run % 4].run(|| run_strict(&request, work));
        assert_eq!(outcome.is_err(), top > LIMIT, "run {run} reached {top}: {outcome:?}");
        failures += usize::from(outcome.is_err());
    }
    assert!(failures > 500);
}

#[test]
fn random_runs_fail_exactly_if_they_pass_the_limit_by_a_byte() {
    check_random_runs(&SimLedger::<SimGrowing>::new(), |it| it.child("t").build().unwrap());
    check_random_runs(&SimLedger::<Fixed<3>>::new(), |it| it.child("t").build().unwrap());
}
