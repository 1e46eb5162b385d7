//! A heap of slabs with any page size, for testing owners by page.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use heapledger_core::{Backend, KIB, KnowsSizes, MIB, OwnersByPage, Slabs};

use crate::pages::SystemPages;

/// The page sizes that jemalloc is commonly built with.
pub const PAGE_SIZES: [usize; 2] = [4 * KIB, 64 * KIB];

/// The heap's addresses. The table has a page for each 2 MiB of them.
const REGION: Layout = match Layout::from_size_align(128 * MIB, 2 * MIB) {
    Ok(layout) => layout,
    Err(_) => unreachable!(),
};

struct Slab {
    class: usize,
    bytes: usize,
    free: Vec<usize>,
}

/// It lays blocks out as jemalloc does. It reuses an empty slab's pages at once and for any class, so
/// pages change their class far more often.
pub struct SlabHeap {
    page: usize,
    region: usize,
    /// By their addresses.
    slabs: Mutex<BTreeMap<usize, Slab>>,
    /// How many arrays of owners are live.
    pub arrays: AtomicUsize,
    /// Makes every request for an array fail.
    pub has_no_room_for_arrays: AtomicBool,
}

impl SlabHeap {
    /// A heap with this page size, and its table of owners.
    pub fn by_page(page: usize) -> OwnersByPage<Self> {
        // SAFETY: the size is not 0.
        let region: usize = unsafe { System.alloc(REGION) }.expose_provenance();
        assert_ne!(region, 0);
        let (slabs, arrays, has_no_room_for_arrays) = Default::default();
        OwnersByPage::new(Self { page, region, slabs, arrays, has_no_room_for_arrays })
    }

    /// Has the table forget every page that is in no slab.
    pub fn forget_unused(heap: &OwnersByPage<Self>) {
        let (slabs, mut start) = (heap.backend().slabs.lock().unwrap(), heap.backend().region);
        let end: (usize, usize) = (start + REGION.size(), 0);
        for (address, bytes) in slabs.iter().map(|(at, slab)| (*at, slab.bytes)).chain([end]) {
            // SAFETY: no slab lies here, and the lock keeps any from being made.
            unsafe { heap.forget(start..address) };
            start = address + bytes;
        }
    }

    /// Checks that every block has been freed, and that the table then gives all its memory back.
    pub fn assert_nothing_is_left(heap: &OwnersByPage<Self>) {
        assert!(heap.backend().slabs.lock().unwrap().is_empty(), "blocks were leaked");
        Self::forget_unused(heap);
        assert_eq!((heap.overhead(), heap.backend().arrays.load(Relaxed)), (0, 0));
    }

    /// Makes a slab in the first gap that fits it, and returns its address.
    fn add_slab(&self, slabs: &mut BTreeMap<usize, Slab>, class: usize) -> Option<usize> {
        let align: usize = self.page.max(1 << class.trailing_zeros());
        let blocks: usize = if class < 4 * self.page { align >> class.trailing_zeros() } else { 1 };
        let bytes: usize = (blocks * class).next_multiple_of(self.page);
        let mut start: usize = self.region;
        for (address, slab) in slabs.iter() {
            if start + bytes <= *address {
                break;
            }
            start = start.max((address + slab.bytes).next_multiple_of(align));
        }
        (start + bytes <= self.region + REGION.size()).then_some(())?;
        let free: Vec<usize> = (0..blocks).rev().map(|index| start + index * class).collect();
        slabs.insert(start, Slab { class, bytes, free });
        Some(start)
    }
}

// SAFETY: a block is on its slab's list until it is handed out, and slabs do not overlap. A class is a
// multiple of the alignment, and a slab is as aligned as its class.
unsafe impl Backend for SlabHeap {
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        let size: usize = layout.size().max(1).checked_next_multiple_of(layout.align().max(8))?;
        size.checked_next_multiple_of(((1 << size.ilog2()) / 4).max(8))
    }

    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        let slabs = &mut self.slabs.lock().unwrap();
        let has_room = |slab: &Slab| slab.class == layout.size() && !slab.free.is_empty();
        let start = slabs.iter().find(|(_, slab)| has_room(slab)).map(|(start, _)| *start);
        let start: Option<usize> = start.or_else(|| self.add_slab(slabs, layout.size()));
        let block: Option<usize> = start.and_then(|start| slabs.get_mut(&start)?.free.pop());
        ptr::with_exposed_provenance_mut(block.unwrap_or(0))
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same, and a new block has this size.
        unsafe {
            let block: *mut u8 = self.allocate(layout);
            ptr::NonNull::new(block).inspect(|block| block.write_bytes(0, layout.size()));
            block
        }
    }

    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        let mut slabs = self.slabs.lock().unwrap();
        let (&start, slab) = slabs.range_mut(..=block.addr()).next_back().unwrap();
        assert_eq!(slab.class, layout.size());
        slab.free.push(block.addr());
        if slab.free.len() == slab.bytes / slab.class {
            slabs.remove(&start);
        }
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live, and a new block does not overlap it.
        unsafe {
            let moved = self.allocate(Layout::from_size_align(new_size, layout.align()).unwrap());
            if let Some(moved) = ptr::NonNull::new(moved) {
                block.copy_to_nonoverlapping(moved.as_ptr(), new_size.min(layout.size()));
                self.free(block, layout);
            }
            moved
        }
    }
}

// SAFETY: a slab has whole pages, and blocks of one class that lie end to end.
unsafe impl Slabs for SlabHeap {
    type Pages = SystemPages;

    fn allocate_array(&self, layout: Layout) -> *mut u8 {
        if self.has_no_room_for_arrays.load(Relaxed) {
            return ptr::null_mut();
        }
        self.arrays.fetch_add(1, Relaxed);
        // SAFETY: the size is not 0.
        unsafe { System.alloc(layout) }
    }

    unsafe fn free_array(&self, array: *mut u8, layout: Layout) {
        self.arrays.fetch_sub(1, Relaxed);
        // SAFETY: the array was allocated with this layout.
        unsafe { System.dealloc(array, layout) }
    }
}

// SAFETY: a live block lies in a slab of its class.
unsafe impl KnowsSizes for SlabHeap {
    unsafe fn usable_size_of(&self, block: *mut u8) -> usize {
        self.slabs.lock().unwrap().range(..=block.addr()).next_back().unwrap().1.class
    }
}

impl Drop for SlabHeap {
    fn drop(&mut self) {
        // SAFETY: `by_page` allocated the region, and no borrow of the heap is left.
        unsafe { System.dealloc(ptr::with_exposed_provenance_mut(self.region), REGION) }
    }
}
