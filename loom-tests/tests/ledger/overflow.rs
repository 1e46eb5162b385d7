//! Forced requests that are intercepted, and the blocks on disk that serve them.

use std::alloc::{GlobalAlloc, Layout, System};

use heapledger_core::{Error, Ledger, OnDisk, Plain, Tracked};
use heapledger_loom_tests::{Loom, ModelTracker, OVERFLOW, Thread, Wide, long_model};

const LIMIT: usize = 1000;
/// With its tag, 600 bytes.
const LAYOUT: Layout = Layout::new::<[u8; 596]>();

/// A block in memory, or a null and the count of a block on disk.
struct Block(
    Tracked<'static, Plain<System>, Ledger<Loom, Wide>>,
    *mut u8,
    Option<OnDisk<'static, Loom, Wide>>,
);

// SAFETY: the block has one holder, and any thread may free it.
unsafe impl Send for Block {}

impl Block {
    fn new(ledger: &'static Ledger<Loom, Wide>, tracker: &ModelTracker<Wide>) -> Self {
        let heap = Tracked::with(ledger, Plain(System)).overflowing();
        // SAFETY: the size is not 0.
        let start = tracker.scope(|| unsafe { heap.alloc(LAYOUT) });
        let overflow = OVERFLOW.with(|note| note.take());
        Self(heap, start, overflow.map(|overflow| tracker.count_on_disk(overflow, 600)))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.2.is_none() {
            // SAFETY: the block is live, and has this layout.
            unsafe { self.0.dealloc(self.1, LAYOUT) }
        }
    }
}

fn query(ledger: &'static Ledger<Loom, Wide>, limit: usize) -> ModelTracker<Wide> {
    ledger.root().child("query").limit(limit).overflow().build().unwrap()
}

/// A context that already has its table.
fn warm(ledger: &'static Ledger<Loom, Wide>, cpu: usize) -> Thread {
    let thread = Thread::on(cpu);
    thread.run(|| drop(ledger.root().charge(1)));
    thread
}

#[test]
fn of_two_requests_for_the_last_room_exactly_one_goes_to_disk() {
    long_model::<Wide>(|ledger| {
        let (query, one, other) = (query(ledger, LIMIT), warm(ledger, 0), warm(ledger, 1));
        let its_query = query.clone();
        let racer = one.spawn(move || Block::new(ledger, &its_query));
        let _second = other.run(|| Block::new(ledger, &query));
        let (_first, _one) = racer.join();
        assert_eq!((query.used_exact(), query.peak(), query.on_disk()), (600, 600, 600));
    });
}

#[test]
fn a_checkpoint_that_takes_the_mark_sees_whose_limit_it_was() {
    long_model::<Wide>(|ledger| {
        let (query, worker, checker) = (query(ledger, 500), warm(ledger, 0), warm(ledger, 1));
        let its_query = query.clone();
        let racer = worker.spawn(move || drop(Block::new(ledger, &its_query)));
        let checkpoint = || checker.run(|| query.scope(|| ledger.checkpoint()));
        let during = checkpoint();
        let _worker = racer.join();
        let error = during.and(checkpoint()).unwrap_err();
        assert!(matches!(error, Error::OverLimit { used: 600, limit: 500, .. }), "{error}");
        assert_eq!(checkpoint(), Ok(()));
    });
}

#[test]
fn a_free_from_disk_never_reaches_the_next_tracker_in_the_slot() {
    long_model::<Wide>(|ledger| {
        let (first, owner) = (query(ledger, 0), warm(ledger, 0));
        let block = owner.run(|| Block::new(ledger, &first));
        let racer = owner.spawn(|| drop(block));
        drop(first);
        let second = query(ledger, 0);
        let _owner = racer.join();
        assert_eq!((second.on_disk(), ledger.root().on_disk()), (0, 0));
        assert_eq!(Thread::on(1).run(|| second.scope(|| ledger.checkpoint())), Ok(()));
    });
}

#[test]
fn an_overflow_against_the_end_of_the_last_alert_fails_a_checkpoint() {
    for bytes in [0, 600] {
        long_model::<Wide>(move |ledger| {
            let (query, worker, checker) = (query(ledger, 500), warm(ledger, 0), warm(ledger, 1));
            let heap = Tracked::with(ledger, Plain(System)).overflowing();
            // SAFETY: the size is not 0.
            assert!(worker.run(|| query.scope(|| unsafe { heap.alloc(LAYOUT) })).is_null());
            let overflow = OVERFLOW.with(|note| note.take()).unwrap();
            drop(query.count_on_disk(overflow, 600));
            let checkpoint = || checker.run(|| query.checkpoint());
            checkpoint().unwrap_err();
            let its_query = query.clone();
            let racer = worker.spawn(move || its_query.count_on_disk(overflow, bytes));
            let during = checkpoint();
            let _block = racer.join();
            assert!(during.and(checkpoint()).is_err());
            assert_eq!(checkpoint().is_err(), bytes > 500);
        });
    }
}
