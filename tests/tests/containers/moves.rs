//! Moving a charge to another tracker.

use heapledger_tests::sim::{SimLedger, Thread};

use crate::{limited, refusal};

#[test]
fn a_move_is_all_or_nothing_and_common_ancestors_see_none_of_it() {
    let ledger: SimLedger = SimLedger::new();
    let moves = || {
        let tenant = limited(&ledger.root(), "tenant", 1000);
        let (query, caches) = (limited(&tenant, "query", 1000), limited(&tenant, "caches", 999));
        let cache = limited(&caches, "cache", 1000);
        let figures = || [&tenant, &query, &caches, &cache].map(|t| (t.used_exact(), t.peak()));
        let mut charge = query.try_charge(1000).unwrap();

        assert_eq!(refusal(charge.move_to(&cache)), ("root/tenant/caches".into(), 1000));
        assert_eq!(figures(), [(1000, 1000), (1000, 1000), (0, 0), (0, 0)]);
        assert_eq!(charge.tracker(), &query);

        caches.set_limit(Some(1000));
        tenant.set_limit(Some(1));
        charge.move_to(&cache).unwrap();
        charge.move_to(&cache).unwrap();
        assert_eq!(figures(), [(1000, 1000), (0, 1000), (1000, 1000), (1000, 1000)]);

        charge.move_to(&tenant).unwrap();
        assert_eq!(figures().map(|(used, _)| used), [1000, 0, 0, 0]);
        charge.move_to(&query).unwrap();
        assert_eq!(figures().map(|(used, _)| used), [1000, 1000, 0, 0]);
        drop(charge);
        assert_eq!(figures(), [(0, 1000); 4]);
    };
    moves();
    Thread::on(&ledger, 0).run(moves);
}

#[test]
fn a_tracker_of_another_ledger_shares_no_ancestor() {
    let [here, there]: [SimLedger; 2] = [SimLedger::new(), SimLedger::new()];
    // Each is the first child of its root, so their slots have the same number.
    let (from, to) = (limited(&here.root(), "from", 100), limited(&there.root(), "to", 100));
    let used = || [&here.root(), &from, &there.root(), &to].map(|t| t.used_exact());
    let mut charge = from.try_charge(100).unwrap();

    there.root().set_limit(Some(99));
    assert_eq!(refusal(charge.move_to(&to)), ("root".into(), 100));
    assert_eq!(used(), [100, 100, 0, 0]);

    there.root().set_limit(None);
    charge.move_to(&to).unwrap();
    assert_eq!(used(), [0, 0, 100, 100]);
    drop(charge);
    assert_eq!(used(), [0; 4]);
}

#[test]
fn a_moved_container_is_freed_on_its_new_tracker() {
    let ledger: Box<SimLedger> = Box::default();
    let heap = heapledger_core::Tracked::with(&ledger, heapledger_core::Plain(std::alloc::System));
    let [query, cache] = ["query", "cache"].map(|name| ledger.root().child(name).build().unwrap());
    let mut array =
        heapledger::collections::PodArray::<u8, _>::new_in(heap.strict_allocator(&query));
    array.try_push(1).unwrap();
    array.move_to(&cache).unwrap();
    assert_eq!([query.used_exact(), cache.used_exact()], [0, array.allocated_bytes()]);
    drop(array);
    assert_eq!(cache.used_exact(), 0);
}
