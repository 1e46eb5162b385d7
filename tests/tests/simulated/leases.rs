//! What leases defer, and whom a recall visits.

use heapledger_core::{Batched, GIB, KIB, MIB};
use heapledger_tests::shorthand::child;
use heapledger_tests::sim::{CONTEXT_ENTRIES, SimLedger, Thread};

/// A recall enters the platform's `with_context` once for each table that it visits.
fn entries(work: impl FnOnce()) -> usize {
    let before = CONTEXT_ENTRIES.get();
    work();
    CONTEXT_ENTRIES.get() - before
}

#[test]
fn a_recall_visits_only_the_threads_that_hold_a_lease() {
    let entries_among = |holders: usize, others: usize| {
        let ledger: Box<SimLedger> = Box::default();
        let [query, other] = ["query", "other"].map(|it| child(&ledger.root(), it, Some(GIB)));
        let threads: Vec<_> = (0..holders + others).map(|_| Thread::on(&ledger, 0)).collect();
        let reads: [&dyn Fn(); 3] = [&|| _ = query.used_exact(), &|| _ = query.peak(), &|| {
            _ = query.try_charge(GIB).unwrap()
        }];
        reads.map(|read| {
            for (index, thread) in threads.iter().enumerate() {
                thread.run(|| drop(if index < holders { &query } else { &other }.charge(8)));
            }
            entries(read)
        })
    };
    let (alone, crowded, busy) =
        (entries_among(3, 0), entries_among(3, 1000), entries_among(100, 0));
    assert_eq!(alone, crowded);
    assert!(alone.iter().zip(busy).all(|(few, many)| many >= few + 97), "{alone:?} {busy:?}");
}

#[test]
fn exactly_the_cap_is_deferred() {
    for cap in [1, 2, 1000] {
        let ledger: Box<SimLedger> = Box::default();
        let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
        root.set_cap(Some(cap));
        let charge = |bytes| (thread.run(|| ledger.charge(bytes)), root.used()).1;
        assert_eq!([1, cap, 1].map(charge), [1, 1, cap + 2]);
    }
}

#[test]
fn the_tables_of_threads_that_ended_are_used_again() {
    let ledger: Box<SimLedger<Batched<1, 3, 1>>> = Box::default();
    let charged = || {
        let thread = Thread::on(&ledger, 0);
        thread.run(|| ledger.charge(1).and(ledger.charge(1)).unwrap());
        thread
    };
    let mut threads: Vec<_> = (0..3).map(|_| charged()).collect();
    for ending in [1, 0, 2, 2, 1] {
        threads.swap_remove(ending);
        threads.push(charged());
        assert_eq!(ledger.root().deferred(), 3);
    }
    let _without_a_table = charged();
    assert_eq!(ledger.root().deferred(), 3);
}

#[test]
fn pairs_in_many_scopes_are_deferred_at_their_ancestors() {
    let ledger: Box<SimLedger> = Box::default();
    let (tenant, thread) = (child(&ledger.root(), "tenant", Some(GIB)), Thread::on(&ledger, 0));
    let queries: Vec<_> = (0..200).map(|_| child(&tenant, "query", None)).collect();
    let mut changes = 0;
    for query in queries.iter().cycle().take(4000) {
        let before = tenant.used();
        thread.run(|| {
            query.scope(|| (query.charge(64), changes += usize::from(tenant.used() != before)).1)
        });
    }
    assert!(changes < 200, "{changes}");
}

#[test]
fn charges_are_deferred_again_after_a_recall_and_over_a_limit() {
    for filler in [0, 2 * GIB] {
        let ledger: Box<SimLedger> = Box::default();
        let tenant = child(&ledger.root(), "tenant", Some(GIB));
        let (idle, busy) = (Thread::on(&ledger, 0), Thread::on(&ledger, 1));
        idle.run(|| drop(tenant.charge(1)));
        drop(busy.run(|| tenant.try_charge(GIB)).unwrap());
        let _filler = tenant.charge(filler);
        (0..300).for_each(|_| busy.run(|| drop(tenant.charge(4 * KIB))));
        let before = tenant.used();
        let _held = busy.run(|| tenant.charge(4 * KIB));
        assert_eq!(tenant.used(), before);
    }
}

#[test]
fn a_share_of_the_budget_follows_its_thread() {
    let ledger: Box<SimLedger> = Box::default();
    ledger.set_budget(MIB, 0);
    let [moving, staying] = [0; 2].map(|cpu| Thread::on(&ledger, cpu));
    let defers = |thread: &Thread, bytes| {
        let before = thread.run(|| (ledger.charge(bytes), ledger.root().used()).1);
        thread.run(|| (ledger.charge(bytes), ledger.root().used()).1) == before
    };
    assert!(defers(&moving, 600 * KIB) && !defers(&staying, 600 * KIB));
    moving.migrate(Some(300));
    assert!(defers(&moving, 700 * KIB) && defers(&staying, 600 * KIB));
}
