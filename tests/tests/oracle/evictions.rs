//! Frees of many owners' blocks in a row, as when a cache evicts.

use heapledger_core::{KIB, MIB, Tag};
use heapledger_tests::sim::{SimLedger, SimTracker, Thread};

use crate::{child, figures};

/// Charges each owner `bytes`, and gives their tags.
fn fill(ledger: &SimLedger, owners: &[SimTracker<'_>], bytes: usize) -> Vec<Tag> {
    let charge = |owner: &SimTracker<'_>| owner.scope(|| ledger.charge(bytes).unwrap());
    Thread::on(ledger, 1).run(|| owners.iter().map(charge).collect())
}

fn children<'l>(parent: &SimTracker<'l>, count: usize) -> Vec<SimTracker<'l>> {
    (0..count).map(|_| child(parent, "owner", None)).collect()
}

/// A thread that stays in the scope of `tracker`.
fn thread_in<'l>(ledger: &'l SimLedger, tracker: &SimTracker<'l>) -> Thread<'l> {
    let thread = Thread::on(ledger, 0);
    thread.run(|| {
        ledger.flush();
        drop(ledger.swap_scope(tracker.clone().into()));
    });
    thread
}

fn evict(ledger: &SimLedger, tags: &[Tag], rounds: usize, bytes: usize) {
    (0..rounds).flat_map(|_| tags).for_each(|tag| ledger.credit(*tag, bytes));
}

#[test]
fn a_thousand_owners_are_each_credited_with_their_own_frees() {
    let ledger: Box<SimLedger> = Box::default();
    let tenants = children(&ledger.root(), 100);
    let owners: Vec<_> = tenants.iter().flat_map(|tenant| children(tenant, 10)).collect();
    let tags = fill(&ledger, &owners, 4000);
    thread_in(&ledger, &child(&ledger.root(), "evicting", None)).run(|| {
        evict(&ledger, &tags, 100, 30);
        assert!(owners.iter().all(|owner| figures(owner) == (1000, 4000)));
        assert!(tenants.iter().all(|tenant| figures(tenant) == (10_000, 40_000)));
    });
}

#[test]
fn what_an_idle_thread_has_freed_causes_no_refusal() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", Some(MIB));
    let tags = fill(&ledger, &children(&tenant, 16), 64 * KIB);
    let idle = thread_in(&ledger, &child(&ledger.root(), "evicting", None));
    idle.run(|| evict(&ledger, &tags, 10, 10));
    assert!(tenant.used() > MIB - 1600, "the frees are not deferred");
    assert!(tenant.try_charge(1601).is_err() && tenant.try_charge(1600).is_ok());
}

#[test]
fn frees_keep_within_each_cap_and_the_budget() {
    // The owners' cap, their tenant's, and the budget: each in turn is the narrowest.
    for (owner_cap, tenant_cap, budget) in [(300, MIB, MIB), (MIB, 900, MIB), (MIB, MIB, 2000)] {
        let ledger: Box<SimLedger> = Box::default();
        ledger.set_budget(budget, 100);
        let tenant = ledger.root().child("tenant").cap(tenant_cap).build().unwrap();
        let owners = ["owner"; 8].map(|name| tenant.child(name).cap(owner_cap).build().unwrap());
        let tags = fill(&ledger, &owners, 10_000);
        thread_in(&ledger, &ledger.root()).run(|| {
            for step in 0..8000 {
                // The charges keep the root's lease still, so that only the owners drift.
                ledger.charge(10).unwrap();
                ledger.credit(tags[step % 8], 10);
                let lag = owners[step % 8].used() - (10_000 - 10 * (step / 8 + 1));
                let tenant_lag = tenant.used() - (80_000 - 10 * (step + 1));
                assert!(lag <= owner_cap && tenant_lag <= tenant_cap.min(budget + 100));
            }
        });
    }
}

#[test]
fn a_lower_cap_ends_the_leases_that_were_opened_before_it() {
    let ledger: Box<SimLedger> = Box::default();
    let owners = children(&ledger.root(), 3);
    let tags = fill(&ledger, &owners, 1000);
    let thread = thread_in(&ledger, &child(&ledger.root(), "evicting", None));
    thread.run(|| evict(&ledger, &tags, 50, 2));
    owners[0].set_cap(Some(0));
    thread.run(|| evict(&ledger, &tags, 1, 10));
    assert_eq!(owners[0].used(), 890);
}

#[test]
fn a_charge_after_deferred_frees_raises_no_peak() {
    for enters in [false, true] {
        let ledger: Box<SimLedger> = Box::default();
        let tenant = child(&ledger.root(), "tenant", None);
        let owners = children(&tenant, 3);
        let tags = fill(&ledger, &owners, 10 * MIB);
        thread_in(&ledger, &child(&ledger.root(), "evicting", None)).run(|| {
            evict(&ledger, &tags, 9 * KIB, KIB);
            assert!(owners[0].used() > MIB, "no free is deferred");
            // No lease can defer this, so it reaches the nodes at once.
            let charge = || drop(owners[0].charge(9 * MIB));
            if enters { owners[0].scope(charge) } else { charge() }
        });
        assert_eq!([&owners[0], &tenant].map(figures), [(MIB, 10 * MIB), (3 * MIB, 30 * MIB)]);
    }
}

#[test]
fn owners_of_the_same_tenant_and_of_others_can_be_mixed() {
    let ledger: Box<SimLedger> = Box::default();
    let tenants = children(&ledger.root(), 3);
    let mut owners: Vec<_> = tenants.iter().flat_map(|tenant| children(tenant, 9)).collect();
    owners.extend([ledger.root(), tenants[0].clone(), tenants[1].clone()]);
    let tags = fill(&ledger, &owners, 1000);
    thread_in(&ledger, &owners[0]).run(|| {
        evict(&ledger, &tags, 50, 10);
        assert_eq!(
            tenants.iter().map(|it| it.used_exact()).collect::<Vec<_>>(),
            [5000, 5000, 4500]
        );
        assert_eq!(figures(&ledger.root()), (15_000, 30_000));
    });
}

#[test]
fn a_scope_that_only_frees_credits_its_own_tenants_owners_too() {
    let ledger: Box<SimLedger> = Box::default();
    let tenants = children(&ledger.root(), 2);
    let owners: Vec<_> = (0..100).map(|n| child(&tenants[n % 2], "owner", None)).collect();
    let tags = fill(&ledger, &owners, 4000);
    thread_in(&ledger, &child(&tenants[0], "evicting", None)).run(|| {
        evict(&ledger, &tags, 100, 30);
    });
    assert!(tenants.iter().all(|tenant| figures(tenant) == (50_000, 200_000)));
}

#[test]
fn more_dropped_owners_than_leases_leave_nothing_behind() {
    let ledger: Box<SimLedger> = Box::default();
    let tenants = children(&ledger.root(), 2);
    // Most of them shrink to records. Their heir is the scope's tracker the first time.
    for tenant in &tenants {
        let tags = fill(&ledger, &children(tenant, 20_000), 30);
        thread_in(&ledger, &tenants[0]).run(|| {
            evict(&ledger, &tags, 3, 10);
            let snapshot = tenant.snapshot();
            assert_eq!((snapshot.used, snapshot.unnamed, snapshot.unnamed_bytes), (0, 0, 0));
        });
    }
    assert_eq!(ledger.impossible_credits(), 0);
}
