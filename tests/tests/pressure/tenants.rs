//! Reclaiming for one tracker, pausing, and limits that bind real threads.

use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::hint::black_box;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use heapledger::pressure::{self, Cache, Spill};
use heapledger::{Charge, Error, GIB, KIB, MIB, Tracker, checkpoint, root};

use crate::monitor::{LIMIT, PATIENCE, alone, start, wait_until};

fn tenant() -> Tracker {
    root().child("tenant").limit(64 * MIB).build().unwrap()
}

/// Up to 100 charges, which serve as a cache or as spillable work.
struct Pieces(Mutex<Vec<Charge>>, AtomicUsize);

fn pieces(tracker: &Tracker, bytes: usize) -> Arc<Pieces> {
    let charges = (0..100).map(|_| tracker.charge(bytes / 100).unwrap()).collect();
    Arc::new(Pieces(Mutex::new(charges), AtomicUsize::new(100)))
}

impl Cache for Pieces {
    fn used(&self) -> usize {
        self.0.lock().unwrap().iter().map(Charge::bytes).sum()
    }

    fn set_capacity(&self, percent: u8) {
        self.0.lock().unwrap().truncate(percent.into());
        self.1.store(percent.into(), SeqCst);
    }
}

/// It only notes each request.
impl Spill for Pieces {
    fn spillable(&self) -> usize {
        self.used()
    }

    fn spill(&self, bytes: usize) {
        self.1.store(bytes, SeqCst);
    }
}

#[test]
fn eight_runaways_beside_a_blocked_victim_stay_within_a_quarter_of_the_limit() {
    let _alone = alone();
    for (blocked, step) in [(0, 64 * KIB), (40 * MIB, 64 * KIB), (40 * MIB, MIB)] {
        let tenant = tenant();
        let _blocked = tenant.child("blocked").query().build().unwrap().charge(blocked).unwrap();
        let run_away = || {
            let mut held = Vec::new();
            while held.len() * step < GIB && checkpoint().is_ok() {
                held.push(black_box(Vec::<u8>::with_capacity(step)));
            }
        };
        thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| tenant.child("q").query().build().unwrap().scope(run_away));
            }
        });
        assert!(tenant.peak() <= 80 * MIB + 8 * step, "{}", tenant.peak());
    }
}

#[test]
fn a_tenants_cache_shrinks_near_its_limit_and_recovers_with_no_monitor() {
    let _alone = alone();
    let (tenant, neighbour) = (tenant(), tenant());
    let own = pieces(&tenant.child("cache").build().unwrap(), 40 * MIB);
    let other = pieces(&neighbour, 40 * MIB);
    let owner = own.0.lock().unwrap()[0].tracker().clone();
    let _caches = [(&owner, &own), (&neighbour, &other)]
        .map(|(tracker, cache)| pressure::add_cache_for(tracker, cache.clone()));
    let query = tenant.charge(20 * MIB).unwrap();
    wait_until(|| tenant.used_exact() <= 52 * MIB);
    assert!(own.used() >= 28 * MIB && other.1.load(SeqCst) == 100);
    drop(query);
    wait_until(|| own.1.load(SeqCst) == 100);
}

#[test]
fn a_cache_makes_room_for_a_waiting_charge_and_a_refused_one() {
    let _alone = alone();
    let tenant = tenant();
    let _cache = pressure::add_cache_for(&tenant, pieces(&tenant, 50 * MIB));
    assert!(tenant.try_charge(20 * MIB).is_ok());
    assert!(pressure::charge_blocking(&tenant, 50 * MIB, PATIENCE).is_ok());
}

#[test]
fn a_cache_keeps_the_least_capacity_that_its_tenant_or_the_monitor_allows() {
    let _alone = alone();
    let tenant = tenant();
    let cache = pieces(&tenant, 60 * MIB);
    let _cache = pressure::add_cache_for(&tenant, cache.clone());
    wait_until(|| cache.1.load(SeqCst) < 100);
    let (monitor, _) = start(LIMIT + GIB);
    wait_until(|| cache.1.load(SeqCst) == 0);
    drop(monitor);
    wait_until(|| cache.1.load(SeqCst) == 100);
}

#[test]
fn a_checkpoint_that_holds_a_caches_lock_does_not_deadlock() {
    let _alone = alone();
    let tenant = tenant();
    let cache = pieces(&tenant, 50 * MIB);
    let _cache = pressure::add_cache_for(&tenant, cache.clone());
    let _locked = cache.0.lock().unwrap();
    assert!(tenant.charge(64 * MIB).and_then(|_held| tenant.checkpoint()).is_err());
}

#[test]
fn a_querys_spillable_work_is_asked_when_its_tenant_nears_its_limit() {
    let _alone = alone();
    let query = tenant().child("q").build().unwrap();
    let sort = pieces(&query, 60 * MIB);
    let _sort = pressure::add_spillable_for(&query, sort.clone());
    wait_until(|| (8 * MIB..9 * MIB).contains(&sort.1.load(SeqCst)));
}

#[test]
fn a_growing_future_pauses_for_a_spill_but_not_for_ever() {
    /// Work that spills a byte at a time.
    struct Slow(AtomicUsize);
    impl Spill for Slow {
        fn spillable(&self) -> usize {
            self.0.load(SeqCst)
        }
        fn spill(&self, _: usize) {
            self.0.fetch_sub(1, SeqCst);
        }
    }
    let _alone = alone();
    let tenant = tenant();
    let _sort = pressure::add_spillable_for(&tenant, Arc::new(Slow(AtomicUsize::new(50 * MIB))));
    let queries = [67 * MIB, KIB].map(|bytes| (tenant.child("q").build().unwrap(), bytes));
    queries.iter().for_each(|(query, _)| query.checkpoint().unwrap());
    let work = queries.map(|(query, bytes)| query.charge(bytes).unwrap());
    let mut context = Context::from_waker(Waker::noop());
    let mut poll = |held: &Charge| pin!(held.tracker().run(async {})).poll(&mut context);
    assert!(poll(&work[0]).is_pending());
    assert_eq!(poll(&work[1]), Poll::Ready(Ok(())));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let outcome = runtime.block_on(work[0].tracker().run(async {}));
    assert!(matches!(outcome, Err(Error::Cancelled { .. })));
}

#[test]
fn a_poll_does_not_wait_for_a_cache() {
    let _alone = alone();
    let tenant = tenant();
    let cache = pieces(&tenant, 50 * MIB);
    let _cache = pressure::add_cache_for(&tenant, cache.clone());
    let query = tenant.child("q").query().build().unwrap();
    query.checkpoint().unwrap();
    let (locked, _held) = (cache.0.lock().unwrap(), query.charge(25 * MIB).unwrap());
    let mut run = pin!(query.run(async { 7 }));
    assert!(run.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    drop(locked);
    wait_until(|| tenant.used_exact() <= 64 * MIB);
    assert_eq!(run.poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(7)));
}

/// A cache that holds the worker up until its sender is dropped.
struct Blocking(AtomicBool, Mutex<mpsc::Receiver<()>>);

impl Cache for Blocking {
    fn used(&self) -> usize {
        self.0.store(true, SeqCst);
        _ = self.1.lock().unwrap().recv();
        0
    }

    fn set_capacity(&self, _: u8) {}
}

#[test]
fn every_wait_ends_although_the_worker_is_blocked_in_a_cache() {
    let _alone = alone();
    let (tenant, (unblock, blocked)) = (tenant(), mpsc::channel());
    let cache = Arc::new(Blocking(AtomicBool::new(false), Mutex::new(blocked)));
    let _cache = pressure::add_cache_for(&tenant, cache.clone());
    let _unblock = unblock;
    let query = tenant.child("q").query().build().unwrap();
    let held = query.charge(90 * MIB).unwrap();
    wait_until(|| cache.0.load(SeqCst));

    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let paused = runtime.spawn(query.run(async {}));
    let hasty = runtime.spawn(pressure::charge_async(&tenant, MIB, Duration::from_millis(20)));
    let patient = runtime.spawn(pressure::charge_async(&tenant, MIB, Duration::MAX));
    wait_until(|| paused.is_finished() && hasty.is_finished());
    assert_eq!(runtime.block_on(paused).unwrap().unwrap_err().limit_depth(), Some(1));
    assert!(matches!(runtime.block_on(hasty).unwrap(), Err(Error::TimedOut { .. })));
    drop(held);
    wait_until(|| patient.is_finished());
    assert!(runtime.block_on(patient).unwrap().is_ok());
}

#[test]
fn requests_that_store_into_their_tenants_cache_cannot_take_it_past_the_ceiling() {
    let _alone = alone();
    for is_protected in [false, true] {
        let (tenant, mut rows) = (tenant(), Vec::new());
        let cache = tenant.child("cache").build().unwrap();
        cache.set_protected(is_protected);
        for _ in 0..2000 {
            if tenant.child("request").query().build().unwrap().checkpoint().is_ok() {
                rows.push(cache.charge(64 * KIB).unwrap());
            }
        }
        assert!((64 * MIB..=80 * MIB).contains(&tenant.peak()), "{}", tenant.peak());
    }
}

#[test]
fn a_background_task_outlives_a_shortage_that_requests_made_and_runs_above_the_ceiling() {
    let _alone = alone();
    let (tenant, polls) = (tenant(), Cell::new(0));
    let mut context = Context::from_waker(Waker::noop());
    let mut writer =
        pin!(tenant.run(poll_fn(|_| (polls.set(polls.get() + 1), Poll::<()>::Pending).1)));
    assert!(writer.as_mut().poll(&mut context).is_pending());
    for (round, mebibytes) in [(2, 65), (3, 200)] {
        let request = tenant.child("request").query().build().unwrap();
        let results = request.scope(|| black_box(Vec::<u8>::with_capacity(mebibytes * MIB)));
        drop(request);
        assert!(writer.as_mut().poll(&mut context).is_pending() && polls.get() == round);
        let freer = pin!(tenant.run(async { drop(results) }));
        assert_eq!(freer.poll(&mut context), Poll::Ready(Ok(())));
    }
}

#[test]
fn background_tasks_that_grow_are_paused_above_the_ceiling_and_go_on_afterwards() {
    let _alone = alone();
    let (tenant, rows) = (tenant(), RefCell::new(Vec::new()));
    let cache = tenant.child("cache").protected().build().unwrap();
    let mut context = Context::from_waker(Waker::noop());
    let store = || rows.borrow_mut().push(cache.charge(MIB).unwrap());
    let mut lasting = pin!(tenant.run(poll_fn(|_| (store(), Poll::<()>::Pending).1)));
    for _ in 0..200 {
        assert!(lasting.as_mut().poll(&mut context).is_pending());
        let short = pin!(tenant.run(async { store() })).poll(&mut context);
        assert!(matches!(short, Poll::Pending | Poll::Ready(Ok(()))));
    }
    assert!((80 * MIB..=83 * MIB).contains(&tenant.peak()), "{}", tenant.peak());
    rows.take();
    assert!(lasting.poll(&mut context).is_pending() && rows.borrow().len() == 1);
}

#[test]
fn a_task_that_fills_its_own_tenant_ends() {
    let _alone = alone();
    let tenant = tenant();
    drop(tenant.child("earlier").build());
    let hog = async { (tenant.charge(65 * MIB), pending::<()>().await) };
    let poll = pin!(tenant.run(hog)).poll(&mut Context::from_waker(Waker::noop()));
    assert!(matches!(poll, Poll::Ready(Err(Error::OverLimit { limit_depth: 1, .. }))));
}
