//! Credits that are in doubt or wrong, and handing bytes to a parent.

use heapledger_core::Tag;
use heapledger_loom_tests::{Small, Thread, Wide, long_model, model};

use crate::retirement::charged;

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
    long_model::<Wide>(|ledger| {
        let parent = ledger.root().child("parent").build().unwrap();
        let tag = charged(ledger, &parent.child("gone").build().unwrap(), 40);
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

#[test]
fn a_credit_under_a_stale_tag_against_the_reuse_of_its_id() {
    long_model::<Small>(|ledger| {
        let root = ledger.root();
        let (_held, parent) = (root.charge(100), root.child("parent").build().unwrap());
        let stale = Tag::from(root.child("old").build().unwrap().id());
        let racer = Thread::on(0).spawn(move || ledger.credit(stale, 8));
        let new = parent.child("new").build().unwrap();
        racer.join();
        assert_eq!((new.path().as_str(), new.used_exact()), ("root/parent/new", 0));
        assert_eq!(root.used_exact(), 92 + 8 * ledger.impossible_credits());
    });
}

/// The two wrong credits add up to the whole range of a record's count.
#[test]
fn wrong_credits_against_the_last_free_do_not_free_an_id_twice() {
    const HALF: usize = 1 << (usize::BITS - 2);
    long_model::<Wide>(|ledger| {
        let build = |name| ledger.root().child(name).build().unwrap();
        let tag = charged(ledger, &build("old"), HALF);
        let racer = loom::thread::Builder::new().stack_size(1 << 15);
        let racer = racer.spawn(move || (0..2).for_each(|_| ledger.credit(tag, HALF))).unwrap();
        ledger.credit(tag, HALF);
        racer.join().unwrap();
        let new = ["one", "other"].map(build);
        assert_eq!([new[0].name(), new[1].name()], ["one", "other"]);
    });
}
