//! `kmalloc` as a backend that keeps its blocks' owners beside the slabs, as memcg does.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use heapledger_core::{Backend, OwnerStore, Tracked};

use crate::port::{LEDGER, LinuxLedger};

const PAGE: usize = 4096;
const FRAMES: usize = 1 << 16;
const LEAST_BLOCK: usize = 8;
const LARGEST_BLOCK: usize = 4 << 20;

/// The owner of each block that can start in one frame.
type Owners = [u16; PAGE / LEAST_BLOCK];

/// A kernel would keep each pointer in its slab's descriptor, and free the array with the slab.
static OWNERS: [AtomicPtr<Owners>; FRAMES] = [const { AtomicPtr::new(ptr::null_mut()) }; FRAMES];

static HEAP: Tracked<Kmalloc, LinuxLedger> = Tracked::with(&LEDGER, Kmalloc);

unsafe extern "C" {
    safe static page_offset_base: usize;
    safe static hl_gfp_kernel: u32;
    safe fn __kmalloc(size: usize, flags: u32) -> *mut u8;
    fn kfree(block: *mut u8);
}

/// The module loads only on a machine with at most [`FRAMES`] frames.
#[inline(always)]
fn owners_of(block: *mut u8) -> &'static AtomicPtr<Owners> {
    &OWNERS[block.addr().wrapping_sub(page_offset_base) / PAGE % FRAMES]
}

/// Makes the array for a new block's frame, or frees the block and returns null.
#[cold]
fn add_owners(block: *mut u8) -> *mut u8 {
    let owners: *mut u8 = __kmalloc(size_of::<Owners>(), hl_gfp_kernel);
    // SAFETY: nothing else has seen the block, or an array that lost the race.
    unsafe {
        if owners.is_null() {
            kfree(block);
            return ptr::null_mut();
        }
        if owners_of(block)
            .compare_exchange(ptr::null_mut(), owners.cast(), AcqRel, Acquire)
            .is_err()
        {
            kfree(owners);
        }
    }
    block
}

/// # Safety
/// `block` is a live block of [`Kmalloc`].
#[inline(always)]
unsafe fn owner_place(block: *mut u8) -> *mut u16 {
    // SAFETY: `allocate` made the array, which has an entry for each place in the frame.
    unsafe { owners_of(block).load(Acquire).cast::<u16>().add(block.addr() % PAGE / LEAST_BLOCK) }
}

struct Kmalloc;

impl OwnerStore for Kmalloc {
    #[inline(always)]
    unsafe fn set_owner(&self, block: *mut u8, _: Layout, owner: u32) -> bool {
        // SAFETY: the block is live, so the entry is its holder's. Every tag fits 16 bits.
        unsafe { owner_place(block).write(owner as u16) };
        true
    }

    #[inline(always)]
    unsafe fn owner(&self, block: *mut u8, _: Layout) -> u32 {
        // SAFETY: the block is live, and `set_owner` has written its entry.
        unsafe { owner_place(block).read() }.into()
    }
}

// SAFETY: each block is `kmalloc`'s, which aligns a power of two to itself and the rest to 8.
unsafe impl Backend for Kmalloc {
    #[inline(always)]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        match layout.size().max(layout.align()) {
            65..=96 if layout.align() <= LEAST_BLOCK => Some(96),
            129..=192 if layout.align() <= LEAST_BLOCK => Some(192),
            size @ ..=LARGEST_BLOCK => Some(size.max(LEAST_BLOCK).next_power_of_two()),
            _ => None,
        }
    }

    #[inline(always)]
    fn owners(&self) -> Option<&impl OwnerStore> {
        Some(self)
    }

    #[inline(always)]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        let block: *mut u8 = __kmalloc(layout.size(), hl_gfp_kernel);
        if block.is_null() || !owners_of(block).load(Acquire).is_null() {
            block
        } else {
            add_owners(block)
        }
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same, and the block has that many bytes.
        unsafe {
            let block: *mut u8 = self.allocate(layout);
            if !block.is_null() {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block is live.
        unsafe { kfree(block) }
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the new size is a usable one for the alignment, and both blocks hold what is copied.
        unsafe {
            let new: *mut u8 =
                self.allocate(Layout::from_size_align_unchecked(new_size, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(block, layout.size().min(new_size));
                kfree(block);
            }
            new
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_kmalloc(size: usize) -> *mut u8 {
    // SAFETY: the caller's size is from 1 to `LARGEST_BLOCK`.
    unsafe { HEAP.alloc(Layout::from_size_align_unchecked(size, LEAST_BLOCK)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_kfree(block: *mut u8, size: usize) {
    // SAFETY: the caller had the block from `hl_kmalloc` with this size.
    unsafe { HEAP.dealloc(block, Layout::from_size_align_unchecked(size, LEAST_BLOCK)) }
}

#[cfg(feature = "conformance")]
pub fn check_backend() -> Result<(), heapledger_core::conformance::Violation> {
    heapledger_core::conformance::check_backend(&Kmalloc, 16 * PAGE)
}
