use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;

use heapledger::rayon::InScope;
use heapledger::{Error, MIB, Tracker, current, root};
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::tracker;

fn pool(threads: usize) -> ThreadPool {
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

fn assert_all_in_root(pool: &ThreadPool) {
    assert!(pool.broadcast(|_| current()).iter().all(|scope| *scope == root()));
}

/// Gives `item` back, if this thread is in the scope of `query`.
fn seen<T>(query: &Tracker, item: T) -> T {
    assert_eq!(current(), *query);
    item
}

#[test]
fn the_collection_is_the_trackers_wherever_it_is_called_from() {
    fn check<T>(bytes: usize, collect: impl FnOnce(&Tracker) -> T) {
        let (query, caller) = (tracker(), tracker());
        let collected = caller.scope(|| collect(&query));
        assert!(query.used_exact() >= bytes);
        assert_eq!(caller.peak(), 0);
        drop(collected);
        assert_eq!(query.used_exact(), 0);
    }
    let rows = |query: &Tracker| (0..50_000usize).into_par_iter().in_scope(query);
    let bytes = 50_000 * size_of::<usize>();
    check(bytes / 2, |query| rows(query).filter(|n| n % 2 == 0).collect::<Vec<_>>());
    check(bytes, |query| rows(query).map(|n| n + 1).rev().collect::<Vec<_>>());
    check(bytes * 2, |query| rows(query).enumerate().collect::<HashMap<_, _>>());
    check(bytes * 2, |query| rows(query).flat_map(|n| [n, n]).collect::<Vec<_>>());
    check(bytes * 2, |query| rows(query).enumerate().unzip::<_, _, Vec<_>, Vec<_>>());
    check(bytes, |query| rows(query).partition::<Vec<_>, Vec<_>, _>(|n| n % 3 == 0));
    check(bytes, |query| rows(query).chunks(100).flatten().collect_vec_list());
}

#[test]
fn every_closure_runs_in_its_own_tenants_scope() {
    fn generic(rows: impl IndexedParallelIterator<Item = usize>, query: &Tracker) -> usize {
        rows.enumerate().filter(|_| seen(query, true)).count()
    }
    let pool = pool(4);
    let work = |query: &Tracker| {
        let rows = || (0..300usize).into_par_iter().in_scope(query).with_max_len(7);
        let late = (0..300usize).into_par_iter().filter(|_| seen(query, true)).in_scope(query);
        assert_eq!(late.count(), 300);
        assert_eq!(generic(rows(), query), 300);
        assert_eq!(rows().map(|n| seen(query, n)).skip(100).count(), 200);
        assert_eq!(rows().reduce(|| seen(query, 0), |a, b| seen(query, a + b)), 44_850);
        let inner = |n| seen(query, 0..n % 8usize).into_par_iter().map(|n| seen(query, n));
        assert_eq!(rows().flat_map(inner).count(), 1042);
        let nested = |n| heapledger::rayon::join(|| seen(query, n), || seen(query, n));
        assert!(rows().map(nested).all(|(a, b)| seen(query, a == b)));
    };
    thread::scope(|threads| {
        for query in [tracker(), tracker(), tracker()] {
            let (pool, work) = (&pool, &work);
            threads.spawn(move || (0..20).for_each(|_| pool.install(|| work(&query))));
        }
    });
    assert_all_in_root(&pool);
}

/// On two threads, the half of `parallel` that is stolen starts a job with no scope and waits for
/// it. Only the thread that waits for that half is free to take the job.
fn scope_of_a_stolen_job(parallel: impl FnOnce(&(dyn Fn(usize) + Sync)) + Send) -> Tracker {
    let (pool, both, (send, receive)) = (pool(2), std::sync::Barrier::new(2), mpsc::channel());
    let half = |index: usize| {
        both.wait();
        if index == 1 {
            let (done, wait) = mpsc::channel();
            pool.spawn(move || done.send(current()).unwrap());
            send.send(wait.recv().unwrap()).unwrap();
        }
    };
    pool.install(|| tracker().scope(|| parallel(&half)));
    receive.recv().unwrap()
}

#[test]
fn a_stolen_job_does_not_keep_the_thiefs_scope() {
    let plain = scope_of_a_stolen_job(|half| _ = rayon::join(|| half(0), || half(1)));
    assert_ne!(plain, root(), "the test must bring about a theft");
    let scopes = [
        scope_of_a_stolen_job(|half| _ = heapledger::rayon::join(|| half(0), || half(1))),
        scope_of_a_stolen_job(|half| (0..2).into_par_iter().in_scope(&current()).for_each(half)),
        scope_of_a_stolen_job(|half| {
            let halves = |()| (0..2).into_par_iter().map(half);
            let _: Vec<()> = [()].into_par_iter().in_scope(&current()).flat_map(halves).collect();
        }),
    ];
    assert_eq!(scopes, [root(), root(), root()]);
}

#[test]
fn no_scope_is_left_behind_by_a_panic_or_by_a_zip_of_two() {
    let (pool, a, b) = (pool(3), tracker(), tracker());
    let rows = |query| (0..100usize).into_par_iter().in_scope(query);
    assert_eq!(pool.install(|| IndexedParallelIterator::zip(rows(&a), rows(&b)).count()), 100);
    assert_all_in_root(&pool);
    let fail = |_| std::panic::resume_unwind(Box::new(()));
    assert!(catch_unwind(AssertUnwindSafe(|| pool.install(|| rows(&a).for_each(fail)))).is_err());
    assert_all_in_root(&pool);
}

#[test]
fn a_checkpoint_in_a_job_stops_the_iterator() {
    let query = tracker();
    query.set_limit(Some(4 * MIB));
    let row = |_| heapledger::checkpoint().map(|()| vec![1u8; 65_536]);
    let rows = (0..10_000).into_par_iter().in_scope(&query).map(row);
    let outcome: Result<Vec<_>, Error> = pool(2).install(|| rows.collect());
    assert!(matches!(outcome, Err(Error::OverLimit { .. })));
    assert!(query.peak() < 6 * MIB);
}

#[test]
fn a_spawned_job_has_its_spawners_scope() {
    let (query, (send, receive)) = (tracker(), mpsc::channel());
    query.scope(|| heapledger::rayon::spawn(move || send.send(current()).unwrap()));
    assert_eq!(receive.recv().unwrap(), query);
}

/// Visiting each skipped item would take centuries.
#[test]
fn step_by_skips_items_without_visiting_them() {
    let (query, step) = (tracker(), usize::MAX / 64);
    let items = || (0..step * 32).into_par_iter().with_min_len(step * 8).in_scope(&query);
    let steps: Vec<usize> = (0..32).map(|n| n * step).collect();
    assert_eq!(items().step_by(step).map(|n| seen(&query, n)).collect::<Vec<_>>(), steps);
    assert_eq!(items().rev().step_by(step).map(|n| seen(&query, n)).count(), 32);
}
