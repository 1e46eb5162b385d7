//! The victim rule's races (promise 4).

use heapledger_core::{Cause, Error, Fixed};
use heapledger_loom_tests::{Thread, long_model, model};
use loom::future::block_on;

#[test]
fn two_checkpoints_choose_one_victim_and_neither_finds_the_tenant_full() {
    long_model::<Fixed<3>>(|ledger| {
        ledger.root().set_limit(Some(1000));
        let [large, small] =
            ["large", "small"].map(|name| ledger.root().child(name).build().unwrap());
        let _held = [large.charge(900).unwrap(), small.charge(110).unwrap()];
        let rival = small.clone();
        let racer = Thread::on(0).spawn(move || rival.checkpoint());
        assert_eq!((small.checkpoint(), racer.join().0), (Ok(()), Ok(())));
        assert!(large.is_cancelled() && ledger.root().totals().cancellations == 1);
    });
}

#[test]
fn resuming_a_stopped_leaf_does_not_undo_its_cancellation() {
    model::<Fixed<2>>(|ledger| {
        ledger.root().set_limit(Some(100));
        let leaf = ledger.root().child("leaf").build().unwrap();
        assert!(leaf.charge(200).and_then(|_held| leaf.checkpoint()).is_err());
        let resuming = leaf.clone();
        let racer = Thread::on(0).spawn(move || resuming.is_cancelled());
        leaf.cancel();
        racer.join();
        assert!(matches!(leaf.checkpoint(), Err(Error::Cancelled { cause: Cause::Requested, .. })));
    });
}

/// If the wake-up were lost, or the victim ran on, loom would report a deadlock.
#[test]
fn a_victim_that_is_about_to_wait_hears_of_its_stop() {
    model::<Fixed<2>>(|ledger| {
        ledger.root().set_limit(Some(100));
        let leaf = ledger.root().child("leaf").build().unwrap();
        let _held = leaf.charge(200).unwrap();
        let stopped = leaf.cancelled();
        let racer = Thread::on(0).spawn(move || block_on(stopped));
        assert_eq!(leaf.checkpoint(), Err(racer.join().0));
    });
}
