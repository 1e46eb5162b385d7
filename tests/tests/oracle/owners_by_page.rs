//! The table of owners by page, over a heap whose pages often change their class.

use std::alloc::Layout;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_core::{Backend, KIB, KnowsSizes, OwnerStore, OwnersByPage};
use heapledger_tests::slabs::{PAGE_SIZES, SlabHeap};

type Heap = OwnersByPage<SlabHeap>;

struct Block {
    address: usize,
    class: Layout,
    owner: u32,
}

impl Block {
    fn new(heap: &Heap, size: usize, owner: u32) -> Self {
        let size = heap.usable_size(Layout::from_size_align(size, 8).unwrap()).unwrap();
        let class = Layout::from_size_align(size, 8).unwrap();
        // SAFETY: the size is a class, and the block is new.
        unsafe {
            let block = heap.allocate(class);
            let owner = if heap.set_owner(block, class, owner) { owner } else { 0 };
            Self { address: block.expose_provenance(), class, owner }
        }
    }

    fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address)
    }

    fn check_and_free(self, heap: &Heap) {
        let (block, size) = (self.start(), self.class.size());
        // SAFETY: the block is live, and has this class.
        unsafe {
            assert_eq!(heap.owner(block, self.class), self.owner);
            assert_eq!(heap.usable_size_of(block), size);
            assert_eq!(heap.find(block), (size <= 14 * KIB).then_some((size, self.owner)));
            heap.free(block, self.class);
        }
    }
}

#[test]
fn threads_that_trade_blocks_read_the_owners_that_were_stored() {
    for page in PAGE_SIZES {
        let heap = SlabHeap::by_page(page);
        let mailboxes: [Mutex<Option<Block>>; 24] = Default::default();
        let work = |mut seed: u64| {
            for round in 0..20_000 {
                seed = seed.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
                let [_, _, _, _, size, shift, owner, mailbox] = seed.to_le_bytes().map(usize::from);
                // Owners differ in their top bit too, as marked ones do.
                let block = Block::new(
                    &heap,
                    (1 + size % 7) << (3 + shift % 11),
                    [1, 2, 1 << 31][owner % 3],
                );
                let old = mailboxes[mailbox % mailboxes.len()].lock().unwrap().replace(block);
                old.into_iter().for_each(|old| old.check_and_free(&heap));
                if round % 500 == 0 {
                    SlabHeap::forget_unused(&heap);
                }
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|seed| _ = scope.spawn(move || work(seed))));
        let left = mailboxes.into_iter().filter_map(|mailbox| mailbox.into_inner().unwrap());
        left.for_each(|block| block.check_and_free(&heap));
        SlabHeap::assert_nothing_is_left(&heap);
    }
}

#[test]
fn every_place_of_every_class_has_its_own_owner_and_no_other_address_is_a_block() {
    for page in PAGE_SIZES {
        let heap = SlabHeap::by_page(page);
        let mut size = 1;
        while size <= 14 * KIB {
            let count = 32 * KIB / size.max(8) + 2;
            let blocks: Vec<Block> =
                (1..=count).map(|id| Block::new(&heap, size, id as u32)).collect();
            size = blocks[0].class.size() + 1;
            for block in &blocks {
                for inside in (1..size - 1).map(|offset| block.start().wrapping_add(offset)) {
                    assert!(!heap.may_be_live(inside), "{size}");
                }
            }
            blocks.into_iter().for_each(|block| block.check_and_free(&heap));
            SlabHeap::forget_unused(&heap);
        }
    }
}

#[test]
fn a_page_takes_an_array_only_from_its_second_owner() {
    let heap = SlabHeap::by_page(4 * KIB);
    let mut blocks: Vec<Block> = (0..255).map(|_| Block::new(&heap, 16, 7)).collect();
    assert_eq!(heap.overhead(), 4 * KIB);
    blocks.push(Block::new(&heap, 16, 8));
    assert_eq!(heap.overhead(), 4 * KIB + 256 * 4);
    blocks.into_iter().for_each(|block| block.check_and_free(&heap));
    // The page gets another class, which frees the array.
    Block::new(&heap, 64, 9).check_and_free(&heap);
    assert_eq!(heap.overhead(), 4 * KIB);
    SlabHeap::assert_nothing_is_left(&heap);
}

#[test]
fn with_no_memory_for_an_array_the_page_goes_to_the_root() {
    let heap = SlabHeap::by_page(4 * KIB);
    heap.backend().has_no_room_for_arrays.store(true, Relaxed);
    let (first, second) = (Block::new(&heap, 16, 7), Block::new(&heap, 16, 8));
    assert_eq!((first.owner, second.owner), (7, 0));
    heap.backend().has_no_room_for_arrays.store(false, Relaxed);
    let third = Block::new(&heap, 16, 8);
    assert_eq!(third.owner, 8);
    [Block { owner: 0, ..first }, second, third]
        .into_iter()
        .for_each(|it| it.check_and_free(&heap));
    SlabHeap::assert_nothing_is_left(&heap);
}
