//! One plain case of each promise in `docs/promises.md`.

use heapledger_core::{Cause, Error, Fixed, KIB, MIB, Scope, Tracked};
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::sim::{SimLedger, Thread};

use crate::{Block, child, figures, refuser};

#[test]
fn conservation_a_parent_is_its_own_bytes_and_its_childrens() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let (root, tenant) = (ledger.root(), child(&ledger.root(), "tenant", None));
    Thread::on(&ledger, 0).run(|| {
        let shared = tenant.scope(|| root.scope(|| Block::new(&heap, 2_000_000)));
        let own = tenant.scope(|| Block::new(&heap, 3_000_000));
        assert_eq!((root.used_exact(), tenant.used_exact()), (5_000_000, 3_000_000));
        drop((shared, own));
        assert_eq!((root.used_exact(), tenant.used_exact()), (0, 0));
    });
}

#[test]
fn ownership_a_free_credits_whoever_was_charged() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(16));
    let [maker, freer] = ["maker", "freer"].map(|name| child(&ledger.root(), name, None));
    let threads = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
    let make = || [12, 4076, 4077, MIB].map(|size| Block::new(&heap, size));
    let blocks = threads[0].run(|| maker.scope(make));
    assert_eq!(maker.used_exact(), 16 + 4080 + 4096 + MIB);
    threads[1].run(|| freer.scope(|| drop(blocks)));
    assert_eq!((maker.used_exact(), figures(&freer)), (0, (0, 0)));
}

#[test]
fn exact_limits_idle_allowances_are_recalled() {
    let ledger = <SimLedger>::new();
    let tenant = child(&ledger.root(), "tenant", Some(MIB));
    let query = child(&tenant, "query", Some(2 * MIB));
    let threads: Vec<_> = (0..8).map(|cpu| Thread::on(&ledger, cpu)).collect();
    let _held: Vec<_> = threads.iter().map(|t| t.run(|| query.try_charge(100).unwrap())).collect();
    threads[0].run(|| {
        assert_eq!(refuser(query.try_charge(MIB - 799)), "root/tenant");
        let _rest = query.try_charge(MIB - 800).unwrap();
        assert_eq!(refuser(threads[1].run(|| query.try_charge(1))), "root/tenant");
    });
    assert_eq!(tenant.peak(), MIB);
}

#[test]
fn exact_limits_an_allowance_does_not_outrank_a_forced_charge() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(MIB));
    let [careful, careless] = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
    let _first = careful.run(|| query.try_charge(1).unwrap());
    let _forced = careless.run(|| query.charge(MIB - 2).unwrap());
    assert_eq!(refuser(careful.run(|| query.try_charge(2))), "root/query");
    assert!(careful.run(|| query.try_charge(1)).is_ok());
}

#[test]
fn exact_limits_a_limit_below_usage_refuses_new_charges() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", None);
    Thread::on(&ledger, 0).run(|| {
        let _held = query.try_charge(KIB).unwrap();
        query.set_limit(Some(10));
        assert_eq!(
            query.try_charge(1).unwrap_err().to_string(),
            "root/query refused 1 B: it holds 1 KiB and its limit is 10 B"
        );
    });
}

#[test]
fn only_the_culprit_stops_at_its_own_limit() {
    let ledger = <SimLedger>::new();
    let [hog, other] = ["hog", "other"].map(|name| child(&ledger.root(), name, Some(MIB)));
    Thread::on(&ledger, 0).run(|| {
        let _full = hog.charge(MIB).unwrap();
        assert_eq!(hog.scope(|| ledger.checkpoint()), Ok(()));
        let excess = hog.charge(1).unwrap();
        let error = hog.scope(|| ledger.checkpoint()).unwrap_err();
        assert!(matches!(error, Error::OverLimit { used, limit: MIB, .. } if used == MIB + 1));
        assert_eq!(other.scope(|| ledger.checkpoint()), Ok(()));
        drop(excess);
        assert_eq!(hog.scope(|| ledger.checkpoint()), Ok(()));
    });
}

#[test]
fn only_the_culprit_stops_beneath_an_ancestor_that_is_over() {
    let ledger = <SimLedger>::new();
    let tenant = child(&ledger.root(), "tenant", Some(100));
    let [small, medium, large] = ["small", "medium", "large"].map(|n| child(&tenant, n, None));
    Thread::on(&ledger, 0).run(|| {
        let _held = [(&small, 20), (&medium, 40), (&large, 50)].map(|(t, n)| t.charge(n).unwrap());
        for _ in 0..3 {
            assert_eq!(small.scope(|| ledger.checkpoint()), Ok(()));
            assert_eq!(medium.scope(|| ledger.checkpoint()), Ok(()));
        }
        let error = large.scope(|| ledger.checkpoint()).unwrap_err();
        assert!(matches!(error, Error::Cancelled { cause: Cause::AncestorOverLimit, .. }));
    });
}

#[test]
fn bounded_lag_the_cap_follows_the_limit() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(16 * KIB));
    Thread::on(&ledger, 0).run(|| {
        let mut worst = 0;
        let _held: Vec<_> = (1..=100)
            .map(|count| {
                let held = query.charge(128).unwrap();
                worst = worst.max(count * 128 - query.used());
                held
            })
            .collect();
        assert_eq!(worst, KIB);
    });
}

#[test]
fn true_peaks_see_a_spike_smaller_than_a_batch() {
    let ledger = <SimLedger>::new();
    let tenant = child(&ledger.root(), "tenant", None);
    let [first, second] = ["first", "second"].map(|name| child(&tenant, name, None));
    Thread::on(&ledger, 0).run(|| {
        let kept = first.scope(|| first.charge(100).unwrap());
        second.scope(|| {
            let _held = second.charge(10).unwrap();
            drop(second.charge(50).unwrap());
            drop(kept);
            drop(second.charge(70).unwrap());
        });
        assert_eq!([&first, &second, &tenant].map(figures), [(0, 100), (0, 80), (0, 160)]);
    });
}

#[test]
fn true_peaks_follow_a_task_from_thread_to_thread() {
    let ledger = <SimLedger>::new();
    let task = child(&ledger.root(), "task", None);
    let threads = [0, 1, 2].map(|cpu| Thread::on(&ledger, cpu));
    let mut held = Vec::new();
    for thread in &threads {
        thread.run(|| task.scope(|| held.push(task.charge(100).unwrap())));
    }
    threads[0].run(|| task.scope(|| held.clear()));
    assert_eq!(figures(&task), (0, 300));
}

#[test]
fn safe_anywhere_a_handler_has_neither_the_tasks_scope_nor_its_refusals() {
    let ledger = SimLedger::<Fixed<3>>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let task = ledger.root().child("task").limit(10).build().unwrap();
    let driver = ledger.root().child("driver").build().unwrap();
    let cpu = Thread::on(&ledger, 0);
    let mut from_handler = None;
    let interrupted = || {
        from_handler = Some(cpu.interrupt(|| {
            let own = driver.scope(|| (Block::new(&heap, 9), cpu.interrupt(|| ledger.current())));
            assert_eq!(own.1, ledger.root());
            (Block::new(&heap, 99).unwrap(), own.0)
        }));
        Block::new(&heap, 20).ok_or(())
    };
    let result = cpu.run(|| task.scope(|| ledger.refusable(0, interrupted)));
    assert_eq!(refuser(result), "root/task");
    assert_eq!((task.used(), driver.used(), ledger.root().used()), (0, 10, 110));
}

#[test]
fn safe_anywhere_a_scope_moves_with_its_task() {
    let ledger = <SimLedger>::new();
    let task = child(&ledger.root(), "task", None);
    let [first, second] = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
    let idle = first.run(|| ledger.swap_scope(Scope::from(task.clone())));
    first.run(|| ledger.charge(5).unwrap());
    let saved = first.run(|| ledger.swap_scope(idle));
    second.run(|| drop(ledger.swap_scope(saved)));
    second.run(|| ledger.charge(7).unwrap());
    assert_eq!((task.used_exact(), first.run(|| ledger.current())), (12, ledger.root()));
}

#[test]
fn any_lifetime_a_dropped_trackers_bytes_stay_on_its_ancestors() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let tenant = child(&ledger.root(), "tenant", None);
    Thread::on(&ledger, 0).run(|| {
        let result = child(&tenant, "query", None).scope(|| Block::new(&heap, 96));
        let others: Vec<_> = (0..100).map(|_| child(&tenant, "other", None)).collect();
        let listed = &tenant.snapshot().children[0];
        assert_eq!((listed.name.as_str(), listed.used, listed.dropped), ("query", 100, true));
        drop(result);
        assert_eq!(tenant.used_exact(), 0);
        assert!(others.iter().all(|other| figures(other) == (0, 0)));
    });
}
