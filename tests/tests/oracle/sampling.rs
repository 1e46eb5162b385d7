//! Sampling, counting, totals and injected faults.

use std::alloc::GlobalAlloc;
use std::collections::HashMap;
use std::sync::Mutex;

use heapledger_core::{Faults, KIB, MIB, Observer, Path, Sample, Sampler, Tracked};
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::sim::{SimLedger, Thread};

use crate::{Block, child, figures, refuser};

#[derive(Default)]
struct Recorder {
    live: Mutex<HashMap<usize, Sample>>,
    steps: Mutex<Vec<(String, usize)>>,
}

impl Observer for Recorder {
    fn allocated(&self, sample: &Sample) {
        assert!(self.live.lock().unwrap().insert(sample.address, *sample).is_none());
    }

    fn freed(&self, address: usize) {
        assert!(self.live.lock().unwrap().remove(&address).is_some());
    }

    fn peak_stepped(&self, tracker: &Path, peak: usize) {
        self.steps.lock().unwrap().push((tracker.to_string(), peak));
    }
}

impl Recorder {
    fn start(ledger: &SimLedger, interval: u32, least: usize, peak_step: usize) -> &'static Self {
        let observer: &'static Self = Box::leak(Box::default());
        let sampler = Sampler { interval, sizes: least..=8 * MIB, peak_step, observer };
        ledger.set_sampler(Some(Box::leak(Box::new(sampler))));
        observer
    }

    fn weight(&self) -> usize {
        self.live.lock().unwrap().values().map(|sample| sample.weight).sum()
    }
}

#[test]
fn the_weights_of_samples_add_up_to_the_live_bytes() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    Thread::on(&ledger, 0).run(|| {
        drop(Block::new(&heap, 252)); // The fast path is open when sampling starts.
        let recorder = Recorder::start(&ledger, 2048, 0, 0);
        let blocks: Vec<_> = (0..80_000).map(|_| Block::new(&heap, 252)).collect();
        // That is about 10,000 samples, so 6% is six standard deviations.
        assert!(recorder.weight().abs_diff(80_000 * 256) < 80_000 * 256 / 100 * 6);
        drop(blocks);
        assert_eq!(recorder.weight(), 0);
        ledger.set_sampler(None);
        let _unseen = Block::new(&heap, MIB);
        assert_eq!(recorder.weight(), 0);
    });
}

/// The interval leaves the fast path open, and a loop that fits it exactly does not fool it.
#[test]
fn a_countdown_picks_each_size_by_its_share_of_the_bytes() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let recorder = Recorder::start(&ledger, 8192, 0, 0);
    Thread::on(&ledger, 0).run(|| {
        let sizes = [1024, 3072, 4096].into_iter().cycle().take(3 * 8000);
        let blocks: Vec<_> = sizes.map(|size| Block::new(&heap, size - 4)).collect();
        let live = recorder.live.lock().unwrap().clone();
        for (size, interval) in [(1024, 8192), (3072, 8192), (4096, 8192), (3072, 16_384)] {
            let of_size = live.values().filter(|sample| sample.size == size);
            let weight: usize = of_size.filter_map(|sample| sample.weight_at(interval)).sum();
            // That is at least 1,000 samples, so 20% is six standard deviations.
            assert!(weight.abs_diff(8000 * size) < 8000 * size / 5, "{size}: {weight}");
        }
        drop(blocks);
        assert_eq!((recorder.weight(), ledger.root().used_exact()), (0, 0));
    });
}

#[test]
fn a_sample_follows_its_block_through_resizes_and_the_window() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", None);
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let bound = heap.allocator(&query);
    let recorder = Recorder::start(&ledger, 1, 5000, 0);
    let resizes = || {
        for allocator in [&heap as &dyn GlobalAlloc, &bound] {
            let mut block = Block::new(allocator, 5000).unwrap();
            assert_eq!(recorder.live.lock().unwrap()[&block.start.addr()].tracker, query.path());
            for (size, seen) in
                [(8 * MIB, 8 * MIB), (6000, 6000), (4999, 0), (9 * MIB, 0), (MIB, MIB)]
            {
                assert!(block.resize(size));
                assert_eq!(recorder.weight(), seen);
            }
            heap.backend().set_failing(true);
            assert!(!block.resize(2 * MIB) && Block::new(allocator, MIB).is_none());
            heap.backend().set_failing(false);
            assert_eq!(recorder.weight(), MIB);
            drop(block);
            assert_eq!(recorder.weight(), 0);
        }
    };
    Thread::on(&ledger, 0).run(|| query.scope(resizes));
}

#[test]
fn each_step_of_a_peak_is_reported_once() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    ledger.root().set_cap(Some(0));
    let recorder = Recorder::start(&ledger, 1, 0, 20 * KIB);
    Thread::on(&ledger, 0).run(|| {
        for _ in 0..2 {
            drop([8, 8, 8, 8, 8, 50, 8].map(|kib| Block::new(&heap, kib * KIB)));
        }
    });
    assert_eq!(*recorder.steps.lock().unwrap(), [24, 40, 90].map(|kib| ("root".into(), kib * KIB)));
}

#[test]
fn an_observer_that_allocates_is_counted_once_and_not_re_entered() {
    static LEDGER: SimLedger = SimLedger::new();
    static HEAP: Tracked<heapledger_core::Plain<std::alloc::System>, SimLedger> =
        Tracked::with(&LEDGER, heapledger_core::Plain(std::alloc::System));
    thread_local!(static KEPT: std::cell::RefCell<Vec<Option<Block<'static>>>> = Default::default());
    struct Keeper;
    impl Observer for Keeper {
        fn allocated(&self, _: &Sample) {
            KEPT.with_borrow_mut(|kept| kept.push(Block::new(&HEAP, 60)));
        }
        fn freed(&self, _: usize) {}
    }
    static SAMPLER: Sampler =
        Sampler { interval: 1, sizes: 0..=usize::MAX, peak_step: 0, observer: &Keeper };

    LEDGER.set_sampler(Some(&SAMPLER));
    let query = child(&LEDGER.root(), "query", None);
    Thread::on(&LEDGER, 0).run(|| {
        let block = query.scope(|| Block::new(&HEAP, 5 * MIB));
        assert_eq!((query.used_exact(), LEDGER.root().used_exact()), (5 * MIB, 5 * MIB + 64));
        drop((block, KEPT.take()));
        assert_eq!(LEDGER.root().used_exact(), 0);
    });
}

#[test]
fn a_handler_that_interrupts_an_observer_does_not_re_enter_it() {
    let ledger = <SimLedger>::new();
    let (heap, thread) =
        (Tracked::with(&ledger, CheckedHeap::with_step(1)), Thread::on(&ledger, 0));
    let (recorder, driver) =
        (Recorder::start(&ledger, 1, 0, 0), child(&ledger.root(), "driver", None));
    let handler = || {
        let _blocks = [Block::new(&heap, 100), driver.scope(|| Block::new(&heap, 100))];
        recorder.weight()
    };
    assert_eq!(thread.run(|| ledger.unobserved(|| thread.interrupt(handler))), 0);
    assert_eq!(thread.interrupt(handler), 208);
}

#[test]
fn failures_empty_blocks_and_shrinks_are_neither_sampled_nor_counted_as_allocations() {
    let ledger = <SimLedger>::new();
    let (query, heap) =
        (child(&ledger.root(), "query", None), Tracked::with(&ledger, CheckedHeap::with_step(1)));
    let (recorder, bound) = (Recorder::start(&ledger, 1, 0, 0), heap.allocator(&query));
    query.count_allocations();
    Thread::on(&ledger, 0).run(|| {
        let mut large = Block::new(&bound, 9000).unwrap();
        assert!(large.resize(8000) && large.resize(8000));
        bound.try_allocate(std::alloc::Layout::new::<()>()).unwrap();
        assert!(large.resize(8001) && large.resize(8002) && large.resize(8000));
        let sample = recorder.live.lock().unwrap()[&large.start.addr()];
        assert_eq!([sample.weight_at(1), sample.weight_at(8000)], [Some(8000); 2]);
        heap.backend().set_failing(true);
        assert!(query.scope(|| Block::new(&heap, 5000)).is_none());
        assert_eq!((query.allocations(), recorder.weight()), (3, 8000));
        assert_eq!(recorder.live.lock().unwrap().len(), 1);
    });
}

#[test]
fn allocations_are_counted_exactly() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
    let tenant = child(&ledger.root(), "tenant", None);
    let query = child(&tenant, "query", None);
    let work = || {
        drop(Block::new(&heap, 8));
        tenant.count_allocations();
        (0..100).for_each(|_| drop(Block::new(&heap, 8)));
        let bound = heap.allocator(&query);
        for allocator in [&heap as &dyn GlobalAlloc, &bound] {
            let mut block = Block::new(allocator, 8).unwrap();
            assert!(block.resize(100) && block.resize(50) && block.resize(50));
        }
    };
    Thread::on(&ledger, 0).run(|| query.scope(work));
    assert_eq!((tenant.allocations(), query.allocations()), (104, 0));
}

#[test]
fn totals_outlast_the_trackers() {
    let ledger = <SimLedger>::new();
    let [tenant, other] = ["tenant", "other"].map(|name| child(&ledger.root(), name, None));
    let thread = Thread::on(&ledger, 0);
    for _ in 0..100 {
        let query = child(&child(&tenant, "session", None), "query", Some(10));
        thread.run(|| {
            query.scope(|| {
                let _held = [7, 8, 2].map(|bytes| query.charge(bytes));
                (0..2).for_each(|_| _ = query.try_charge(1).unwrap_err());
            });
        });
        query.cancel();
    }
    let totals = tenant.totals();
    assert_eq!((totals.refusals, totals.cancellations, totals.forced_past_limit), (200, 100, 700));
    assert_eq!((ledger.root().totals(), other.totals()), (totals, Default::default()));
}

#[test]
fn deferred_is_what_used_leaves_out() {
    let ledger = <SimLedger>::new();
    let tag = ledger.charge(100).unwrap();
    let thread = Thread::on(&ledger, 0);
    // The first free opens the lease, and the second is deferred in it.
    thread.run(|| [10, 30].map(|bytes| ledger.credit(tag, bytes)));
    assert_eq!((ledger.root().used(), ledger.root().deferred()), (90, -30));
}

#[test]
fn the_nth_refusable_charge_fails_and_no_other() {
    let ledger = <SimLedger>::new();
    let tenant = child(&ledger.root(), "tenant", None);
    let query = child(&tenant, "query", None);
    Thread::on(&ledger, 0).run(|| {
        tenant.inject(Faults::Nth(2));
        let _held = [query.try_charge(1), query.charge(1), query.try_charge(1)].map(Result::unwrap);
        assert_eq!(refuser(query.try_charge(100)), "root/tenant");
        assert_eq!((figures(&query), tenant.refusals()), ((3, 3), 1));
        assert!((0..10).all(|_| query.try_charge(1).is_ok()));
    });
}

#[test]
fn random_faults_repeat_with_their_seed() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", None);
    let pattern = |faults| {
        query.inject(faults);
        (0..1000).filter(|_| query.try_charge(1).is_err()).collect::<Vec<_>>()
    };
    let [first, again, other] = [1, 1, 2].map(|seed| pattern(Faults::Random { seed, one_in: 10 }));
    assert!(first == again && first != other && (60..140).contains(&first.len()));
    assert!(pattern(Faults::Off).is_empty());
    assert_eq!(pattern(Faults::From(997)), [997, 998, 999]);
}

#[test]
fn a_thread_whose_fast_paths_were_open_reports_the_frees_of_sampled_blocks() {
    for is_foreign in [false, true] {
        let ledger = <SimLedger>::new();
        let heap = Tracked::with(&ledger, CheckedHeap::with_step(1));
        let [query, other] = ["query", "other"].map(|name| child(&ledger.root(), name, None));
        let [maker, freer] = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
        let make = || maker.run(|| query.scope(|| [(); 8].map(|()| Block::new(&heap, 60))));
        let free = || {
            drop(Block::new(&heap, 60));
            drop(make());
            let recorder = maker.run(|| Recorder::start(&ledger, 1, 0, 0));
            let blocks = make();
            assert_eq!(recorder.weight(), 8 * 64);
            drop(blocks);
            assert_eq!(recorder.weight(), 0);
        };
        freer.run(|| if is_foreign { &other } else { &query }.scope(free));
    }
}
