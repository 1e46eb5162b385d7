//! Stopping a program that frees what is not a live block, as glibc does.
//!
//! [`SOURCE`] knows at which addresses blocks start, and which large blocks are live. A small block
//! gets a stamp when it is freed, which depends on its address. Neither the thread's cache nor
//! jemalloc writes there, so the stamp stays until the block is handed out again.

use crate::cache::SOURCE;
use crate::emergency;
use crate::heap::Heap;

/// The bytes that a program may use of a block of the least class, which is [`Heap::ALIGN`].
const LEAST_USABLE: usize = 12;

/// Makes a stamp unlike any address, small number or text.
const KEY: usize = 0xf4ee_d0b1_9c83_e5a7;

/// Where the stamp goes. glibc keeps its own in the second word, so a destructor that runs twice
/// and writes to the first is caught by both. The least class has its tag there.
#[inline(always)]
fn place(block: *mut u8, is_least: bool) -> *mut usize {
    block.wrapping_add(if is_least { LEAST_USABLE - 8 } else { 8 }).cast()
}

/// Takes the stamp off a new block, and returns the block.
///
/// # Safety
/// `block` is null, or has just been allocated with this size and alignment.
#[inline(always)]
pub unsafe fn unstamped(block: *mut u8, size: usize, align: usize) -> *mut u8 {
    if !block.is_null() {
        // SAFETY: the place is among the block's usable bytes, which hold nothing yet.
        unsafe { place(block, size <= LEAST_USABLE && align <= Heap::ALIGN).write_unaligned(0) };
    }
    block
}

/// Stamps a block as freed, or ends the program if it already is.
///
/// # Safety
/// `class` is not 0, and is what [`SOURCE`] has for the block. The caller is giving the block up.
#[inline(always)]
pub unsafe fn stamp(block: *mut u8, class: usize) {
    let (place, stamp): (*mut usize, usize) =
        (place(block, class == Heap::ALIGN), block.addr() ^ KEY);
    // SAFETY: the place is among the block's usable bytes.
    unsafe {
        if place.read_unaligned() == stamp {
            stop(block);
        }
        place.write_unaligned(stamp);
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
/// `block` is a block of the heap. `resize` gives it `size` bytes, or leaves it and returns null.
#[inline(always)]
pub unsafe fn resizing(block: *mut u8, size: usize, resize: impl FnOnce() -> *mut u8) -> *mut u8 {
    let class: usize = SOURCE.class_at(block);
    if class == 0 {
        check_address(block);
        return resize();
    }
    let mut head: [u8; 16] = [0; 16];
    // SAFETY: each copy stays within the usable bytes of a live block.
    unsafe {
        copy_head(block, head.as_mut_ptr(), class == Heap::ALIGN);
        stamp(block, class);
        let moved: *mut u8 = resize();
        if moved.is_null() {
            copy_head(head.as_ptr(), block, class == Heap::ALIGN);
        } else {
            copy_head(head.as_ptr(), moved, size <= LEAST_USABLE);
        }
        moved
    }
}

/// Copies the bytes at the start of a block that a stamp may cover.
///
/// # Safety
/// Both have 16 bytes, or [`LEAST_USABLE`] if `is_least`, and they do not overlap.
#[inline(always)]
unsafe fn copy_head(from: *const u8, to: *mut u8, is_least: bool) {
    // SAFETY: the contracts are the same.
    unsafe {
        if is_least {
            to.copy_from_nonoverlapping(from, LEAST_USABLE);
        } else {
            to.copy_from_nonoverlapping(from, 16);
        }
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
