//! Nodes that are reused, and tables that grow (promise 8).

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;

use heapledger_core::{Batched, Error, Plain, Tracked};
use heapledger_loom_tests::{ModelTracker, Small, Thread, Wide, long_model, model};

/// Room for one tracker beneath the root.
type OneNode = Batched<2, 2, 2>;

#[test]
fn the_last_free_against_the_last_handle_against_reuse() {
    long_model::<OneNode>(|ledger| {
        let root = ledger.root();
        let old = root.child("old").build().unwrap();
        let freeing = Thread::on(0);
        let tag = freeing.run(|| old.scope(|| ledger.charge(40))).unwrap();
        let freeing = freeing.spawn(move || ledger.credit(tag, 40));
        let dropping = Thread::on(1).spawn(move || assert_eq!(old.name(), "old"));
        let early = root.child("new").build();
        freeing.join();
        dropping.join();
        let new = early.or_else(|error| {
            assert_eq!(error, Error::TableFull);
            root.child("new").build()
        });
        let new = new.unwrap();
        assert_eq!((new.name(), new.used_exact(), new.peak(), root.used_exact()), ("new", 0, 0, 0));
    });
}

#[test]
fn a_last_free_far_past_its_window_against_reuse() {
    const BYTES: usize = 6 << 20;
    for has_lease in [false, true] {
        long_model::<OneNode>(move |ledger| {
            let (root, freeing) = (ledger.root(), Thread::on(0));
            let old = root.child("old").build().unwrap();
            let tag = Thread::on(1).run(|| old.scope(|| ledger.charge(BYTES))).unwrap();
            freeing.run(|| {
                drop(if has_lease { &old } else { &root }.charge(7));
                ledger.credit(tag, 1);
            });
            drop(old);
            let freeing = freeing.spawn(move || ledger.credit(tag, BYTES - 1));
            let early = root.child("new").build();
            freeing.join();
            let new = early.or_else(|_| root.child("new").build()).unwrap();
            assert_eq!((new.used_exact(), new.peak(), root.used_exact()), (0, 0, 0));
        });
    }
}

#[test]
fn a_charge_through_the_last_handle_keeps_the_node() {
    model::<OneNode>(|ledger| {
        let old = ledger.root().child("old").build().unwrap();
        let racer = Thread::on(0).spawn(move || old.scope(|| ledger.charge(40)).unwrap());
        assert_eq!(ledger.root().child("new").build(), Err(Error::TableFull));
        racer.join();
    });
}

#[test]
fn a_last_free_beside_an_idle_lease_against_reuse() {
    model::<OneNode>(|ledger| {
        let (root, idle) = (ledger.root(), Thread::on(0));
        let old = root.child("old").cap(40).build().unwrap();
        // The charge stays deferred, so the free takes the node's count below 0.
        let last = idle.run(|| old.checkpoint().and_then(|()| old.charge(40))).unwrap();
        drop(old);
        let freeing = Thread::on(1).spawn(move || {
            drop(last);
            ledger.end_context();
        });
        let early = root.child("new").build();
        freeing.join();
        let new = early.or_else(|_| root.child("new").build()).unwrap();
        let _first = new.charge(10).unwrap();
        assert_eq!((new.used(), new.peak(), root.used_exact()), (10, 10, 10));
    });
}

#[test]
fn a_reader_of_the_name_is_done_before_its_node_is_reused() {
    model::<OneNode>(|ledger| {
        let old = ledger.root().child("old").build().unwrap();
        let theirs = old.clone();
        let racer = Thread::on(0).spawn(move || assert_eq!(theirs.name(), "old"));
        drop(old);
        let new = ledger.root().child("new").build();
        racer.join();
        assert!(
            new.is_ok_and(|new| new.name() == "new") || ledger.root().child("new").build().is_ok()
        );
    });
}

/// Checks that the node is, or can be, a new tracker's, and that its one handle alone keeps it.
fn assert_sole_handle(root: &ModelTracker<OneNode>, early: Result<ModelTracker<OneNode>, Error>) {
    let new = early.or_else(|_| root.child("new").build()).unwrap();
    assert_eq!(root.child("newer").build(), Err(Error::TableFull));
    drop(new);
    root.child("newer").build().unwrap();
}

#[test]
fn two_threads_grow_the_table_of_trackers() {
    long_model::<Wide>(|ledger| {
        let racer = loom::thread::Builder::new().stack_size(1 << 15);
        let racer = racer.spawn(|| ledger.root().child("theirs").build().unwrap()).unwrap();
        let mine = ledger.root().child("mine").build().unwrap();
        let theirs = racer.join().unwrap();
        assert_eq!((mine.name(), theirs.name()), ("mine", "theirs"));
    });
}

/// Hands out one address, behind which there is no memory. Large blocks have no tag to write.
struct Address(usize);

// SAFETY: it is not a real allocator, and the model never touches its blocks.
unsafe impl GlobalAlloc for Address {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        ptr::without_provenance_mut(self.0)
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[test]
fn two_threads_map_the_owners_of_large_blocks() {
    long_model::<Wide>(|ledger| {
        let layout = Layout::new::<[u8; 4096]>();
        let heaps = [4096, 8192].map(|address| Tracked::with(ledger, Plain(Address(address))));
        let racers = heaps.map(|heap| {
            let (owner, thread) = (ledger.root().child("owner").build().unwrap(), Thread::on(0));
            thread.run(|| {
                drop(ledger.swap_scope(owner.clone().into()));
                drop(owner.charge(1));
            });
            (owner, thread, heap)
        });
        let racers = racers.map(|(owner, thread, heap)| {
            // SAFETY: the size is not 0.
            thread.spawn(move || (owner, unsafe { heap.alloc(layout) }.addr(), heap))
        });
        for ((owner, block, heap), _) in racers.map(|racer| racer.join()) {
            assert_eq!(owner.used_exact(), 4096);
            // SAFETY: the block is this heap's.
            unsafe { heap.dealloc(ptr::without_provenance_mut(block), layout) };
            assert_eq!(owner.used_exact(), 0);
        }
    });
}

/// A coroutine can leave a scope behind. Its id is then stale, and the next tracker gets that id.
#[test]
fn a_stale_scope_against_the_reuse_of_its_node() {
    for charges in [false, true] {
        model::<OneNode>(move |ledger| {
            let (root, thread) = (ledger.root(), Thread::on(0));
            let old = root.child("old").build().unwrap();
            thread.run(|| {
                let left_behind = old.scope(|| ledger.swap_scope(root.clone().into()));
                drop((old, ledger.swap_scope(left_behind)));
            });
            let racer = thread.spawn(move || match charges {
                true => ledger.credit(ledger.try_charge(8).unwrap(), 8),
                false => assert!(["root", "new"].contains(&ledger.current().name())),
            });
            let early = root.child("new").build();
            racer.join();
            assert_eq!((root.used_exact(), ledger.impossible_credits()), (0, 0));
            assert_sole_handle(&root, early);
        });
    }
}

/// While the first build has read the top of the free list, the racer pops two and pushes one back.
#[test]
fn the_free_lists_give_no_node_or_id_to_two_trackers() {
    long_model::<Small>(|ledger| {
        let build = |name| ledger.root().child(name).build().unwrap();
        drop(["a", "b", "c"].map(build));
        let racer = Thread::on(0).spawn(move || {
            let (_first, second) = (build("first"), build("second"));
            second
        });
        let mine = build("mine");
        let (second, _) = racer.join();
        let last = build("last");
        assert_eq!([&mine, &second, &last].map(|it| it.name()), ["mine", "second", "last"]);
        assert_eq!(ledger.root().child("extra").build(), Err(Error::TableFull));
    });
}

#[test]
fn a_build_that_takes_a_node_which_was_just_freed_sees_its_link() {
    model::<Small>(|ledger| {
        let build = |name| ledger.root().child(name).build().unwrap();
        let [stays, goes, gone] = ["stays", "goes", "gone"].map(build);
        drop(gone);
        let racer = Thread::on(0).spawn(move || drop(goes));
        let first = build("first");
        racer.join();
        let second = build("second");
        assert_eq!([&stays, &first, &second].map(|it| it.name()), ["stays", "first", "second"]);
    });
}
