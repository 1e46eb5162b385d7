//! Slots that are reused, and tables that grow (promise 8).

use std::alloc::{GlobalAlloc, Layout};
use std::ptr;
use std::sync::Arc;

use heapledger_core::{Batched, Error, Growing, Plain, Tracked};
use heapledger_loom_tests::{ModelTracker, SystemPages, Thread, model};
use loom::sync::mpsc;

/// Room for one tracker beneath the root.
type OneSlot = Batched<2, 2, 2>;

#[test]
fn the_last_free_against_the_last_handle_against_reuse() {
    model::<OneSlot>(|ledger| {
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
fn a_last_free_far_past_the_edge_against_reuse() {
    const BYTES: usize = 6 << 20;
    for in_lane in [false, true] {
        model::<OneSlot>(move |ledger| {
            let (root, freeing) = (ledger.root(), Thread::on(0));
            let old = root.child("old").build().unwrap();
            let tag = Thread::on(1).run(|| old.scope(|| ledger.charge(BYTES))).unwrap();
            freeing.run(|| {
                drop(if in_lane { &root } else { &old }.charge(7));
                ledger.credit(tag, 1);
            });
            drop(old);
            let freeing = freeing.spawn(move || ledger.credit(tag, BYTES - 1));
            let early = root.child("new").build();
            freeing.join();
            ledger.audit().check().unwrap();
            let new = early.or_else(|_| root.child("new").build()).unwrap();
            assert_eq!((new.used_exact(), new.peak(), root.used_exact()), (0, 0, 0));
        });
    }
}

#[test]
fn a_charge_through_the_last_handle_keeps_the_slot() {
    model::<OneSlot>(|ledger| {
        let old = ledger.root().child("old").build().unwrap();
        let racer = Thread::on(0).spawn(move || old.scope(|| ledger.charge(40)).unwrap());
        assert_eq!(ledger.root().child("new").build(), Err(Error::TableFull));
        racer.join();
    });
}

#[test]
fn a_last_free_that_zeroes_held_beside_a_lease_against_reuse() {
    model::<OneSlot>(|ledger| {
        let (root, idle) = (ledger.root(), Thread::on(0));
        let old = root.child("old").cap(40).build().unwrap();
        // The charge fills its allowance and stays deferred, so publishing the free leaves 0.
        let last = idle.run(|| old.charge(40)).unwrap();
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
fn a_charge_without_a_lease_after_the_unlocked_test_keeps_the_slot() {
    model::<OneSlot>(|ledger| {
        let (root, thread) = (ledger.root(), Thread::on(0));
        let old = root.child("old").limit(1600).build().unwrap();
        // After a recall that the limit forced, the tracker grants no lease for a while.
        thread.run(|| drop(old.charge(1)));
        drop(old.try_charge(1600).unwrap());
        thread.run(|| ledger.checkpoint()).unwrap();
        let racer = thread.spawn(move || old.scope(|| ledger.charge(40)).unwrap());
        assert_eq!(root.child("new").build(), Err(Error::TableFull));
        racer.join();
    });
}

#[test]
fn a_reader_of_the_name_is_done_before_its_slot_is_reused() {
    model::<OneSlot>(|ledger| {
        let old = ledger.root().child("old").build().unwrap();
        let racer = Thread::on(0).spawn(move || assert_eq!(old.name(), "old"));
        let new = ledger.root().child("new").build();
        racer.join();
        assert!(
            new.is_ok_and(|new| new.name() == "new") || ledger.root().child("new").build().is_ok()
        );
    });
}

#[test]
fn a_scope_that_is_swapped_out_keeps_the_slot() {
    model::<OneSlot>(|ledger| {
        let root = ledger.root();
        let old = root.child("old").build().unwrap();
        let racer = Thread::on(0).spawn(move || {
            let parked = old.scope(|| ledger.swap_scope(ledger.root().into()));
            drop(old);
            drop(ledger.swap_scope(parked));
            assert_eq!(ledger.current().name(), "old");
            ledger.end_context();
        });
        let early = root.child("new").build();
        racer.join();
        assert_sole_handle(&root, early);
    });
}

/// A context on which two fibers take turns, without swapping their scopes.
struct Shared(Thread);

// SAFETY: the fibers hand it over through channels, so only one is in the ledger at a time.
unsafe impl Sync for Shared {}

#[test]
fn a_scope_that_a_nested_one_outlives_keeps_the_slot() {
    model::<OneSlot>(|ledger| {
        let (root, shared) = (ledger.root(), Arc::new(Shared(Thread::on(0))));
        let old = root.child("old").build().unwrap();
        let ((has_entered, entered), (may_leave, leave)) = (mpsc::channel(), mpsc::channel());
        let theirs = shared.clone();
        let fiber = move || {
            theirs.0.run(|| {
                ledger
                    .root()
                    .scope(|| has_entered.send(()).map(|()| leave.recv()))
                    .unwrap()
                    .unwrap();
                assert_eq!(ledger.current().name(), "old");
                ledger.end_context();
            });
        };
        let (racer, _) =
            shared.0.run(|| old.scope(|| (Thread::on(0).spawn(fiber), entered.recv())));
        may_leave.send(()).unwrap();
        drop(old);
        let early = root.child("new").build();
        racer.join();
        assert_sole_handle(&root, early);
    });
}

/// Checks that the slot is, or can be, a new tracker's, and that its one handle alone keeps it.
fn assert_sole_handle(root: &ModelTracker<OneSlot>, early: Result<ModelTracker<OneSlot>, Error>) {
    let new = early.or_else(|_| root.child("new").build()).unwrap();
    assert_eq!(root.child("newer").build(), Err(Error::TableFull));
    drop(new);
    root.child("newer").build().unwrap();
}

#[test]
fn two_threads_grow_the_table_of_trackers() {
    model::<Growing<SystemPages>>(|ledger| {
        let racer = loom::thread::Builder::new().stack_size(1 << 15);
        let racer = racer.spawn(|| ledger.root().child("theirs").build().unwrap()).unwrap();
        let mine = ledger.root().child("mine").build().unwrap();
        let theirs = racer.join().unwrap();
        assert_eq!((mine.name(), theirs.name()), ("mine", "theirs"));
    });
}

#[test]
fn a_table_that_has_just_grown_is_read_without_a_lock() {
    model::<Growing<SystemPages>>(|ledger| {
        let racer = Thread::on(1).spawn(|| {
            assert!([(0, 0), (40_000, 0)].contains(&ledger.audit().deferred_on(0)));
        });
        // Deferring more than the buffer makes room for the thread's CPU.
        Thread::on(0).run(|| ledger.charge(40_000)).unwrap();
        racer.join();
        assert_eq!(ledger.audit().deferred_on(0), (40_000, 0));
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
    model::<Growing<SystemPages>>(|ledger| {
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

#[test]
fn a_free_on_a_counter_aimed_at_a_reused_slot_against_a_recall_and_reuse() {
    for in_lane in [false, true] {
        model::<Batched<3, 2, 2>>(move |ledger| {
            let (root, idle) = (ledger.root(), Thread::on(0));
            root.set_limit(Some(1600));
            let [other, old] = ["other", "old"].map(|name| root.child(name).build().unwrap());
            let last = old.charge(40).unwrap();
            idle.run(|| {
                let _focus = if in_lane { &other } else { &old }.charge(30);
                drop(last);
            });
            drop(old);
            let stray = root.child("new").build().unwrap().charge(7).unwrap();
            let racer = idle.spawn(move || drop(stray));
            let _near_miss = root.try_charge(1600).map(drop);
            let early = root.child("newer").build();
            racer.join();
            let newer = early.or_else(|_| root.child("newer").build()).unwrap();
            assert_eq!([&root, &newer, &other].map(|it| it.used_exact()), [0; 3]);
            assert!(newer.try_charge(1600).is_ok());
        });
    }
}
