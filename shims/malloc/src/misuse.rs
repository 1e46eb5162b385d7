//! Stopping a program that frees what is not a live block, as glibc does.
//!
//! [`SOURCE`] knows at which addresses blocks start, and which large blocks are live. A block of up
//! to 14 KiB gets a stamp when it is freed, which depends on its address. Neither the thread's cache
//! nor jemalloc writes there, so the stamp stays until the block is handed out again.

use crate::cache::SOURCE;
use crate::emergency;

/// Makes a stamp unlike any address, small number or text.
const KEY: usize = 0xf4ee_d0b1_9c83_e5a7;

/// Where the stamp goes. glibc keeps its own in the second word, so a destructor that runs twice
/// and writes to the first is caught by both. Every block has two words.
#[inline(always)]
fn place(block: *mut u8) -> *mut usize {
    block.cast::<usize>().wrapping_add(1)
}

/// Takes the stamp off a new block, and returns the block.
///
/// # Safety
/// `block` is null, or has just been allocated and holds nothing yet.
#[inline(always)]
pub unsafe fn unstamped(block: *mut u8) -> *mut u8 {
    if !block.is_null() {
        // SAFETY: the place is in the block.
        unsafe { place(block).write(0) };
    }
    block
}

/// Stamps a block as freed, or ends the program if it already is.
///
/// # Safety
/// [`SOURCE`] has found the block, and the caller is giving the block up.
#[inline(always)]
pub unsafe fn stamp(block: *mut u8) {
    let stamp: usize = block.addr() ^ KEY;
    // SAFETY: the place is in the block.
    unsafe {
        if place(block).read() == stamp {
            stop(block);
        }
        place(block).write(stamp);
    }
}

/// Ends the program if no live block can start at this address.
#[inline]
pub fn check_address(block: *mut u8) {
    if !SOURCE.may_be_live(block) && !emergency::contains(block) {
        stop(block);
    }
}

/// Calls `resize` with the block stamped, so that the old address has the stamp if the block moves.
///
/// # Safety
/// [`SOURCE`] has found the block. `resize` resizes it, or leaves it and returns null.
#[inline(always)]
pub unsafe fn resizing(block: *mut u8, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    // SAFETY: each place is in a live block.
    unsafe {
        let covered: usize = place(block).read();
        stamp(block);
        let moved: *mut u8 = resize();
        place(if moved.is_null() { block } else { moved }).write(covered);
        moved
    }
}

#[cold]
#[inline(never)]
extern "C" fn stop(block: *mut u8) -> ! {
    crate::stderr::complain(format_args!(
        "double free or invalid pointer: {block:p} is not a live block"
    ));
    std::process::abort()
}
