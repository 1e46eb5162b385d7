//! Dropped trackers that are retired while their blocks are being freed (promise 8).

use heapledger_core::{Batched, Ledger, Owners, Storage, Tag};
use heapledger_loom_tests::{Loom, ModelTracker, Thread, Wide, long_model};

/// Room for two trackers beneath the root. A build that finds both taken retires a dropped one.
type Kernel = Batched<3, 2, 2, Owners<6>>;

/// A tag for `bytes` of `owner`, on which no lease is left.
pub fn charged<S: Storage>(ledger: &Ledger<Loom, S>, owner: &ModelTracker<S>, bytes: usize) -> Tag {
    Thread::on(0).run(|| {
        let tag = owner.scope(|| ledger.charge(bytes)).unwrap();
        ledger.end_context();
        tag
    })
}

/// A context whose lease on the root can defer frees, and in which the root holds 200 more bytes.
fn with_root_lease(ledger: &Ledger<Loom, Wide>) -> Thread {
    let thread = Thread::on(1);
    thread.run(|| ledger.charge(400).map(|tag| ledger.credit(tag, 200))).unwrap();
    thread
}

/// Checks that only the root's own `bytes` are left, and that new trackers start clean. It is a macro
/// because the type of a name depends on the storage.
macro_rules! assert_left {
    ($ledger:expr, $bytes:expr) => {
        let root = $ledger.root();
        assert_eq!((root.used_exact(), $ledger.impossible_credits()), ($bytes, 0));
        let new = ["one", "other"].map(|name| root.child(name).build().unwrap());
        assert_eq!([new[0].name(), new[1].name()], ["one", "other"]);
        assert_eq!(new.each_ref().map(|it| (it.used_exact(), it.peak())), [(0, 0); 2]);
        let snapshot = root.snapshot();
        assert_eq!((snapshot.unnamed, snapshot.unnamed_bytes), (0, 0));
    };
}

#[test]
fn the_last_handle_against_a_free() {
    for bytes in [1, 30] {
        long_model::<Wide>(move |ledger| {
            let old = ledger.root().child("old").build().unwrap();
            let tag = charged(ledger, &old, 40);
            let freeing = with_root_lease(ledger).spawn(move || ledger.credit(tag, bytes));
            drop(old);
            let ((), freeing) = freeing.join();
            assert_eq!(ledger.root().used_exact(), 240 - bytes);
            freeing.run(|| {
                ledger.credit(tag, 40 - bytes);
                ledger.end_context();
            });
            assert_left!(ledger, 200);
        });
    }
}

#[test]
fn the_last_handle_against_the_last_free_and_the_reuse_of_the_id() {
    long_model::<Wide>(|ledger| {
        let old = ledger.root().child("old").build().unwrap();
        let tag = charged(ledger, &old, 40);
        let racer = with_root_lease(ledger).spawn(move || {
            ledger.credit(tag, 40);
            ledger.root().child("new").build().unwrap()
        });
        drop(old);
        let (new, thread) = racer.join();
        assert_eq!((new.name(), new.depth()), ("new", 1));
        drop(new);
        thread.run(|| ledger.end_context());
        assert_left!(ledger, 200);
    });
}

#[test]
fn the_last_handles_of_an_owner_and_its_parent_against_a_free_with_no_lease() {
    long_model::<Wide>(|ledger| {
        let parent = ledger.root().child("parent").build().unwrap();
        let old = parent.child("old").build().unwrap();
        let (tag, freeing) = (charged(ledger, &old, 40), Thread::on(1));
        freeing.run(|| ledger.end_context());
        let freeing = freeing.spawn(move || ledger.credit(tag, 40));
        drop((old, parent));
        freeing.join();
        assert_left!(ledger, 0);
    });
}

#[test]
fn two_last_frees_beneath_a_retired_parent() {
    long_model::<Wide>(|ledger| {
        let parent = ledger.root().child("parent").build().unwrap();
        let tags = [(); 2].map(|()| charged(ledger, &parent.child("old").build().unwrap(), 40));
        drop(parent);
        let freeing = with_root_lease(ledger).spawn(move || ledger.credit(tags[0], 40));
        ledger.credit(tags[1], 40);
        freeing.join();
        assert_left!(ledger, 200);
    });
}

#[test]
fn the_last_handle_against_a_walk_that_takes_another_and_charges() {
    long_model::<Wide>(|ledger| {
        let (old, walking) = (ledger.root().child("old").build().unwrap(), Thread::on(1));
        walking.run(|| ledger.flush());
        let walking = walking.spawn(move || {
            let found = ledger.root().children().next();
            found.map(|found| found.scope(|| ledger.charge(8).unwrap()))
        });
        drop(old);
        let (tag, walking) = walking.join();
        walking.run(|| ledger.end_context());
        assert_eq!(ledger.root().used_exact(), tag.map_or(0, |_| 8));
        tag.inspect(|tag| ledger.credit(*tag, 8));
        assert_left!(ledger, 0);
    });
}

/// A dropped tracker's last 40 bytes, and a context whose lease on that tracker can defer their free.
fn with_lease_on(ledger: &Ledger<Loom, Kernel>, owner: ModelTracker<Kernel>) -> (Thread, Tag) {
    let (tag, thread) = (charged(ledger, &owner, 41), Thread::on(1));
    thread.run(|| ledger.credit(tag, 1));
    (thread, tag)
}

#[test]
fn a_late_free_in_a_lease_that_a_build_detaches() {
    long_model::<Kernel>(|ledger| {
        let root = ledger.root();
        let (thread, tag) = with_lease_on(ledger, root.child("old").build().unwrap());
        let stays = root.child("stays").build().unwrap();
        let racer = thread.spawn(move || ledger.credit(tag, 40));
        let new = root.child("new").build();
        racer.join().1.run(|| ledger.end_context());
        assert!(new.iter().all(|new| new.used_exact() == 0));
        drop((stays, new));
        assert_left!(ledger, 0);
    });
}

/// The parent's recall may see the free that the owner's recall missed.
#[test]
fn a_late_free_beneath_a_parent_that_is_detached_too() {
    long_model::<Kernel>(|ledger| {
        let root = ledger.root();
        let owner = root.child("parent").build().unwrap().child("old").build().unwrap();
        let (thread, tag) = with_lease_on(ledger, owner);
        let racer = thread.spawn(move || ledger.credit(tag, 40));
        let new = ["one", "other"].map(|name| root.child(name).build());
        racer.join().1.run(|| ledger.end_context());
        for snapshot in new.iter().flatten().map(|new| new.snapshot()) {
            assert_eq!((snapshot.used, snapshot.unnamed, snapshot.unnamed_bytes), (0, 0, 0));
        }
        assert_eq!((root.used_exact(), ledger.impossible_credits()), (0, 0));
    });
}
