//! `malloc` and `free`. The port keeps each block's owner and knows its cost, so these are raw
//! charges, and a block is no larger than it would be without them.

use core::ffi::c_void;
use core::ptr::{self, NonNull};

use heapledger_core::Tag;

use crate::LEDGER;
use crate::port::{self, locked};

#[unsafe(no_mangle)]
extern "C" fn heapledger_malloc(size: usize) -> *mut c_void {
    if size.cast_signed() <= 0 {
        return ptr::null_mut();
    }
    locked(|| {
        // The cost depends on the hole that the heap finds, so the most is charged first.
        let most: usize = port::heapledger_port_most_cost(size);
        let Ok(owner) = LEDGER.try_charge_lazily(most) else { return ptr::null_mut() };
        // SAFETY: the lock is held. The build checks that every tag fits 16 bits.
        let block: *mut c_void =
            unsafe { port::heapledger_port_alloc(size, u32::from(owner) as u16) };
        // SAFETY: a block that is not null is live.
        let cost_of =
            |block: NonNull<c_void>| unsafe { port::heapledger_port_cost(block.as_ptr()) };
        let cost: usize = NonNull::new(block).map_or(0, cost_of);
        LEDGER.credit(owner, most.saturating_sub(cost));
        block
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_free(block: *mut c_void) {
    if !block.is_null() {
        locked(|| {
            // SAFETY: the caller gives up a live block, and the lock is held.
            let (cost, owner): (usize, u16) =
                unsafe { (port::heapledger_port_cost(block), port::heapledger_port_free(block)) };
            LEDGER.credit(Tag::from(u32::from(owner)), cost);
        });
    }
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_impossible_credits() -> usize {
    locked(|| LEDGER.impossible_credits())
}
