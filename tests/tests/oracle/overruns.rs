//! The port's hook for a forced request that does not fit.

use std::alloc::System;
use std::cell::{Cell, RefCell};

use heapledger_core::{Faults, Fixed, KIB, Overrun, Plain, Remedy, Tracked, Unsized};
use heapledger_tests::overruns::with_hook;
use heapledger_tests::sim::{Sim, SimLedger, SimTracker, Thread};
use heapledger_tests::slabs::SlabHeap;

use crate::{Block, child, figures};

fn intercepted<'l>(ledger: &'l SimLedger, limit: usize) -> SimTracker<'l> {
    ledger.root().child("task").limit(limit).intercept().build().unwrap()
}

#[test]
fn the_port_can_reclaim_and_retry_as_often_as_it_takes() {
    let ledger: &SimLedger = &SimLedger::default();
    let (heap, task) = (Tracked::with(ledger, Plain(System)), intercepted(ledger, 64 * KIB));
    let cache = RefCell::new(Vec::from([(); 8].map(|()| task.try_charge(8 * KIB).unwrap())));
    let reclaim = |overrun: &Overrun| {
        assert!(!overrun.may_be_innocent && overrun.overflow.is_none());
        // Nothing is reserved or locked.
        assert_eq!(task.used_exact(), cache.borrow().len() * 8 * KIB);
        cache.borrow_mut().pop();
        Remedy::Retry
    };
    let new = || task.scope(|| Block::new(&heap, 20 * KIB).unwrap());
    let _block = Thread::on(ledger, 0).run(|| with_hook(reclaim, new));
    assert_eq!((cache.borrow().len(), figures(&task)), (5, (60 * KIB, 64 * KIB)));
}

#[test]
fn a_request_is_forced_or_failed_as_the_port_says_and_the_hooks_own_are_forced() {
    let ledger: &SimLedger = &SimLedger::default();
    let (heap, task) = (Tracked::with(ledger, Plain(System)), intercepted(ledger, 4 * KIB));
    Thread::on(ledger, 0).run(|| {
        task.scope(|| {
            assert!(with_hook(|_| Remedy::Null, || Block::new(&heap, 8 * KIB)).is_none());
            assert_eq!(figures(&task), (0, 0));
            let force = |overrun: &Overrun| {
                let text = "root/task refused 8 KiB: it holds 0 B and its limit is 4 KiB";
                assert_eq!(overrun.error().to_string(), text);
                assert!(Block::new(&heap, 16 * KIB).is_some());
                Remedy::Force
            };
            let _block = with_hook(force, || Block::new(&heap, 8 * KIB)).unwrap();
            assert_eq!((figures(&task), task.on_disk()), ((8 * KIB, 16 * KIB), 0));
        });
    });
}

#[test]
fn small_blocks_that_grow_stop_exactly_at_the_limit() {
    let ledger: &SimLedger = &SimLedger::default();
    let (heap, task) = (Tracked::with(ledger, Plain(System)), intercepted(ledger, 64 * KIB));
    let grow_all = || {
        let mut blocks = [(); 64].map(|()| Block::new(&heap, 4).unwrap());
        (5..2000).for_each(|size| blocks.iter_mut().for_each(|block| _ = block.resize(size)));
    };
    Thread::on(ledger, 0).run(|| task.scope(|| with_hook(|_| Remedy::Null, grow_all)));
    assert_eq!(figures(&task), (0, 64 * KIB));
}

/// The simulated machine panics if a request is intercepted where there is no hook.
#[test]
fn handlers_clean_up_refusable_requests_and_injected_faults_never_reach_the_port() {
    let ledger: &SimLedger = &SimLedger::default();
    let (heap, thread) = (Tracked::with(ledger, Plain(System)), Thread::on(ledger, 0));
    let task = intercepted(ledger, 16 * KIB);
    let fits = |size| Block::new(&heap, size).is_some();
    thread.run(|| {
        task.scope(|| {
            assert!(ledger.refusable(0, || fits(32 * KIB).then_some(()).ok_or(())).is_err());
            assert!(thread.interrupt(|| task.scope(|| fits(32 * KIB))));
            assert!(ledger.without_refusals(|| fits(32 * KIB)));
            task.inject(Faults::From(0));
            assert!(fits(8 * KIB));
        });
    });
}

#[test]
fn the_opt_in_of_a_call_follows_its_task_through_switches_and_inner_scopes() {
    let ledger = &SimLedger::<Fixed<4, (), Sim>>::default();
    let heap = Tracked::with(ledger, Plain(System));
    let full = ledger.root().child("full").limit(0).build().unwrap();
    let fits = || Block::new(&heap, 100).is_some();
    let switch = || {
        assert!(!full.scope(fits));
        let task = ledger.swap_scope(full.clone().into());
        assert!(fits());
        drop(ledger.swap_scope(task));
        assert!(!full.scope(fits));
    };
    Thread::on(ledger, 0).run(|| with_hook(|_| Remedy::Null, || ledger.intercepting(switch)));
}

#[test]
fn a_full_ancestor_leaves_doubt_only_for_a_while_and_never_about_cancelled_work() {
    let ledger: &SimLedger = &SimLedger::default();
    let (heap, tenant) = (Tracked::with(ledger, Plain(System)), intercepted(ledger, 1024 * KIB));
    let is_in_doubt = |work: &SimTracker, size| {
        let doubt = Cell::new(None);
        let hook = |overrun: &Overrun| {
            doubt.set(Some(overrun.may_be_innocent));
            Remedy::Null
        };
        Thread::on(ledger, 0).run(|| work.scope(|| with_hook(hook, || Block::new(&heap, size))));
        doubt.get().unwrap()
    };
    let (work, _full) = (child(&tenant, "work", None), tenant.try_charge(1000 * KIB).unwrap());
    assert!(is_in_doubt(&work, 88 * KIB) && !is_in_doubt(&work, 88 * KIB + 1));
    let _over = tenant.charge(216 * KIB).unwrap();
    assert!(is_in_doubt(&work, 64 * KIB) && !is_in_doubt(&work, 64 * KIB + 1));
    assert!(is_in_doubt(&tenant.child("vital").protected().build().unwrap(), 4096 * KIB));
    work.cancel();
    assert!(!is_in_doubt(&work, 8 * KIB));
}

#[test]
fn an_allocator_that_frees_by_address_never_overflows() {
    let ledger: &SimLedger = &SimLedger::default();
    // SAFETY: the heap knows each block's size, and all blocks here have the least alignment.
    let malloc = unsafe { Unsized::with(ledger, SlabHeap::by_page(4096)) };
    let query = ledger.root().child("query").limit(0).overflow().build().unwrap();
    let hook = |overrun: &Overrun| {
        assert!(overrun.overflow.is_none());
        Remedy::Force
    };
    let new = || with_hook(hook, || malloc.allocate(8 * KIB, 1, false));
    let block = Thread::on(ledger, 0).run(|| query.scope(new));
    assert_eq!((query.used_exact(), query.on_disk(), query.refusals()), (8 * KIB, 0, 1));
    // SAFETY: the block is live.
    unsafe { malloc.free(block) };
}

#[test]
fn bytes_that_a_thread_defers_count_towards_the_limit_beside_those_on_disk() {
    let ledger: &SimLedger = &SimLedger::default();
    let heap = Tracked::with(ledger, Plain(System)).overflowing();
    let task = ledger.root().child("task").limit(200 * KIB).overflow().build().unwrap();
    let filler = task.charge(190 * KIB);
    let overflow = Cell::new(None);
    let hook = |overrun: &Overrun| {
        overflow.set(overrun.overflow);
        Remedy::Null
    };
    let new = || task.scope(|| Block::new(&heap, 20 * KIB));
    assert!(Thread::on(ledger, 0).run(|| with_hook(hook, new)).is_none());
    let _on_disk = task.count_on_disk(overflow.get().unwrap(), 20 * KIB);
    drop(filler);
    assert!(task.checkpoint().is_err() && task.checkpoint().is_ok());
    let _flushed = task.charge(178 * KIB);
    Thread::on(ledger, 0).run(|| {
        // The first charge opens the lease, and the second is deferred in it.
        let _held = [task.charge(KIB), task.charge(2 * KIB)];
        assert_eq!(task.used(), 179 * KIB);
        assert!(task.checkpoint().is_err());
    });
}
