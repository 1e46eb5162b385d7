//! Blocks for a call that has interrupted the heap, and so can take none of its locks. The preload
//! also takes them for what it keeps from its start.
//!
//! They are cut from a static area, and are never counted or reused. Each has its size before it.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heapledger::MIB;

/// Only the pages that are used become resident.
const SIZE: usize = 4 * MIB;

struct Area(UnsafeCell<[MaybeUninit<u8>; SIZE]>);

// SAFETY: `TAKEN` gives each part of it to one caller.
unsafe impl Sync for Area {}

static AREA: Area = Area(UnsafeCell::new([MaybeUninit::new(0); SIZE]));
/// Relaxed: no part is handed from one holder to another.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// A zeroed block, or `None` if the area has no room. The alignment is a power of two, and is at
/// least that of a `usize`.
pub fn allocate(size: usize, align: usize) -> Option<*mut u8> {
    let area: *mut u8 = AREA.0.get().cast();
    let start_after = |taken: usize| {
        let address = (area.addr() + taken + size_of::<usize>()).checked_next_multiple_of(align)?;
        Some(address - area.addr())
    };
    // The end is short of the area's, so that even a block of no bytes lies within it.
    let end_after = |taken| start_after(taken)?.checked_add(size).filter(|&end| end < SIZE);
    let start = start_after(TAKEN.fetch_update(Relaxed, Relaxed, end_after).ok()?)?;
    // SAFETY: the block and the word before it are in the area, and are this call's.
    unsafe {
        area.add(start).cast::<usize>().sub(1).write(size);
        Some(area.add(start))
    }
}

#[inline(always)]
pub fn contains(block: *mut u8) -> bool {
    block.addr().wrapping_sub(AREA.0.get().addr()) < SIZE
}

/// # Safety
/// `block` came from [`allocate`].
pub unsafe fn usable_size(block: *mut u8) -> usize {
    // SAFETY: the size is before the block. The area's pointer reaches it, and the block's may not.
    unsafe { AREA.0.get().cast::<usize>().with_addr(block.addr()).sub(1).read() }
}
