//! Who allocated a block, and when. With the feature `origins`, each block ends in those two facts.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;

use crate::Locked;
use crate::heap::Block;
use crate::port::{self, Guarded};

const ARE_KEPT: bool = cfg!(feature = "origins");

/// What an origin adds to a block.
pub const BYTES: usize = if ARE_KEPT { size_of::<Origin>() } else { 0 };

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Origin {
    pub caller: *const c_void,
    pub sequence: u32,
}

/// The sequence number of the newest block. It wraps.
static NEWEST: Guarded<Cell<u32>> = Guarded::new(Cell::new(0));

/// # Safety
/// The block is live.
unsafe fn place(block: Block) -> *mut Origin {
    // SAFETY: every block is at least `BYTES` larger than was asked for.
    unsafe { block.byte_add(port::heapledger_port_usable_size(block.as_ptr()) - BYTES) }
        .as_ptr()
        .cast()
}

/// # Safety
/// The block is live.
pub unsafe fn of(block: Block) -> Origin {
    let unknown = Origin { caller: ptr::null(), sequence: 0 };
    // SAFETY: `start` has written the origin.
    if ARE_KEPT { unsafe { place(block).read_unaligned() } } else { unknown }
}

/// # Safety
/// The block is live.
#[inline(always)]
pub unsafe fn set(block: Block, origin: Origin) {
    if ARE_KEPT {
        // SAFETY: the place is beyond what the block's user may touch.
        unsafe { place(block).write_unaligned(origin) };
    }
}

/// Gives a new block the next sequence number.
///
/// # Safety
/// The block is live.
#[inline(always)]
pub unsafe fn start(ledger: &Locked<'_>, block: Block) {
    if ARE_KEPT {
        NEWEST.get(ledger).update(|sequence| sequence.wrapping_add(1));
        // SAFETY: the contracts are the same.
        unsafe { set(block, Origin { caller: ptr::null(), sequence: NEWEST.get(ledger).get() }) };
    }
}

/// Whether a block came after the mark `since`. Every block comes after 0.
pub fn is_newer(ledger: &Locked<'_>, origin: Origin, since: u32) -> bool {
    let age = |sequence: u32| NEWEST.get(ledger).get().wrapping_sub(sequence);
    !ARE_KEPT || since == 0 || age(origin.sequence) < age(since)
}

#[cfg(feature = "origins")]
#[unsafe(no_mangle)]
extern "C" fn heapledger_mark() -> u32 {
    port::locked(|ledger| NEWEST.get(ledger).get())
}

#[cfg(feature = "origins")]
#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_set_caller(
    block: Option<Block>,
    return_address: *const c_void,
) -> Option<Block> {
    // A return address may belong to the next line, and on Thumb has its low bit set. Two bytes
    // before it lies the call itself.
    let caller: *const c_void = return_address.wrapping_byte_sub(2);
    // SAFETY: the caller's block is live.
    block.inspect(|block| port::locked(|_| unsafe { set(*block, Origin { caller, ..of(*block) }) }))
}
