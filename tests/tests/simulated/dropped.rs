//! Dropped trackers that still own blocks, and the ledger's own memory (promise 8).

use std::collections::HashSet;

use heapledger_core::{Batched, Error, Fixed, Owners, Tag};
use heapledger_tests::sim::{SimLedger, SimTracker, Thread};

use crate::{child, figures};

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
