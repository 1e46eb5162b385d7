//! The rules of the threads' caches, C1 to C4, and the fast paths under a threshold or a sampler.

use heapledger_core::cache::{Cached, MOST_FOR_A_THREAD};
use heapledger_core::{Faults, KIB, MIB, Tracked};
use heapledger_tests::cached::CachedHeap;
use heapledger_tests::sim::{SimLedger, Thread};

use heapledger_tests::shorthand::{Block, child};

type Heap<'l> = Tracked<'l, CachedHeap, SimLedger>;

fn with_heap(test: impl FnOnce(&SimLedger, &Heap)) {
    let ledger = <SimLedger>::new();
    Thread::on(&ledger, 0).run(|| test(&ledger, &Tracked::with(&ledger, CachedHeap)));
    assert_eq!(ledger.root().used_exact(), 0);
    CachedHeap::assert_nothing_is_lost();
}

fn blocks<'h>(heap: &'h Heap, count: usize) -> Vec<Block<'h>> {
    (0..count).map(|_| Block::new(heap, 1020).unwrap()).collect()
}

fn kept() -> usize {
    CachedHeap::source().live_bytes()
}

#[test]
fn a_cached_block_is_credited_and_goes_to_its_next_owner() {
    with_heap(|ledger, heap| {
        let [first, second] = ["first", "second"].map(|name| child(&ledger.root(), name, None));
        let address = first.scope(|| blocks(heap, 1))[0].start;
        assert_eq!((kept(), ledger.root().used_exact()), (KIB, 0));
        let reused = second.scope(|| blocks(heap, 1));
        assert_eq!((reused[0].start, first.used_exact(), second.used_exact()), (address, 0, KIB));
    });
}

#[test]
fn a_thread_keeps_no_more_than_its_bound() {
    with_heap(|_, heap| {
        drop(blocks(heap, 1500));
        assert!((MOST_FOR_A_THREAD / 2..=MOST_FOR_A_THREAD).contains(&kept()), "{}", kept());
    });
}

#[test]
fn a_thread_that_has_only_freed_keeps_nothing() {
    with_heap(|_, heap| {
        let made_elsewhere = blocks(heap, 100);
        CachedHeap::with_cache(|cache| cache.empty());
        drop(made_elsewhere);
        assert_eq!(kept(), 0);
    });
}

#[test]
fn a_mass_free_empties_the_cache() {
    with_heap(|_, heap| {
        drop(blocks(heap, 3000));
        assert_eq!((kept(), CachedHeap::budget().granted()), (0, 0));
    });
}

#[test]
fn pressure_empties_the_cache_at_the_next_free_until_it_ends() {
    with_heap(|_, heap| {
        drop(blocks(heap, 100));
        CachedHeap::budget().set_under_pressure(true);
        drop(blocks(heap, 1));
        assert_eq!((kept(), CachedHeap::budget().granted()), (0, 0));
        drop(blocks(heap, 100));
        assert_eq!(kept(), 0);
        CachedHeap::budget().set_under_pressure(false);
        drop(blocks(heap, 100));
        assert!(kept() > 90 * KIB);
    });
}

#[test]
fn a_threshold_is_exact_with_blocks_from_the_cache() {
    with_heap(|ledger, heap| {
        drop(blocks(heap, 500));
        let query = ledger.root().child("query").limit(100 * KIB).refuse_from(0).build().unwrap();
        let fill = || Vec::from_iter(std::iter::from_fn(|| Block::new(heap, 1020)));
        for _ in 0..2 {
            let all = query.scope(fill);
            // Entering a scope again takes a lease whose window lies past the limit.
            assert_eq!((all.len(), query.scope(fill).len()), (100, 0));
        }
    });
}

#[test]
fn a_threshold_heeds_a_forced_charge_that_took_its_window() {
    with_heap(|ledger, heap| {
        let tenant = child(&ledger.root(), "tenant", Some(MIB));
        let query = tenant.child("query").refuse_from(0).build().unwrap();
        query.scope(|| {
            drop(blocks(heap, 4));
            let forced = Thread::on(ledger, 1).run(|| tenant.charge(MIB));
            assert!(Block::new(heap, 1020).is_none());
            drop(forced);
            assert!(Block::new(heap, 1020).is_some());
        });
    });
}

#[test]
fn a_fault_is_injected_beneath_a_threshold_whose_fast_path_was_open() {
    with_heap(|ledger, heap| {
        let query = ledger.root().child("query").refuse_from(0).build().unwrap();
        query.scope(|| {
            drop(blocks(heap, 4));
            query.inject(Faults::Nth(2));
            assert_eq!(
                [(); 4].map(|()| Block::new(heap, 1020).is_some()),
                [true, true, false, true]
            );
        });
    });
}
