//! The rest of `malloc`: zeroed, aligned and resized blocks, and their usable size.

use core::ffi::c_void;
use core::ptr::{self, NonNull};

use crate::charges::credit;
use crate::heap::{Block, allocate, heapledger_free, heapledger_malloc};
use crate::origins::{self, Origin};
use crate::port::{self, locked};
use crate::walk::Owners;

/// How much of a block its user may touch.
///
/// # Safety
/// The block is live, and the lock is held.
pub unsafe fn usable_size(block: Block) -> usize {
    // SAFETY: the contracts are the same.
    unsafe { port::heapledger_port_usable_size(block.as_ptr()) - origins::BYTES }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_usable_size(block: Option<Block>) -> usize {
    // SAFETY: the caller's block is live.
    block.map_or(0, |block| locked(|_| unsafe { usable_size(block) }))
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_calloc(count: usize, size: usize) -> *mut c_void {
    // A product that overflows becomes a size that no heap has room for.
    let bytes: usize = count.saturating_mul(size);
    let block: *mut c_void = heapledger_malloc(bytes);
    // SAFETY: a new block has that many bytes.
    NonNull::new(block).inspect(|block| unsafe { block.cast::<u8>().write_bytes(0, bytes) });
    block
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_aligned_alloc(align: usize, size: usize) -> *mut c_void {
    if !align.is_power_of_two() || align > usize::MAX / 4 {
        return ptr::null_mut();
    }
    // SAFETY: the lock is held.
    let obtain = |size, owner| unsafe { port::heapledger_port_alloc_aligned(size, align, owner) };
    allocate(size, align, obtain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_realloc(block: Option<Block>, size: usize) -> *mut c_void {
    let Some(old) = block else { return heapledger_malloc(size) };
    // SAFETY: the caller's block is live, and is given up unless this fails. A new block does not
    // overlap it, and is the larger.
    unsafe {
        if size == 0 {
            heapledger_free(block);
            return ptr::null_mut();
        }
        let old_size: usize = heapledger_usable_size(block);
        if size <= old_size {
            shrink(old, size);
            return old.as_ptr();
        }
        // The heap has both blocks during the copy, so both must fit under the limits.
        let new: *mut c_void = heapledger_malloc(size);
        if !new.is_null() {
            new.cast::<u8>().copy_from_nonoverlapping(old.as_ptr().cast(), old_size);
            heapledger_free(block);
        }
        new
    }
}

/// Gives the heap what it will take of a block beyond `size`, and credits the block's owner.
///
/// # Safety
/// The block is live, and has at least that size.
unsafe fn shrink(block: Block, size: usize) {
    let Ok(owners) = Owners::of_port() else { return };
    // SAFETY: the block stays live, and keeps room for its origin.
    locked(|ledger| unsafe {
        let cost = || port::heapledger_port_cost(block.as_ptr());
        let (before, origin): (usize, Origin) = (cost(), origins::of(block));
        port::heapledger_port_shrink(block.as_ptr(), size + origins::BYTES);
        origins::set(block, origin);
        credit(ledger, owners.get(ledger, block), before - cost());
    });
}
