//! Building and dropping trackers while another context has the ledger's lock.

use heapledger_core::{Batched, KIB};
use heapledger_tests::sim::{SimLedger, SimTracker, Thread, while_locked};

use crate::{child, figures, refuser};

/// A thread that has had to wait once, and so has spare slots. `parent` has had a child.
fn with_spares<'l>(ledger: &'l SimLedger, parent: &SimTracker<'l>) -> Thread<'l> {
    let thread = Thread::on(ledger, 0);
    thread.run(|| {
        ledger.flush();
        assert!(while_locked(ledger, || drop(parent.child("first").build())).1);
    });
    thread
}

fn names(parent: &SimTracker<'_>) -> Vec<String> {
    parent.children().map(|child| child.name().into()).collect()
}

#[test]
fn a_whole_request_needs_no_turn_of_the_ledgers_lock() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let (tag, waited) = with_spares(&ledger, &tenant).run(|| {
        while_locked(&ledger, || {
            let request = tenant.child("request").limit(KIB).build().unwrap();
            assert_eq!(refuser(request.try_charge(2 * KIB)), "root/tenant/request");
            request.scope(|| ledger.try_charge(100)).unwrap()
        })
    });
    assert!(!waited);
    assert_eq!(tenant.snapshot().children[0].name, "request");
    ledger.credit(tag, 100);
    assert_eq!(figures(&tenant), (0, 100));
}

#[test]
fn trackers_that_were_built_without_the_lock_are_listed_newest_first() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let build = |n: usize| while_locked(&ledger, || tenant.child(&n.to_string()).build().unwrap());
    let built: Vec<_> = with_spares(&ledger, &tenant).run(|| (0..20).map(build).collect());
    assert!((0..20).all(|n| built[n].1 == (n == 16)), "only a build with no spare left waits");
    assert!(names(&tenant).into_iter().eq((0..20).rev().map(|n| n.to_string())));
}

#[test]
fn an_unlinked_child_keeps_its_dropped_parent_in_place() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let thread = with_spares(&ledger, &tenant);
    let (request, _) = thread.run(|| while_locked(&ledger, || tenant.child("r").build().unwrap()));
    drop(tenant);
    let _others = ["x"; 20].map(|name| child(&ledger.root(), name, None));
    assert_eq!(request.path().as_str(), "root/tenant/r");
}

#[test]
fn a_first_child_and_a_lower_threshold_wait_for_the_lock() {
    let ledger: Box<SimLedger> = Box::default();
    let [tenant, leaf] = ["tenant", "leaf"].map(|name| child(&ledger.root(), name, None));
    with_spares(&ledger, &tenant).run(|| {
        assert!(while_locked(&ledger, || leaf.child("first").build()).1);
        assert!(while_locked(&ledger, || tenant.child("strict").refuse_from(9).build()).1);
        assert!(!while_locked(&ledger, || tenant.child("same").refuse_from(9).build()).1);
    });
}

#[test]
fn spares_and_late_drops_do_not_make_the_table_grow() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    for requests in 0..200 {
        with_spares(&ledger, &tenant).run(|| {
            (0..requests % 40)
                .for_each(|_| _ = while_locked(&ledger, || child(&tenant, "r", None)));
            while_locked(&ledger, || drop(tenant.child("last").build()));
        });
    }
    assert!(ledger.audit().slots() <= 60, "{} slots", ledger.audit().slots());
}

#[test]
fn a_fixed_table_sets_no_slot_aside() {
    let ledger: Box<SimLedger<Batched<3, 2, 2>>> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    let _first = thread.run(|| {
        ledger.flush();
        while_locked(&ledger, || root.child("first").build().unwrap())
    });
    assert!(root.child("second").build().is_ok());
}
