//! Small blocks on the fast path, against recalls and thresholds (promises 1 and 3).

use std::alloc::{GlobalAlloc, Layout, System};
use std::mem::ManuallyDrop;

use heapledger_core::{Ledger, Plain, Tracked};
use heapledger_loom_tests::{Loom, ModelTracker, Small, Thread, model};

const LIMIT: usize = 1600;

/// A block of the current scope. Its sizes are what it counts as, with a tag of one byte.
struct Block {
    heap: Tracked<'static, Plain<System>, Ledger<Loom, Small>>,
    start: *mut u8,
    size: usize,
}

// SAFETY: the block has one holder, and any thread may resize or free it.
unsafe impl Send for Block {}

impl Block {
    fn new(ledger: &'static Ledger<Loom, Small>, size: usize) -> Self {
        let heap = Tracked::with(ledger, Plain(System));
        // SAFETY: no model asks for 0 bytes.
        Self { start: unsafe { heap.alloc(Self::layout(size)) }, heap, size }
    }

    fn layout(size: usize) -> Layout {
        Layout::array::<u8>(size - 1).unwrap()
    }

    fn grow(&mut self, size: usize) -> Result<(), ()> {
        // SAFETY: the block is live, and has this layout.
        let start = unsafe { self.heap.realloc(self.start, Self::layout(self.size), size - 1) };
        (!start.is_null()).then(|| (self.start, self.size) = (start, size)).ok_or(())
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is live, and has this layout.
        unsafe { self.heap.dealloc(self.start, Self::layout(self.size)) }
    }
}

/// A tracker with a limit, and a thread in its scope whose lease holds a block of 40 bytes.
fn owner_of_block(ledger: &'static Ledger<Loom, Small>) -> (ModelTracker, Thread, Block) {
    let query = ledger.root().child("query").limit(LIMIT).build().unwrap();
    let owner = Thread::on(0);
    let block = owner.run(|| {
        drop(ledger.swap_scope(query.clone().into()));
        Block::new(ledger, 40)
    });
    (query, owner, block)
}

#[test]
fn against_a_recall_it_counts_once_by_the_next_checkpoint() {
    model::<Small>(|ledger| {
        let (query, owner, mut block) = owner_of_block(ledger);
        let racer = owner.spawn(|| {
            block.grow(70).unwrap();
            ledger.checkpoint().unwrap();
            block
        });
        ledger.flush();
        let (block, _owner) = racer.join();
        assert!(query.try_charge(LIMIT - 69).is_err());
        assert_eq!((query.used_exact(), query.peak()), (70, 70));
        drop(block);
        assert_eq!([query.used_exact(), ledger.root().used_exact()], [0, 0]);
    });
}

#[test]
fn it_takes_no_more_room_from_a_refusable_charge_than_it_grows_by() {
    model::<Small>(|ledger| {
        let (query, owner, mut block) = owner_of_block(ledger);
        let racer = owner.spawn(|| block.grow(70).map(|()| block));
        let _rest = query.try_charge(LIMIT - 70).unwrap();
        let (_block, owner) = racer.join();
        owner.run(|| ledger.checkpoint()).unwrap();
        assert_eq!((query.used_exact(), query.peak()), (LIMIT, LIMIT));
    });
}

#[test]
fn against_a_charge_for_the_same_room_it_is_refused_only_if_it_asks() {
    for asks in [false, true] {
        model::<Small>(move |ledger| {
            let (query, owner, mut block) = owner_of_block(ledger);
            let racer = owner.spawn(move || {
                let mut grow = || block.grow(70);
                (if asks { ledger.refusable(0, grow).is_ok() } else { grow().is_ok() }, block)
            });
            let rival = query.try_charge(LIMIT - 60);
            let ((grew, block), owner) = racer.join();
            assert_eq!(grew, !asks || rival.is_err());
            assert_eq!(owner.run(|| ledger.checkpoint()).is_err(), grew && rival.is_ok());
            assert_eq!(query.used_exact(), block.size + if rival.is_ok() { LIMIT - 60 } else { 0 });
        });
    }
}

/// Beneath a threshold, a small block that fits its window is counted with no lock.
#[test]
fn a_threshold_lets_only_blocks_that_overlap_a_recall_past_the_limit() {
    model::<Small>(|ledger| {
        let query = ledger.root().child("query").limit(LIMIT).refuse_from(0).build().unwrap();
        let owner = Thread::on(0);
        let first = owner.run(|| {
            drop(ledger.swap_scope(query.clone().into()));
            Block::new(ledger, 10)
        });
        let racer =
            owner.spawn(move || [(); 2].map(|()| ManuallyDrop::new(Block::new(ledger, 20))));
        let rest = query.try_charge(LIMIT - 10);
        let (blocks, owner) = racer.join();
        let granted: Vec<_> = blocks.into_iter().filter(|block| !block.start.is_null()).collect();
        assert!(rest.is_ok() || !granted.is_empty(), "both sides were refused");
        let later = owner.run(|| ManuallyDrop::new(Block::new(ledger, 20)));
        assert_eq!(later.start.is_null(), rest.is_ok());
        if rest.is_err() {
            drop(ManuallyDrop::into_inner(later));
        }
        assert_eq!(query.used_exact(), 20 * granted.len() + if rest.is_ok() { LIMIT } else { 10 });
        granted.into_iter().for_each(|block| drop(ManuallyDrop::into_inner(block)));
        drop(first);
    });
}

#[test]
fn a_threshold_binds_once_an_overdraft_has_raced_with_the_validation_of_its_lease() {
    model::<Small>(|ledger| {
        let query = ledger.root().child("query").limit(LIMIT).refuse_from(0).build().unwrap();
        let owner = Thread::on(0);
        owner.run(|| {
            drop(ledger.swap_scope(query.clone().into()));
            ledger.charge(1).unwrap();
        });
        let racer = owner.spawn(move || ledger.try_charge(1).is_ok());
        let _full = query.charge(LIMIT);
        let (_, owner) = racer.join();
        assert!(owner.run(|| ManuallyDrop::new(Block::new(ledger, 20))).start.is_null());
    });
}

#[test]
fn a_new_threshold_binds_a_lease_that_was_opened_meanwhile() {
    model::<Small>(|ledger| {
        let query = ledger.root().child("query").limit(LIMIT).build().unwrap();
        let (_excess, owner) = (query.charge(LIMIT + 1), Thread::on(0));
        owner
            .run(|| ledger.charge(1).map(|_| drop(ledger.swap_scope(query.clone().into()))))
            .unwrap();
        let racer = owner.spawn(|| ledger.charge(1).unwrap());
        query.set_refuse_from(Some(20));
        let (_, owner) = racer.join();
        owner.run(|| ledger.charge(1)).unwrap();
        assert!(owner.run(|| ManuallyDrop::new(Block::new(ledger, 30))).start.is_null());
    });
}
