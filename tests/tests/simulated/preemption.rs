//! Building and dropping trackers while a preempted thread has their parent's lock.

use heapledger_core::{KIB, Tag};
use heapledger_tests::shorthand::child;
use heapledger_tests::sim::{SimLedger, SimTracker, Thread, while_locked};

fn names(parent: &SimTracker<'_>) -> Vec<String> {
    parent.children().map(|child| child.name().into()).collect()
}

#[test]
#[should_panic = "it waits for a lock"]
fn the_preempted_thread_does_hold_the_lock() {
    let ledger: &SimLedger = Box::leak(Box::default());
    let tenant = std::mem::ManuallyDrop::new(child(&ledger.root(), "tenant", None));
    while_locked(ledger, &tenant, || names(&tenant));
}

#[test]
fn building_and_dropping_never_wait() {
    let ledger: Box<SimLedger> = Box::default();
    let (tenant, thread) = (child(&ledger.root(), "tenant", None), Thread::on(&ledger, 1));
    let old = child(&tenant, "old", None);
    while_locked(&ledger, &tenant, || {
        thread.run(|| {
            drop(old);
            for _ in 0..1000 {
                let request = tenant.child("request").limit(KIB).refuse_from(9).build().unwrap();
                drop((request.child("step").build().unwrap(), request));
            }
        });
    });
    drop(thread);
    assert_eq!(tenant.rows().count(), 1);
}

#[test]
fn a_whole_request_waits_for_nothing_once_its_thread_has_a_lease_on_the_parent() {
    let ledger: Box<SimLedger> = Box::default();
    let (tenant, thread) = (child(&ledger.root(), "tenant", None), Thread::on(&ledger, 1));
    let request = || {
        let request = tenant.child("request").limit(64 * KIB).build().unwrap();
        request.scope(|| ledger.checkpoint().and(ledger.try_charge(100))).unwrap()
    };
    let first: Tag = thread.run(request);
    let second: Tag = while_locked(&ledger, &tenant, || thread.run(request));
    assert_eq!(tenant.snapshot().children.iter().map(|it| it.used).collect::<Vec<_>>(), [100; 2]);
    [first, second].into_iter().for_each(|tag| ledger.credit(tag, 100));
    assert_eq!(tenant.used_exact(), 0);
}

#[test]
fn trackers_that_were_built_without_the_lock_are_listed_newest_first() {
    let ledger: Box<SimLedger> = Box::default();
    let (tenant, thread) = (child(&ledger.root(), "tenant", None), Thread::on(&ledger, 1));
    let build = |n: usize| thread.run(|| tenant.child(&n.to_string()).build().unwrap());
    let mut built: Vec<_> = (0..10).map(build).collect();
    assert_eq!(names(&tenant).len(), 10);
    while_locked(&ledger, &tenant, || built.extend((10..20).map(build)));
    assert!(names(&tenant).into_iter().eq((0..20).rev().map(|n| n.to_string())));
}

#[test]
fn a_child_that_is_not_yet_listed_keeps_its_dropped_parent_in_place() {
    let ledger: Box<SimLedger> = Box::default();
    let (tenant, thread) = (child(&ledger.root(), "tenant", None), Thread::on(&ledger, 1));
    let request = while_locked(&ledger, &tenant, || thread.run(|| tenant.child("r").build()));
    drop(tenant);
    let _others = ["x"; 20].map(|name| child(&ledger.root(), name, None));
    assert_eq!(request.unwrap().path().as_str(), "root/tenant/r");
}

#[test]
fn drops_that_were_put_off_do_not_make_the_table_grow() {
    let ledger: Box<SimLedger> = Box::default();
    let (tenant, thread) = (child(&ledger.root(), "tenant", None), Thread::on(&ledger, 1));
    let requests = |count| thread.run(|| (0..count).for_each(|_| _ = tenant.child("r").build()));
    let round = |_| {
        while_locked(&ledger, &tenant, || requests(20));
        requests(20);
        ledger.overhead()
    };
    let overheads: Vec<usize> = (0..200).map(round).collect();
    assert_eq!(overheads[1], overheads[199]);
}
