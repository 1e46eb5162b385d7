//! The per-CPU budget and the cap (promise 5).

use heapledger_core::{Batched, KIB, MIB, Storage, Tag};
use heapledger_tests::sim::{SimLedger, Thread};

const K: isize = KIB as isize;

/// A ledger with a budget of `budget` KiB, and 1 MiB already published for threads to free.
fn with_budget(budget: usize) -> SimLedger {
    let ledger = <SimLedger>::new();
    ledger.set_budget(budget * KIB, 32 * KIB);
    ledger.charge(MIB).unwrap();
    ledger
}

/// Charges the root `kib` KiB on `thread`, or frees that much if it is negative.
fn shift<S: Storage>(ledger: &SimLedger<S>, thread: &Thread<S>, kib: isize) {
    thread.run(|| match usize::try_from(kib * K) {
        Ok(bytes) => _ = ledger.charge(bytes).unwrap(),
        Err(_) => ledger.credit(Tag::default(), (-kib * K) as usize),
    });
}

#[test]
fn a_deferred_free_does_not_admit_a_deferred_charge() {
    let ledger = with_budget(40);
    let [freeing, charging] = [(); 2].map(|()| [0; 3].map(|cpu| Thread::on(&ledger, cpu)));
    (0..40).flat_map(|_| &freeing).for_each(|thread| shift(&ledger, thread, -1));
    (0..70).flat_map(|_| &charging).for_each(|thread| shift(&ledger, thread, 1));
    drop(freeing);
    assert!((MIB + 90 * KIB).abs_diff(ledger.root().used()) <= (40 + 3 * 32) * KIB);
}

#[test]
fn both_sides_have_the_same_bound() {
    for kib in [1, -1] {
        let ledger = with_budget(128);
        let threads = [0; 2].map(|cpu| Thread::on(&ledger, cpu));
        let lags = (1..1000).map(|steps| {
            shift(&ledger, &threads[steps % 2], kib);
            ledger.root().used().abs_diff(MIB.wrapping_add_signed(steps as isize * kib * K))
        });
        let greatest = lags.max().unwrap();
        assert!((2 * 32 * KIB + 1..=(128 + 2 * 32) * KIB).contains(&greatest), "{greatest}");
    }
}

#[test]
fn a_refusal_loses_nothing_that_was_deferred() {
    let ledger = <SimLedger>::new();
    ledger.root().set_limit(Some(16 * MIB));
    let thread = Thread::on(&ledger, 0);
    shift(&ledger, &thread, 60);
    thread.run(|| ledger.try_charge(16 * MIB)).unwrap_err();
    assert_eq!(ledger.root().used_exact(), 60 * KIB);
}

#[test]
fn cap_zero_defers_nothing() {
    let ledger = <SimLedger>::new();
    let exact = ledger.root().child("exact").cap(0).build().unwrap();
    let thread = Thread::on(&ledger, 0);
    let held = thread.run(|| exact.charge(1).unwrap());
    assert_eq!(exact.used(), 1);
    thread.run(|| drop(held));
    assert_eq!(exact.used(), 0);
}

#[test]
fn parked_threads_do_not_multiply_the_lag() {
    let ledger = <SimLedger>::new();
    let threads: Vec<_> = (0..1000).map(|index| Thread::on(&ledger, index % 4)).collect();
    for thread in &threads {
        thread.run(|| (0..768).for_each(|_| _ = ledger.charge(4 * KIB).unwrap()));
    }
    let lag = 3000 * MIB - ledger.root().used();
    assert_eq!(ledger.root().used_exact(), 3000 * MIB);
    assert!((24 * MIB..=63 * MIB + 256 * KIB).contains(&lag), "{lag}");
}

#[test]
fn an_unknown_cpu_flushes() {
    let ledger = SimLedger::<Batched<1, 1, 32>>::new();
    let thread = Thread::on(&ledger, 40);
    shift(&ledger, &thread, 64);
    assert_eq!(ledger.root().used(), 64 * KIB);
    thread.migrate(None);
    shift(&ledger, &thread, 64);
    assert_eq!(ledger.root().used(), 128 * KIB);
}
