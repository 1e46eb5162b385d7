//! Dropped trackers that still own blocks, and the ledger's own memory (promise 8).

use std::alloc::System;
use std::collections::HashSet;

use heapledger_core::{Batched, Error, Fixed, MIB, Owners, Plain, Tag, Tracked};
use heapledger_tests::sim::{SimLedger, SimTracker, Thread};

use crate::{Block, child, figures};

/// Leaves 8 bytes behind under a tracker that is then dropped.
fn leave_behind(ledger: &SimLedger, parent: &SimTracker<'_>, name: &str) -> Tag {
    child(parent, name, None).scope(|| ledger.charge(8)).unwrap()
}

#[test]
fn a_dropped_owner_takes_at_most_32_bytes_and_is_credited_in_full() {
    const OWNERS: usize = 200_000;
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let before = ledger.overhead();
    let [making, freeing] = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
    let fill = || (0..OWNERS).map(|n| leave_behind(&ledger, &tenant, &n.to_string())).collect();
    let tags: Vec<Tag> = making.run(fill);
    let full = ledger.overhead();
    assert!((16 * OWNERS..32 * OWNERS).contains(&(full - before)), "{}", full - before);

    let snapshot = tenant.snapshot();
    assert_eq!((snapshot.used, snapshot.own()), (8 * OWNERS, 0));
    assert_eq!(snapshot.children.len() + snapshot.unnamed, OWNERS);
    assert!((1000..3000).contains(&snapshot.children.len()));
    assert_eq!(snapshot.unnamed_bytes, 8 * snapshot.unnamed);
    let text = snapshot.to_string();
    assert!(text.contains(&format!("├─ ({} dropped)", snapshot.unnamed)), "{text}");
    assert!(text.contains(&format!("that own bytes: {OWNERS}, with 1.52 MiB")), "{text}");
    assert_eq!(tenant.holders()[0].path, format!("root/tenant/({} trackers)", OWNERS - 10));

    freeing.run(|| ledger.root().scope(|| tags.iter().for_each(|tag| ledger.credit(*tag, 8))));
    let snapshot = tenant.snapshot();
    assert_eq!((snapshot.used, snapshot.unnamed, snapshot.children.len()), (0, 0, 0));
    // The records are used again. What is added is the freeing thread's table of leases.
    let _again: Vec<Tag> = making.run(fill);
    assert!(ledger.overhead() - full < 2 * OWNERS, "{}", ledger.overhead() - full);
}

#[test]
fn old_and_large_dropped_owners_keep_their_names_in_a_crowd() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let crowd = || (0..10_000).for_each(|_| _ = leave_behind(&ledger, &tenant, "small"));
    Thread::on(&ledger, 0).run(|| {
        leave_behind(&ledger, &tenant, "old");
        crowd();
        child(&tenant, "large", None).scope(|| ledger.charge(MIB)).unwrap();
        crowd();
    });
    let snapshot = tenant.snapshot();
    let bytes_of = |name| snapshot.children.iter().find(|it| it.name == name).map(|it| it.used);
    assert_eq!([bytes_of("old"), bytes_of("large")], [Some(8), Some(MIB)]);
    assert!(snapshot.unnamed > 17_000);
}

#[test]
#[ignore = "it takes 400 MiB"]
fn seventeen_million_dropped_owners_do_not_use_up_the_ids() {
    const OWNERS: usize = 17_000_000;
    let ledger: Box<SimLedger> = Box::default();
    let [tenant, other] = ["tenant", "other"].map(|name| child(&ledger.root(), name, None));
    let heap = Tracked::with(&ledger, Plain(System));
    Thread::on(&ledger, 0).run(|| {
        (0..OWNERS).for_each(|_| _ = leave_behind(&ledger, &tenant, "request"));
        let request = child(&other, "request", None);
        let blocks = request.scope(|| [96, 8192].map(|size| Block::new(&heap, size)));
        assert!(request.id() > 1 << 24 && request.used_exact() == 100 + 8192);
        drop(blocks);
    });
    assert_eq!((tenant.used_exact(), other.used_exact()), (8 * OWNERS, 0));
}

#[test]
fn idle_threads_that_evicted_take_little_and_keep_few_dropped_trackers() {
    const ENTRIES: usize = 100_000;
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let new_entry = || leave_behind(&ledger, &tenant, "request");
    let mut cache: Vec<Tag> = (0..ENTRIES).map(|_| new_entry()).collect();
    let before = ledger.overhead();
    let mut places = (0..).map(|turn: usize| turn * 7919 % ENTRIES);
    let mut serve_and_idle = || {
        let threads: Vec<_> = (0..2000).map(|index| Thread::on(&ledger, index % 8)).collect();
        for thread in &threads {
            for place in places.by_ref().take(100) {
                thread.run(|| ledger.credit(std::mem::replace(&mut cache[place], new_entry()), 8));
            }
        }
        assert!(tenant.rows().count() < 3000, "{} trackers have nodes", tenant.rows().count());
        ledger.overhead() - before
    };
    let [first, second] = [serve_and_idle(), serve_and_idle()];
    // The second crowd of threads uses what the first gave back.
    assert!(first < 64 * MIB && second < first + MIB, "{first}, and then {second}");
    assert_eq!(tenant.used_exact(), 8 * ENTRIES);
}

#[test]
fn threads_that_only_free_take_little_and_give_it_back() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let owners: Vec<_> = (0..1000).map(|_| child(&tenant, "owner", None)).collect();
    let charge = |owner: &SimTracker<'_>| owner.scope(|| ledger.charge(MIB)).unwrap();
    let tags: Vec<Tag> = Thread::on(&ledger, 0).run(|| owners.iter().map(charge).collect());
    let before = ledger.overhead();
    let threads: Vec<_> = (0..2000).map(|index| Thread::on(&ledger, index % 8)).collect();
    threads.iter().for_each(|it| it.run(|| tags.iter().for_each(|tag| ledger.credit(*tag, 1))));
    let idle = ledger.overhead() - before;
    assert!(idle < 64 * MIB, "{idle}");
    drop((owners, threads));
    assert!(ledger.overhead() - before < idle - MIB);
    tags.iter().for_each(|tag| ledger.credit(*tag, MIB - 2000));
    assert_eq!((tenant.used(), tenant.rows().count()), (0, 1));
}

#[test]
fn a_burst_of_dropped_trackers_leaves_nothing_for_their_parent_to_visit() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    drop((0..10_000).map(|_| child(&tenant, "request", None)).collect::<Vec<_>>());
    let overhead = ledger.overhead();
    let first = child(&tenant, "request", None);
    // Each free slot is out of the tree, and the next tracker takes one.
    assert_eq!((tenant.rows().count(), ledger.overhead()), (2, overhead));
    assert_eq!(tenant.children().collect::<HashSet<_>>(), HashSet::from([first]));
}

macro_rules! in_fixed_storage {
    ($name:ident, $storage:ty) => {
        #[test]
        fn $name() {
            let ledger = SimLedger::<$storage>::new();
            let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
            let group = root.child("group").limit(100).build().unwrap();
            let exit = || {
                let process = group.child("process").build()?;
                let task = process.child("task").build()?;
                let tag = thread.run(|| task.scope(|| ledger.try_charge(10)));
                thread.run(|| ledger.checkpoint()).and(tag)
            };
            // The root, the group, and two ids for each process.
            let tags: Vec<Tag> = (0..9).map(|_| exit().unwrap()).collect();
            assert_eq!((exit(), figures(&group)), (Err(Error::TableFull), (90, 90)));
            assert!(group.try_charge(11).is_err());
            thread.run(|| tags.iter().for_each(|tag| ledger.credit(*tag, 10)));
            assert!(exit().is_ok());
            assert_eq!(figures(&root), (10, 90));
        }
    };
}
in_fixed_storage!(dropped_owners_have_room_of_their_own_in_firmware, Fixed<4, Owners<20>>);
in_fixed_storage!(dropped_owners_have_room_of_their_own_in_a_kernel, Batched<4, 1, 1, Owners<20>>);

#[test]
fn a_walk_outlasts_the_trackers_that_it_stops_at() {
    let ledger = SimLedger::<Fixed<4>>::new();
    let root = ledger.root();
    let [oldest, middle, newest] = ["a", "b", "c"].map(|name| root.child(name).build().unwrap());
    let mut rows = root.rows().skip(1);
    assert_eq!(rows.next().unwrap().name(), "c");
    drop((newest, middle));
    let _new = root.child("new").build().unwrap();
    assert_eq!(root.child("newer").build(), Err(Error::TableFull));
    assert_eq!(rows.map(|row| row.name().to_string()).collect::<Vec<_>>(), [oldest.name()]);
    root.child("newer").build().unwrap();
}
