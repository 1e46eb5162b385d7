//! Races of what kernels use: the check for impossible credits, and handing bytes to a parent.

use heapledger_core::{Batched, Owners};
use heapledger_loom_tests::{Small, Thread, model};

/// The charge may slip past the recall, so that the node knows nothing of the bytes being freed.
#[test]
fn a_free_of_a_charge_that_a_recall_missed_is_not_impossible() {
    model::<Small>(|ledger| {
        let query = ledger.root().child("query").build().unwrap();
        let owner = Thread::on(0);
        let tag = owner.run(|| {
            drop(ledger.swap_scope(query.clone().into()));
            ledger.charge(1).unwrap()
        });
        let racer = owner.spawn(|| ledger.charge(30).unwrap());
        ledger.flush();
        let (_, owner) = racer.join();
        ledger.credit(tag, 31);
        assert_eq!((ledger.impossible_credits(), query.used_exact()), (0, 0));
        owner.run(|| ledger.end_context());
    });
}

#[test]
fn handing_to_a_parent_against_its_last_handle() {
    model::<Batched<3, 2, 2, Owners<6>>>(|ledger| {
        let parent = ledger.root().child("parent").build().unwrap();
        let tag = Thread::on(0).run(|| {
            let tag = parent.child("gone").build().unwrap().scope(|| ledger.charge(40)).unwrap();
            ledger.end_context();
            tag
        });
        let handing = Thread::on(1).spawn(move || ledger.hand_to_parent(tag, 40));
        drop(parent);
        let (tag, handing) = handing.join();
        assert_eq!(ledger.root().used_exact(), 40);
        handing.run(|| {
            ledger.credit(tag, 40);
            ledger.end_context();
        });
        let snapshot = ledger.root().snapshot();
        assert_eq!((snapshot.used, snapshot.unnamed, ledger.impossible_credits()), (0, 0, 0));
    });
}
