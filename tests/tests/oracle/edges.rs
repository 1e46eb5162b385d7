//! Corners that random operations do not reach.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::HashSet;
use std::ptr;

use heapledger_core::{Batched, Error, Faults, Fixed, KIB, MIB, Plain, Tracked};
use heapledger_tests::sim::{SimLedger, Thread};

use crate::{Block, child, figures, refuser};

const CAPACITY: usize = isize::MAX as usize - isize::MAX as usize / 8;

#[test]
fn a_refusal_names_its_tracker_while_frees_are_ahead_of_their_charges() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", Some(MIB));
    let deferring = Thread::on(&ledger, 0);
    drop(deferring.run(|| tenant.charge(3000)));
    assert_eq!(refuser(tenant.try_charge(MIB + 1)), "root/tenant");
}

#[test]
fn idle_allowances_do_not_wrap_the_counters() {
    let ledger: Box<SimLedger<Batched<2, 80, 80>>> = Box::default();
    let root = ledger.root();
    root.set_cap(Some(usize::MAX));
    root.set_limit(Some(CAPACITY / 8 * 7));
    let threads: Vec<_> = (0..70).map(|cpu| Thread::on(&ledger, cpu)).collect();
    threads.iter().for_each(|thread| thread.run(|| drop(root.charge(1))));
    let _over = root.charge(CAPACITY / 16 * 15).unwrap();
    assert!(ledger.checkpoint().is_err() && root.try_charge(1000).is_err());
}

#[test]
fn the_ledger_counts_up_to_its_capacity_and_no_further() {
    let ledger: Box<SimLedger> = Box::default();
    let root = ledger.root();
    let _most = root.charge(CAPACITY - 1).unwrap();
    assert_eq!(root.try_charge(2).unwrap_err(), Error::TooLarge);
    assert_eq!(root.charge(2).unwrap_err(), Error::TooLarge);
    let _last = root.try_charge(1).unwrap();
    assert_eq!((root.used(), root.refusals(), root.limit()), (CAPACITY, 0, None));
}

#[test]
fn faults_are_injected_into_firmwares_global_allocator() {
    let ledger: Box<SimLedger<Fixed<2>>> = Box::default();
    let (task, heap) =
        (ledger.root().child("task").build().unwrap(), Tracked::with(&ledger, Plain(System)));
    task.inject(Faults::Nth(1));
    let ask = || ledger.refusable(0, || Block::new(&heap, 8).map(drop).ok_or(())).is_ok();
    let granted = Thread::on(&ledger, 0).run(|| task.scope(|| [ask(), ask(), ask()]));
    assert_eq!((granted, task.refusals(), task.used()), ([true, false, true], 1, 0));
}

/// Hands out the addresses that it is told to, behind which there is no memory.
struct Addresses<F>(Cell<usize>, F);

// SAFETY: it is not a real allocator, and only blocks without a tag are asked of it.
unsafe impl<F: Fn()> GlobalAlloc for Addresses<F> {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        self.1();
        ptr::without_provenance_mut(self.0.get())
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

const PAGE: Layout = Layout::new::<[u8; 4 * KIB]>();

#[test]
fn large_blocks_have_owners_all_over_the_address_space() {
    let ledger: Box<SimLedger> = Box::default();
    let heap = Tracked::with(&ledger, Plain(Addresses(Cell::new(0), || ())));
    let thread = Thread::on(&ledger, 0);
    let addresses = (12..56).map(|bit| 1 << bit).chain([
        (1 << 48) - 4096,
        0xff << 56 | 3 << 12,
        usize::MAX - 8191,
    ]);
    let blocks: Vec<_> = addresses
        .map(|address| {
            let owner = child(&ledger.root(), "owner", None);
            heap.backend().0.0.set(address);
            // SAFETY: the size is not 0.
            (thread.run(|| owner.scope(|| unsafe { heap.alloc(PAGE) })), owner)
        })
        .collect();
    assert_eq!(ledger.root().used_exact(), blocks.len() * PAGE.size());
    for (block, owner) in blocks {
        assert_eq!(owner.used_exact(), PAGE.size());
        // SAFETY: the block is this heap's.
        unsafe { heap.dealloc(block, PAGE) };
        assert_eq!(owner.used_exact(), 0);
    }
    assert_eq!(ledger.root().used_exact(), 0);
}

#[test]
fn a_child_of_fork_gets_the_room_that_vanished_threads_had_set_aside() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", Some(MIB));
    let [forking, idle, busy] = [0, 1, 2].map(|cpu| Thread::on(&ledger, cpu));
    let _deferred = idle.run(|| [1, 99].map(|bytes| tenant.charge(bytes).unwrap()));
    // The fork comes while `busy` holds a reservation and is in the backend. It never returns.
    let fork = || {
        forking.run(|| {
            let fork = ledger.prepare_fork();
            drop(tenant.try_charge(2 * MIB).expect("nothing is refused meanwhile"));
            // SAFETY: `idle` and `busy` never run again.
            unsafe { fork.resume_in_child() };
            assert_eq!(tenant.used(), 100);
            assert!(tenant.try_charge(MIB - 99).is_err() && tenant.try_charge(MIB - 100).is_ok());
        });
        std::panic::resume_unwind(Box::new("vanished"));
    };
    let heap = Tracked::with(&ledger, Plain(Addresses(Cell::new(0), fork)));
    let allocate = || busy.run(|| heap.strict_allocator(&tenant).try_allocate(PAGE).is_ok());
    let vanished = std::panic::catch_unwind(std::panic::AssertUnwindSafe(allocate)).unwrap_err();
    assert_eq!(vanished.downcast_ref(), Some(&"vanished"));
    std::mem::forget((idle, busy));
}

#[test]
fn the_parent_of_a_fork_goes_on_as_it_was() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", Some(MIB));
    let [forking, other] = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
    let _deferred = other.run(|| [1, 99].map(|bytes| tenant.charge(bytes).unwrap()));
    let used = tenant.used();
    forking.run(|| drop(ledger.prepare_fork()));
    assert_eq!((tenant.used(), figures(&tenant)), (used, (100, 100)));
    assert!(forking.run(|| tenant.try_charge(MIB)).is_err());
}

#[test]
fn a_threshold_of_one_page_holds_for_a_block_of_just_that_size() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, heap) = (ledger.root(), Tracked::untagged_with(&ledger, Plain(System)));
    root.set_limit(Some(MIB));
    root.set_refuse_from(Some(PAGE.size()));
    let _full = root.charge(MIB).unwrap();
    Thread::on(&ledger, 0).run(|| {
        assert!(Block::new(&heap, PAGE.size() - 1).is_some());
        assert!(Block::new(&heap, PAGE.size()).is_none());
    });
}

#[test]
fn a_spike_before_a_foreign_free_is_in_the_shared_ancestors_peak() {
    let ledger: Box<SimLedger> = Box::default();
    let root = ledger.root();
    let [mine, theirs] = ["mine", "theirs"].map(|name| child(&root, name, None));
    Thread::on(&ledger, 0).run(|| {
        let foreign = theirs.charge(300).unwrap();
        // The first charge opens the lease, and the second is in the counter alone.
        let _kept = mine.charge(1).unwrap();
        drop(mine.charge(1).unwrap());
        drop(foreign);
    });
    assert_eq!([figures(&root), figures(&theirs)], [(0, 302), (0, 300)]);
}

#[test]
fn foreign_frees_that_the_roots_charges_make_up_for_still_count_in_the_budget() {
    let ledger: Box<SimLedger> = Box::default();
    ledger.set_budget(1000, 400);
    let [mine, theirs] = ["mine", "theirs"].map(|name| child(&ledger.root(), name, None));
    let mut charges: Vec<_> = (0..100).map(|_| theirs.charge(70).unwrap()).collect();
    let thread = Thread::on(&ledger, 0);
    for charge in &mut charges {
        thread.run(|| *charge = mine.charge(69).unwrap());
        assert!(theirs.used() - theirs.used_exact() <= 1400);
    }
}

#[test]
fn a_threshold_and_a_count_hold_while_the_fast_path_is_warm() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, heap) = (ledger.root(), Tracked::with(&ledger, Plain(System)));
    let _full = root.charge(MIB).unwrap();
    root.set_limit(Some(MIB));
    let granted = |size| (0..10).filter(|_| Block::new(&heap, size).is_some()).count();
    Thread::on(&ledger, 0).run(|| {
        root.set_refuse_from(Some(100));
        assert_eq!([granted(99), granted(100)], [10, 0]);
        root.set_refuse_from(None);
        root.count_allocations();
        assert_eq!((granted(8), root.allocations()), (10, 10));
    });
}

#[test]
fn what_a_recall_took_from_the_counter_is_not_in_the_peak_twice() {
    let ledger: Box<SimLedger> = Box::default();
    let root = ledger.root();
    Thread::on(&ledger, 0).run(|| {
        let held = [root.charge(1), root.charge(100)];
        ledger.flush();
        drop(held);
        assert_eq!(figures(&root), (0, 101));
    });
}

#[test]
fn no_more_than_the_cap_is_deferred_of_raw_charges_or_of_large_strict_blocks() {
    for (cap, bytes) in [(1, 1), (2, 1), (1000, 1), (1000, 7), (10 * KIB, PAGE.size())] {
        let ledger: Box<SimLedger> = Box::default();
        let heap = Tracked::with(&ledger, Plain(Addresses(Cell::new(4096), || ())));
        let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
        root.set_cap(Some(cap));
        for count in 1..3000 {
            thread.run(|| match bytes == PAGE.size() {
                true => _ = heap.strict_allocator(&root).try_allocate(PAGE).unwrap(),
                false => _ = ledger.charge(bytes).unwrap(),
            });
            assert!(count * bytes - root.used() <= cap);
        }
    }
}

#[test]
fn foreign_frees_and_a_scopes_own_share_one_cap() {
    let ledger: Box<SimLedger> = Box::default();
    let root = ledger.root();
    root.set_cap(Some(1000));
    let [mine, theirs] = ["mine", "theirs"].map(|name| child(&root, name, None));
    let charges = [theirs.charge(900), mine.charge(900)];
    let thread = Thread::on(&ledger, 0);
    thread.run(|| [&theirs, &mine].map(|tracker| drop(tracker.charge(1))));
    thread.run(|| drop(charges));
    assert!(root.used() <= 1000);
}

#[test]
fn whichever_slot_is_free_is_found_and_a_parent_follows_its_last_child() {
    let ledger: Box<SimLedger<Fixed<4>>> = Box::default();
    let build = || ledger.root().child("task").build();
    let mut tasks = [(); 3].map(|()| build().ok());
    for freed in [2, 1, 0, 0, 2, 2, 1, 1] {
        tasks[freed] = None;
        tasks[freed] = Some(build().unwrap());
    }
    tasks[0] = None;
    drop(tasks[1].take().unwrap().child("child").build().unwrap());
    let all = [build(), build(), build()];
    assert_eq!(all.each_ref().map(Result::is_ok), [true, true, false]);
}

#[test]
fn a_spike_on_top_of_deferred_bytes_passes_an_older_peak() {
    let ledger: Box<SimLedger> = Box::default();
    let root = ledger.root();
    drop(root.charge(11));
    Thread::on(&ledger, 0).run(|| {
        let _deferred = root.charge(1).unwrap();
        drop(root.charge(11));
        assert_eq!(root.peak(), 12);
    });
}

#[test]
fn a_checkpoint_sees_to_the_byte_what_another_thread_has_deferred() {
    for (deferred, is_over) in [(100, false), (101, true)] {
        let ledger: Box<SimLedger> = Box::default();
        ledger.root().set_limit(Some(MIB));
        let other = Thread::on(&ledger, 0);
        other.run(|| ledger.charge(1).and(ledger.charge(deferred - 1))).unwrap();
        ledger.charge(MIB - 100).unwrap();
        assert_eq!(ledger.checkpoint().is_err(), is_over);
    }
}

#[test]
fn a_scope_that_is_left_publishes_whatever_the_counter_was_doing() {
    let ledger: Box<SimLedger> = Box::default();
    let [query, other] = ["query", "other"].map(|name| child(&ledger.root(), name, None));
    let thread = Thread::on(&ledger, 0);
    drop(query.charge(100));
    let _held = thread.run(|| query.scope(|| (query.charge(10), drop(other.charge(5)))));
    assert_eq!(query.used(), 10);
}

#[test]
fn without_leases_a_move_and_a_failed_request_leave_exactly_their_room() {
    let ledger: Box<SimLedger<Fixed<3>>> = Box::default();
    let heap = Tracked::with(&ledger, Plain(Addresses(Cell::new(0), || ())));
    let root = ledger.root();
    let [from, to] = ["from", "to"].map(|name| root.child(name).limit(MIB).build().unwrap());
    let mut charge = from.charge(100).unwrap();
    charge.move_to(&to).unwrap();
    assert!(matches!(
        heap.strict_allocator(&to).try_allocate(PAGE),
        Err(Error::OutOfMemory { .. })
    ));
    assert_eq!([&from, &to, &root].map(figures), [(0, 100), (100, 100), (100, 100)]);
    assert!(to.try_charge(MIB - 99).is_err() && to.try_charge(MIB - 100).is_ok());
}

#[test]
fn a_table_grows_only_while_it_is_full() {
    let ledger: Box<SimLedger> = Box::default();
    let mut live: Vec<_> = (0..100).map(|_| child(&ledger.root(), "request", None)).collect();
    let overheads = (0..2000).map(|turn| {
        live[turn * 7 % 100] = child(&ledger.root(), "request", None);
        ledger.overhead()
    });
    assert_eq!(overheads.collect::<HashSet<usize>>().len(), 1);
}

#[test]
fn a_parent_with_a_protected_child_is_not_taken_for_a_leaf() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let query = child(&tenant, "query", None);
    let cache = tenant.child("cache").protected().build().unwrap();
    let _held = [query.charge(100), cache.charge(900)];
    ledger.root().set_limit(Some(950));
    Thread::on(&ledger, 0).run(|| cache.scope(|| ledger.checkpoint())).unwrap();
    assert_eq!([&tenant, &query].map(|it| it.is_cancelled()), [false, true]);
}

#[test]
fn an_untagged_allocator_on_its_fast_path_still_hears_a_request_for_a_refusal() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, heap) = (ledger.root(), Tracked::untagged_with(&ledger, Plain(System)));
    root.set_limit(Some(MIB));
    Thread::on(&ledger, 0).run(|| {
        drop(Block::new(&heap, 8));
        // This thread's allowance is now uncovered, and its counter is still open.
        let _full = Thread::on(&ledger, 1).run(|| root.charge(MIB)).unwrap();
        assert_eq!(refuser(ledger.refusable(0, || Block::new(&heap, 8).ok_or(()))), "root");
    });
}

#[test]
fn a_fork_that_outlives_its_scope_leaves_refusals_on() {
    let ledger: Box<SimLedger> = Box::default();
    let query = child(&ledger.root(), "query", Some(KIB));
    Thread::on(&ledger, 0).run(|| {
        drop(ledger.without_refusals(|| ledger.prepare_fork()));
        assert_eq!(refuser(query.try_charge(MIB)), "root/query");
    });
}

#[test]
fn no_request_is_seen_without_a_context() {
    let ledger: Box<SimLedger> = Box::default();
    assert!(!ledger.sees(|| {}));
    assert_eq!(ledger.refusable(0, || Err::<(), ()>(())), Err(Error::TooLarge));
}
