//! Exact limits under real races.

use std::sync::Barrier;
use std::thread;

use heapledger::{GIB, KIB, MIB};

use crate::tracker;

fn fill(limit: usize, threads: usize) {
    let tenant = tracker(limit);
    let query = tenant.child("query").build().unwrap();
    let (start, full) = (Barrier::new(threads), Barrier::new(threads));
    let ledger = heapledger::ledger();
    let charge_until_refused = || {
        start.wait();
        let (mut granted, mut tag) = (0, Default::default());
        query.scope(|| {
            while let Ok(owner) = ledger.try_charge(256) {
                (granted, tag) = (granted + 256, owner);
            }
            // Nobody leaves, and so publishes, until all have been refused.
            full.wait();
        });
        ledger.credit(tag, granted);
        granted
    };
    let granted: usize = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(charge_until_refused)).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    assert_eq!((granted, tenant.peak(), tenant.used_exact()), (limit, limit, 0));
    assert_eq!(tenant.refusals(), threads);
}

#[test]
#[cfg_attr(target_os = "wasi", ignore = "needs threads")]
fn eight_threads_fill_64_kib_exactly() {
    (0..50).for_each(|_| fill(64 * KIB, 8));
}

#[test]
#[cfg_attr(target_os = "wasi", ignore = "needs threads")]
fn sixty_four_threads_fill_16_mib_exactly() {
    fill(16 * MIB, 64);
}

#[test]
#[cfg_attr(target_os = "wasi", ignore = "needs threads")]
fn a_thousand_threads_fill_1_gib_exactly() {
    fill(GIB, 1000);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "needs unwinding")]
fn a_panic_in_a_full_tracker_with_a_threshold_keeps_its_message() {
    let full = heapledger::root().child("full").limit(0).refuse_from(0).build().unwrap();
    let fail = || full.scope(|| panic!("row {}", std::hint::black_box(7)));
    let payload = std::panic::catch_unwind(fail).unwrap_err();
    assert_eq!(payload.downcast_ref::<String>().unwrap(), "row 7");
}
