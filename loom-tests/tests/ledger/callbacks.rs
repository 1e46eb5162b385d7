//! The user's code that the ledger calls: wakers and the sampler's observer (promises 4 and 7).

use std::alloc::{GlobalAlloc, Layout, System};
use std::future::pending;
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use heapledger_core::{Error, Observer, Plain, Sample, Sampler, Tracked};
use heapledger_loom_tests::{Small, Thread, long_model, model};
use loom::cell::Cell;
use loom::future::block_on;

/// If the wake-up were lost, loom would report a deadlock.
#[test]
fn cancelling_against_a_poll_ends_the_future() {
    long_model::<Small>(|ledger| {
        let tenant = ledger.root().child("tenant").build().unwrap();
        let query = tenant.child("query").build().unwrap();
        let racer = Thread::on(0).spawn(move || block_on(query.run(pending::<()>())));
        tenant.cancel();
        assert!(matches!(racer.join().0, Err(Error::Cancelled { .. })));
    });
}

/// Loom reports a race if the cell is used by a thread that may not have seen it written.
struct Counting(Cell<usize>);

// SAFETY: loom checks each access.
unsafe impl Sync for Counting {}

impl Observer for Counting {
    fn allocated(&self, _: &Sample) {
        self.0.set(self.0.get() + 1);
    }

    fn freed(&self, _: usize) {
        self.0.set(self.0.get() + 1);
    }
}

#[test]
fn a_sampler_is_whole_when_another_thread_finds_it() {
    model::<Small>(|ledger| {
        let (heap, layout) = (Tracked::with(ledger, Plain(System)), Layout::new::<[u8; 5000]>());
        let thread = Thread::on(0);
        // SAFETY: the size is not 0.
        let block = thread.run(|| unsafe { heap.alloc(layout) }).expose_provenance();
        // SAFETY: the block is this heap's.
        let racer = thread.spawn(move || unsafe { heap.dealloc(block as *mut u8, layout) });
        let observer = Box::leak(Box::new(Counting(Cell::new(0))));
        let sampler = Sampler { interval: 1, sizes: 0..=usize::MAX, peak_step: 0, observer };
        ledger.set_sampler(Some(Box::leak(Box::new(sampler))));
        racer.join();
        assert!(observer.0.get() <= 1 && ledger.root().used_exact() == 0);
    });
}

/// How many blocks it has heard of and not yet heard freed.
struct Live(AtomicIsize);

impl Observer for Live {
    fn allocated(&self, _: &Sample) {
        self.0.fetch_add(1, Relaxed);
    }

    fn freed(&self, _: usize) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[test]
fn a_block_that_is_sampled_while_sampling_starts_is_not_freed_unheard() {
    long_model::<Small>(|ledger| {
        let (heap, layout) = (Tracked::with(ledger, Plain(System)), Layout::new::<u64>());
        let [maker, freer] = [0, 1].map(Thread::on);
        for thread in [&maker, &freer] {
            thread.run(|| ledger.charge(1)).unwrap();
        }
        let racer = maker.spawn(move || {
            // SAFETY: the size is not 0, and the block goes back with its layout.
            unsafe {
                let block = heap.alloc(layout);
                freer.run(|| heap.dealloc(block, layout));
            }
        });
        let observer = Box::leak(Box::new(Live(AtomicIsize::new(0))));
        let sampler = Sampler { interval: 1, sizes: 0..=usize::MAX, peak_step: 0, observer };
        ledger.set_sampler(Some(Box::leak(Box::new(sampler))));
        racer.join();
        assert!(observer.0.load(Relaxed) <= 0);
    });
}

#[test]
fn a_new_sampler_hears_from_a_lease_that_was_opened_meanwhile() {
    model::<Small>(|ledger| {
        let allocate = move || {
            let (heap, layout) = (Tracked::with(ledger, Plain(System)), Layout::new::<[u8; 500]>());
            // SAFETY: the size is not 0, and the block goes back with its layout.
            unsafe { heap.dealloc(heap.alloc(layout), layout) }
        };
        let racer = Thread::on(0).spawn(move || {
            let (heap, layout) = (Tracked::with(ledger, Plain(System)), Layout::new::<u64>());
            // SAFETY: the size is not 0.
            (unsafe { heap.alloc(layout) }.expose_provenance(), heap, layout)
        });
        let observer = Box::leak(Box::new(Counting(Cell::new(0))));
        let sampler = Sampler { interval: 1, sizes: 100..=usize::MAX, peak_step: 0, observer };
        ledger.set_sampler(Some(Box::leak(Box::new(sampler))));
        let ((block, heap, layout), thread) = racer.join();
        thread.run(|| ledger.checkpoint()).unwrap();
        thread.run(allocate);
        assert_eq!(observer.0.get(), 2);
        // SAFETY: the block is this heap's.
        unsafe { heap.dealloc(block as *mut u8, layout) };
    });
}
