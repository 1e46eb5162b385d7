//! The races of the table of owners by page. Its invariants are P1 to P4 in `hosted/by_page`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;
use std::sync::{Arc, Mutex};

use heapledger_core::{Backend, OwnerStore, OwnersByPage, Slabs};
use heapledger_loom_tests::SystemPages;

const PAGE: usize = 4096;

loom::thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom has no such form")]
    static NEXT_BLOCK: Cell<usize> = Cell::new(0);
}

/// A heap that gives whichever address the model names. Nothing reads or writes its blocks.
#[derive(Default)]
struct Scripted {
    /// A freed array is only listed, so that a second free fails the model and harms nothing.
    arrays: Mutex<Vec<(usize, Layout, State)>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Live,
    Freed,
}

// SAFETY: each model names addresses as a heap of slabs would give them.
unsafe impl Backend for Scripted {
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        Some(layout.size())
    }

    unsafe fn allocate(&self, _: Layout) -> *mut u8 {
        ptr::without_provenance_mut(NEXT_BLOCK.with(Cell::get))
    }

    unsafe fn allocate_zeroed(&self, _: Layout) -> *mut u8 {
        ptr::null_mut()
    }

    unsafe fn free(&self, _: *mut u8, _: Layout) {}

    unsafe fn resize(&self, _: *mut u8, _: Layout, _: usize) -> *mut u8 {
        ptr::null_mut()
    }
}

// SAFETY: as for `Backend`, and the arrays are the system's.
unsafe impl Slabs for Scripted {
    type Pages = SystemPages;

    fn allocate_array(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not 0.
        let array = unsafe { System.alloc(layout) };
        self.arrays.lock().unwrap().push((array.expose_provenance(), layout, State::Live));
        array
    }

    unsafe fn free_array(&self, array: *mut u8, layout: Layout) {
        let mut arrays = self.arrays.lock().unwrap();
        let listed = arrays.iter_mut().find(|it| **it == (array.addr(), layout, State::Live));
        listed.expect("the array is live, and has this layout").2 = State::Freed;
        // SAFETY: the memory is still ours. Loom panics if it is used as an atomic after this.
        unsafe { array.write_bytes(0x7f, layout.size()) };
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        for (array, layout, _) in self.arrays.get_mut().unwrap().drain(..) {
            // SAFETY: the array was allocated with this layout.
            unsafe { System.dealloc(ptr::with_exposed_provenance_mut(array), layout) };
        }
    }
}

type Heap = OwnersByPage<Scripted>;

/// A block's address, class and owner.
#[derive(Clone, Copy)]
struct Block(usize, usize, u32);

impl Block {
    fn allocate(self, heap: &Heap) {
        NEXT_BLOCK.with(|next| next.set(self.0));
        let class = Layout::from_size_align(self.1, 8).unwrap();
        // SAFETY: the block is new, and has this class.
        assert!(unsafe { heap.set_owner(heap.allocate(class), class, self.2) });
    }

    fn check(self, heap: &Heap) {
        // SAFETY: the block is live.
        let found = unsafe { heap.find(ptr::without_provenance_mut(self.0)) };
        assert_eq!(found, Some((self.1, self.2)));
    }
}

fn live_arrays(heap: &Heap) -> usize {
    heap.backend().arrays.lock().unwrap().iter().filter(|it| it.2 == State::Live).count()
}

/// After the blocks `dead` and `live`, a thread for each of the `racing` blocks allocates it. The
/// table must end with this many arrays, and with none once it has forgotten the heap.
fn race(dead: &'static [Block], live: &'static [Block], racing: &'static [Block], arrays: usize) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.or(Some(3));
    builder.check(move || {
        let heap = Arc::new(OwnersByPage::new(Scripted::default()));
        dead.iter().chain(live).for_each(|block| block.allocate(&heap));
        let spawn = |block: &'static Block| {
            let heap = heap.clone();
            loom::thread::spawn(move || {
                block.allocate(&heap);
                block.check(&heap);
            })
        };
        let threads: Vec<_> = racing.iter().map(spawn).collect();
        live.iter().for_each(|block| block.check(&heap));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        live.iter().chain(racing).for_each(|block| block.check(&heap));
        assert_eq!(live_arrays(&heap), arrays);
        // SAFETY: the model is done with its blocks.
        unsafe { heap.forget(PAGE..2 * PAGE) };
        assert_eq!(live_arrays(&heap), 0);
    });
}

#[test]
fn two_owners_race_for_a_page_that_the_table_has_never_seen() {
    race(&[], &[], &[Block(PAGE, 2048, 1), Block(PAGE + 2048, 2048, 2)], 1);
}

#[test]
fn one_owner_on_two_threads_takes_no_array() {
    race(&[], &[], &[Block(PAGE, 2048, 1), Block(PAGE + 2048, 2048, 1)], 0);
}

#[test]
fn a_block_of_the_first_owner_keeps_that_owner_while_the_page_becomes_mixed() {
    let racing = &[Block(PAGE + 1024, 1024, 1), Block(PAGE + 2048, 1024, 2)];
    race(&[], &[Block(PAGE, 1024, 1)], racing, 1);
}

#[test]
fn two_new_owners_publish_one_array() {
    let racing = &[Block(PAGE + 1024, 1024, 2), Block(PAGE + 2048, 1024, 3)];
    race(&[], &[Block(PAGE, 1024, 1)], racing, 1);
}

#[test]
fn a_new_class_frees_the_old_array_once() {
    let dead = &[Block(PAGE, 1024, 1), Block(PAGE + 1024, 1024, 2)];
    race(dead, &[], &[Block(PAGE, 2048, 3), Block(PAGE + 2048, 2048, 4)], 1);
}

#[test]
fn a_new_slab_of_the_same_class_may_start_elsewhere_in_the_page() {
    let dead = &[Block(PAGE, 1536, 1), Block(PAGE + 1536, 1536, 2)];
    race(dead, &[], &[Block(PAGE + 512, 1536, 3), Block(PAGE + 2048, 1536, 3)], 0);
}
