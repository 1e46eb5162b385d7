//! The promises on machines far larger than the one that runs the tests.

use heapledger_core::{GIB, KIB, MIB};
use heapledger_tests::sim::{SimLedger, Thread};

const CPUS: usize = 64;
const THREADS: usize = 1000;
/// It is less than the default, which 16 threads with the widest windows do not use up.
const BUDGET: usize = MIB;
/// 95.25 MiB.
const BOUND: usize = CPUS * BUDGET + THREADS * 32 * KIB;

/// The greatest lag while every thread tries to hide charges, or frees.
///
/// Each takes small steps in turn, and its window widens until the budget stops that.
fn greatest_lag(budget: usize, frees: bool) -> usize {
    let ledger: Box<SimLedger> = Box::default();
    ledger.set_budget(budget, 32 * KIB);
    let (root, mut truth) = (ledger.root(), if frees { 8 * GIB } else { 0 });
    let tag = ledger.charge(truth).unwrap();
    let threads: Vec<Thread> =
        (0..THREADS).map(|index| Thread::on(&ledger, index % CPUS)).collect();
    let mut greatest = 0;
    let bytes = 4 * KIB;
    for _ in 0..400 {
        for thread in &threads {
            if frees {
                thread.run(|| ledger.credit(tag, bytes));
                truth -= bytes;
            } else {
                thread.run(|| ledger.charge(bytes)).unwrap();
                truth += bytes;
            }
            greatest = greatest.max(root.used().abs_diff(truth));
        }
    }
    assert_eq!(root.used_exact(), truth);
    greatest
}

#[test]
fn the_lag_comes_near_its_bound_in_each_direction_and_never_passes_it() {
    for frees in [false, true] {
        let lag = greatest_lag(BUDGET, frees);
        assert!((BOUND / 2..=BOUND).contains(&lag), "{lag} of {BOUND}");
    }
}

#[test]
fn with_the_budget_off_the_lag_passes_that_bound() {
    for frees in [false, true] {
        assert!(greatest_lag(0, frees) > 2 * BOUND);
    }
}

#[test]
fn a_limit_is_exact_with_256_cpus_and_10_000_threads() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = ledger.root().child("tenant").limit(64 * MIB + 100).build().unwrap();
    let mut threads: Vec<Thread> =
        (0..10_000).map(|index| Thread::on(&ledger, index % 256)).collect();
    let (mut charges, mut refused) = (Vec::new(), Vec::new());
    while !threads.is_empty() {
        refused.extend(threads.extract_if(.., |thread| {
            thread.run(|| tenant.try_charge(256)).map(|charge| charges.push(charge)).is_err()
        }));
    }
    assert_eq!((tenant.used_exact(), tenant.peak()), (64 * MIB, 64 * MIB));
    assert_eq!((charges.len(), tenant.refusals()), (64 * MIB / 256, 10_000));
}
