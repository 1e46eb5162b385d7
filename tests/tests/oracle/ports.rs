//! What a kernel or firmware asks of the core beyond a process's needs.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use heapledger_core::conformance::check_backend;
use heapledger_core::{
    Backend, Batched, CheckedTags, Error, Fixed, Growing, KIB, OwnerStore, Owners, Padded, Plain,
    Tag, Tracked,
};
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::sim::{SimLedger, SystemPages, Thread};

use crate::{Block, figures};

/// Runs a test's body on a thread of a ledger of each kind.
macro_rules! in_each_storage {
    (|$ledger:ident| $body:block) => {
        in_each_storage!(Fixed<8>, Fixed<8, Owners<16>>, Batched<8, 2, 2>, Batched<8, 2, 2, Owners<16>>,
            Growing<SystemPages>; |$ledger| $body)
    };
    ($($storage:ty),*; |$ledger:ident| $body:block) => {$({
        let $ledger = &*Box::new(SimLedger::<$storage>::new());
        Thread::on($ledger, 0).run(|| $body);
    })*};
}

/// Rounds to powers of two, keeps owners in a table, and knows how much of it is taken. Its blocks
/// are real, or else are addresses from `next_address` on, which must not be touched.
#[derive(Default)]
struct Buddy<const KEEPS_OWNERS: bool> {
    owners: RefCell<HashMap<usize, u32>>,
    taken: Cell<usize>,
    next_address: Cell<usize>,
}

// SAFETY: the blocks are the system's, but for those of the test that never touches one.
unsafe impl<const KEEPS_OWNERS: bool> Backend for Buddy<KEEPS_OWNERS> {
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        layout.size().max(layout.align()).checked_next_power_of_two()
    }

    fn owners(&self) -> Option<&impl OwnerStore> {
        KEEPS_OWNERS.then_some(self)
    }

    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        self.taken.set(self.taken.get() + layout.size());
        match self.next_address.get() {
            // SAFETY: a usable size is not 0.
            0 => unsafe { System.alloc_zeroed(layout) },
            next => {
                std::ptr::without_provenance_mut(self.next_address.replace(next + layout.size()))
            }
        }
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.allocate(layout) }
    }

    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        self.taken.set(self.taken.get() - layout.size());
        if self.next_address.get() == 0 {
            // SAFETY: the block is the system's.
            unsafe { System.dealloc(block, layout) }
        }
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        self.taken.set(self.taken.get() + new_size - layout.size());
        // SAFETY: the block is the system's.
        unsafe { System.realloc(block, layout, new_size) }
    }
}

impl<const KEEPS_OWNERS: bool> OwnerStore for Buddy<KEEPS_OWNERS> {
    unsafe fn set_owner(&self, block: *mut u8, _: Layout, owner: u32) -> bool {
        self.owners.borrow_mut().insert(block.addr(), owner);
        true
    }

    unsafe fn owner(&self, block: *mut u8, _: Layout) -> u32 {
        self.owners.borrow()[&block.addr()]
    }
}

#[test]
fn a_block_keeps_its_size_where_the_backend_keeps_owners() {
    check_backend(&Buddy::<true>::default(), 8 * KIB).unwrap();
    in_each_storage!(|ledger| {
        let heap = Tracked::with(ledger, Buddy::<true>::default());
        let [one, other] = ["one", "other"].map(|name| ledger.root().child(name).build().unwrap());
        for size in (0..16).map(|power| 1 << power) {
            let mut block = one.scope(|| Block::new(&heap, size)).unwrap();
            block.bytes().fill(0xff);
            assert_eq!((one.used_exact(), heap.backend().taken.get()), (size, size));
            assert!(one.scope(|| block.resize(2 * size)) && other.scope(|| block.resize(4 * size)));
            assert!(one.scope(|| block.resize(size)));
            assert_eq!((one.used_exact(), other.used_exact()), (0, size));
            drop(block);
            assert_eq!(ledger.root().used_exact(), 0);
        }
    });
}

#[test]
fn a_limit_bounds_what_blocks_take_with_their_headers() {
    check_backend(&Padded::<_, 8, 16>(System), 8 * KIB).unwrap();
    in_each_storage!(|ledger| {
        let heap = Tracked::with(ledger, Padded::<_, 8, 16>(System));
        let task = ledger.root().child("task").limit(4096).refuse_from(0).build().unwrap();
        let take = || task.scope(|| Block::new(&heap, 4));
        let mut blocks: Vec<_> = std::iter::from_fn(take).collect();
        assert_eq!((blocks.len(), task.used_exact()), (4096 / 16, 4096));
        blocks.truncate(1);
        assert!(task.scope(|| blocks[0].resize(100)));
        assert_eq!(task.used_exact(), 112);
        drop(blocks);
        assert_eq!(figures(&task), (0, 4096));
    });
}

#[cfg(feature = "fuzz")]
#[test]
fn a_container_moves_with_its_headers() {
    use heapledger_core::collections::{Arena, PartitionedTable};

    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, Padded::<_, 8, 16>(System));
    let [from, to] = ["from", "to"].map(|name| ledger.root().child(name).build().unwrap());
    let mut arena = Arena::new_in(heap.allocator(&from));
    let mut table: PartitionedTable<u32, u32, _> = PartitionedTable::new_in(heap.allocator(&from));
    for key in 0..20 {
        arena.try_alloc([0u8; 1000]).unwrap();
        table.try_insert(key, key).unwrap();
    }
    let bytes = from.used_exact();
    arena.move_to(&to).and(table.move_to(&to)).unwrap();
    assert_eq!((from.used_exact(), to.used_exact()), (0, bytes));
    drop((arena, table));
    assert_eq!((ledger.root().used_exact(), ledger.impossible_credits()), (0, 0));
}

#[cfg(target_pointer_width = "64")]
#[test]
fn limits_hold_at_any_address() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, Buddy::<false>::default());
    let layout = Layout::new::<[u8; 16 * KIB]>();
    // The same low 48 bits, in a process and in kernels with four and five levels of page tables.
    let starts =
        [0x8880_0000_0000, 0x0001_8880_0000_0000, 0xffff_8880_0000_0000, 0xff11_8880_0000_0000];
    let held = starts.map(|start| {
        let task = ledger.root().child("task").limit(64 * KIB).refuse_from(0).build().unwrap();
        heap.backend().next_address.set(start);
        // SAFETY: the size is not 0, and a block that large has no tag, so nothing touches it.
        let take = || Some(unsafe { heap.alloc(layout) }).filter(|block| !block.is_null());
        let blocks: Vec<_> = Thread::on(&ledger, 0)
            .run(|| task.scope(|| std::iter::from_fn(take).take(100).collect()));
        assert_eq!((blocks.len(), task.used_exact()), (4, 64 * KIB), "at {start:#x}");
        (task, blocks)
    });
    for (task, blocks) in held {
        // SAFETY: each block is live, and has this layout.
        blocks.into_iter().for_each(|block| unsafe { heap.dealloc(block, layout) });
        assert_eq!(task.used_exact(), 0);
    }
}

#[test]
fn an_impossible_credit_is_counted_and_gives_nobody_room() {
    in_each_storage!(|ledger| {
        let group = ledger.root().child("group").limit(2048).build().unwrap();
        let [bystander, sibling] =
            [(); 2].map(|()| group.child("task").limit(1024).build().unwrap());
        let _held = sibling.charge(1000).unwrap();
        (0..1000).for_each(|_| ledger.credit(Tag::from(bystander.id()), 14));
        assert_eq!((ledger.impossible_credits(), group.used_exact()), (1000, 1000));
        assert!(bystander.try_charge(1025).is_err() && bystander.try_charge(1024).is_ok());

        // A context that has a lease takes wrong credits only as far as that lease's window.
        (0..1000).for_each(|_| ledger.credit(Tag::from(bystander.id()), 14));
        assert!(
            ledger.impossible_credits() > 1980 && bystander.try_charge(1024 + 1024 / 4).is_err()
        );
        let wrong = 14 * (2000 - ledger.impossible_credits());
        std::mem::forget(bystander.charge(wrong));
    });
}

#[test]
fn a_dropped_tracker_cannot_be_credited_with_its_parents_bytes() {
    in_each_storage!(Fixed<3, Owners<8>>, Batched<3, 2, 2, Owners<8>>; |ledger| {
        let group = ledger.root().child("group").build().unwrap();
        let tag = group.child("gone").build().unwrap().scope(|| ledger.charge(10)).unwrap();
        let _held = group.charge(1000).unwrap();
        let _next = group.child("next").build().unwrap();
        ledger.credit(tag, 500);
        assert_eq!((ledger.impossible_credits(), group.used_exact()), (1, 1010));
    });
}

#[test]
fn checked_tags_find_an_overrun_and_spare_the_bystanders() {
    check_backend(&CheckedTags::new(CheckedHeap::with_step(16)), 8 * KIB).unwrap();
    in_each_storage!(|ledger| {
        let heap = Tracked::with(ledger, CheckedTags::new(Plain(System)));
        let [text, bystander] = [(); 2].map(|()| ledger.root().child("task").build().unwrap());
        let _held = bystander.charge(1000).unwrap();
        drop(text.scope(|| Block::new(&heap, 5)));
        assert_eq!((heap.backend().damaged(), heap.backend().last_damaged()), (0, None));
        let id = bystander.id() as u8;
        let overruns: [(&[u8], usize); 4] =
            [(&[0], 0), (&[id], 0), (&[id, 0, id, 0, 0], 13), (&[0; 8], 26)];
        for (found, (overrun, left)) in (1..).zip(overruns) {
            let block = text.scope(|| Block::new(&heap, 5)).unwrap();
            let address = block.start.addr();
            let end =
                std::ptr::with_exposed_provenance_mut::<u8>(std::hint::black_box(address + 5));
            // SAFETY: these bytes are the trailer's, inside the backend's block.
            unsafe { end.copy_from_nonoverlapping(overrun.as_ptr(), overrun.len()) };
            drop(block);
            assert_eq!(
                (heap.backend().damaged(), heap.backend().last_damaged()),
                (found, Some(address))
            );
            assert_eq!((text.used_exact(), bystander.used_exact()), (left, 1000));
        }
        std::mem::forget(ledger.root().charge(26));
    });
}

#[test]
fn handing_frames_to_the_parent_frees_the_table() {
    in_each_storage!(|ledger| {
        let group = ledger.root().child("group").build().unwrap();
        let frames: Vec<Tag> = (0..100)
            .map(|_| {
                let process = group.child("process").build().unwrap();
                let thread = process.child("thread").build().unwrap();
                let tag = thread.scope(|| ledger.charge(4096)).unwrap();
                assert_eq!(ledger.hand_to_parent(tag, 4096), tag);
                drop((process, thread));
                ledger.hand_to_parent(tag, 4096)
            })
            .collect();
        assert_eq!((frames[99], figures(&group)), (Tag::from(group.id()), (409_600, 409_600)));
        frames.into_iter().for_each(|tag| ledger.credit(tag, 4096));
        assert_eq!((ledger.root().used_exact(), ledger.impossible_credits()), (0, 0));
    });
}

#[test]
fn a_lazy_error_is_the_same_error_even_after_its_tracker_is_dropped() {
    in_each_storage!(|ledger| {
        let heap = Tracked::with(ledger, Plain(System));
        let group = ledger.root().child("group").limit(100).build().unwrap();
        let task = group.child("task").build().unwrap();
        let take = || Block::new(&heap, 200).map(drop).ok_or(());
        let eager = task.scope(|| {
            [ledger.try_charge(200).unwrap_err(), ledger.refusable(0, take).unwrap_err()]
        });
        let lazy = task.scope(|| {
            [
                ledger.try_charge_lazily(200).unwrap_err(),
                ledger.refusable_lazily(0, take).unwrap_err(),
            ]
        });
        drop((task, group));
        (0..20).for_each(|_| drop(ledger.root().child("later").build().unwrap()));
        for (lazy, eager) in lazy.into_iter().zip(eager) {
            assert!(lazy.is_refusal() && lazy.to_string().starts_with("root/group refused 20"));
            assert_eq!(Error::from(lazy), eager);
        }
        let too_large = ledger.try_charge_lazily(usize::MAX).unwrap_err();
        assert!(!too_large.is_refusal() && Error::from(too_large) == Error::TooLarge);
        assert!(ledger.root().rows().skip(1).all(|row| row.dropped));
    });
}
