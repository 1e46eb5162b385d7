//! What operations cost in visits to trackers, each of which writes a cache line, and in recalls.

use std::alloc::System;

use heapledger_core::{GIB, KIB, MIB, Plain, Tracked};
use heapledger_tests::sim::{SimLedger, SimTracker, Thread};

use crate::{Block, child};

/// The visits to each tracker that `work` makes when it is run for the third time.
fn visits<const N: usize>(
    ledger: &SimLedger,
    trackers: [&SimTracker; N],
    mut work: impl FnMut(),
) -> [u64; N] {
    let tags =
        Thread::on(ledger, 0).run(|| trackers.map(|it| it.scope(|| ledger.charge(0).unwrap())));
    work();
    work();
    let before = tags.map(|tag| ledger.audit().visits(tag));
    work();
    // Reading the count is a visit too.
    std::array::from_fn(|index| ledger.audit().visits(tags[index]) - before[index] - 1)
}

#[test]
fn pairs_and_switches_between_a_few_scopes_visit_nobody() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, heap, thread) =
        (ledger.root(), Tracked::with(&ledger, Plain(System)), Thread::on(&ledger, 0));
    let tenant = child(&root, "tenant", Some(GIB));
    let queries: Vec<_> = (0..16).map(|_| child(&tenant, "query", Some(MIB))).collect();
    let work = || {
        for query in &queries {
            thread.run(|| {
                query.scope(|| (Block::new(&heap, 100).is_some(), query.try_charge(9000).is_ok()))
            });
        }
    };
    assert_eq!(visits(&ledger, [&root, &tenant, &queries[0], &queries[15]], work), [0; 4]);
}

#[test]
fn a_scope_that_keeps_or_frees_bytes_is_visited_once_as_it_is_left() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    let query = child(&root, "query", Some(GIB));
    let work = || {
        for _ in 0..10 {
            let charge = thread.run(|| query.scope(|| query.charge(1000)));
            assert_eq!(query.used(), 1000);
            thread.run(|| query.scope(|| drop(charge)));
            assert_eq!(query.used(), 0);
        }
    };
    assert_eq!(visits(&ledger, [&root, &query], work), [0, 20]);
}

#[test]
fn switching_between_many_scopes_does_not_visit_their_ancestors() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    let tenant = child(&root, "tenant", Some(GIB));
    let queries: Vec<_> = (0..200).map(|_| child(&tenant, "query", None)).collect();
    let work = || queries.iter().for_each(|it| thread.run(|| it.scope(|| drop(it.charge(64)))));
    assert_eq!(visits(&ledger, [&root, &tenant], work), [0, 0]);
}

#[test]
fn foreign_frees_are_deferred_like_any_others() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    let [owner, other] = ["owner", "other"].map(|name| child(&root, name, None));
    let mut charges: Vec<_> = (0..3000).map(|_| owner.charge(500).unwrap()).collect();
    let mut kept = Vec::new();
    let work = || {
        thread.run(|| {
            for round in 0..1000 {
                kept.extend((round < 500).then(|| other.charge(500)));
                charges.pop();
            }
        });
    };
    assert_eq!(visits(&ledger, [&root, &owner, &other], work), [0; 3]);
}

#[test]
fn a_run_of_foreign_frees_takes_the_lease_index_of_an_idle_counter() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    // Slots 16 apart have one lease index.
    let queries: Vec<_> = (0..17).map(|_| child(&root, "query", None)).collect();
    let (owner, running) = (&queries[0], &queries[16]);
    let mut charges: Vec<_> = (0..300).map(|_| owner.charge(50).unwrap()).collect();
    let work = || {
        thread.run(|| {
            drop(running.charge(10));
            charges.truncate(charges.len() - 100);
        });
    };
    // Four of the owner's visits pin and unpin it, for the two frees that find no lease.
    assert_eq!(visits(&ledger, [&root, owner, running], work), [0, 7, 2]);
}

#[test]
fn steady_growth_visits_a_tracker_once_for_each_cap() {
    let ledger: Box<SimLedger> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    let grow = || (0..41 * 256).for_each(|_| _ = thread.run(|| ledger.charge(4 * KIB)));
    assert_eq!(visits(&ledger, [&root], grow), [10]);
}

/// The recalls while 64 threads make 16,000 refusable pairs, with this much room under 1 GiB.
fn recalls_with_room(room: usize) -> u64 {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", Some(GIB));
    let _filler = tenant.charge(GIB - room).unwrap();
    let threads: Vec<Thread> = (0..64).map(|cpu| Thread::on(&ledger, cpu)).collect();
    for round in 0..250 {
        for (index, thread) in threads.iter().enumerate() {
            let size = 8 + (round * 67 + index * 29) % 2000;
            thread.run(|| drop(tenant.try_charge(size).unwrap()));
        }
    }
    ledger.audit().recalls()
}

#[test]
fn recalls_are_rare_near_a_limit() {
    assert_eq!(recalls_with_room(10 * MIB), 0);
    // There is one for every 1,024 operations at the most.
    assert!((1..=31).contains(&recalls_with_room(20 * KIB)));
}

#[test]
fn a_request_that_is_just_too_large_recalls_a_busy_neighbour_once() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", Some(GIB));
    let _held = tenant.charge(MIB).unwrap();
    let (busy, refused) = (Thread::on(&ledger, 0), Thread::on(&ledger, 1));
    for _ in 0..3000 {
        busy.run(|| drop(tenant.try_charge(64).unwrap()));
        assert!(refused.run(|| tenant.try_charge(GIB - MIB + 1)).is_err());
    }
    assert_eq!(ledger.audit().recalls(), 1);
}

#[test]
fn forced_charges_over_a_limit_are_batched() {
    let ledger: Box<SimLedger> = Box::default();
    let (tenant, thread) = (child(&ledger.root(), "tenant", Some(MIB)), Thread::on(&ledger, 0));
    let _over = tenant.charge(2 * MIB).unwrap();
    let work = || (0..100).for_each(|size| thread.run(|| drop(tenant.charge(size * 30))));
    assert_eq!((visits(&ledger, [&tenant], work), ledger.audit().recalls()), ([0], 0));
}

#[test]
fn batching_resumes_after_a_recall_with_windows_that_double() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", Some(GIB));
    let (idle, busy) = (Thread::on(&ledger, 0), Thread::on(&ledger, 1));
    idle.run(|| drop(tenant.charge(1)));
    drop(busy.run(|| tenant.try_charge(GIB)).unwrap());
    assert_eq!(ledger.audit().recalls(), 1);
    let pairs = || (0..300).for_each(|_| busy.run(|| drop(tenant.charge(4 * KIB))));
    assert_eq!(visits(&ledger, [&tenant], pairs), [0]);
    // From 2 MiB to 3 MiB in steps of 1 KiB, the window doubles once at the most.
    let mut charges = Vec::new();
    let grow = || charges.extend((0..1024).map(|_| busy.run(|| tenant.charge(KIB))));
    assert!(visits(&ledger, [&tenant], grow)[0] <= 1);
    ledger.flush();
    let shrink = || busy.run(|| charges.truncate(charges.len() - 1024));
    assert!(visits(&ledger, [&tenant], shrink)[0] <= 1);
}
