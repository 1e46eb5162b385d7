//! `malloc` and `free`. The port keeps each block's owner and knows its cost, so a block is no larger
//! than it would be without the ledger.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::{self, NonNull};

use heapledger_core::Tag;

use crate::charges::{admit, charge, credit};
use crate::port::{self, Guarded, from_owner, locked, locked_inline, to_owner};
use crate::trackers::{Handle, NOTES};
use crate::{LEDGER, Locked, Status, origins, tasks, walk};

/// A live block.
pub type Block = NonNull<c_void>;

type FailureHook = unsafe extern "C" fn(Status, Handle, usize);

static ON_FAILURE: Guarded<Cell<Option<FailureHook>>> = Guarded::new(Cell::new(None));

/// Tells the firmware that a request of `size` bytes for the tracker `payer` has failed.
#[cold]
pub fn report_failure(why: Status, payer: Tag, size: usize) {
    if let Some(hook) = locked(|ledger| ON_FAILURE.get(ledger).get()).filter(|_| !port::is_locked())
    {
        // SAFETY: the caller's scope or handle keeps the tracker.
        unsafe { hook(why, Handle::of(payer), size) };
    }
}

/// A block of `size` bytes for the current tracker, or null. `obtain` is given the size to ask of the
/// heap and the owner, and takes no more of the heap than a block of `slack` more bytes would.
///
/// The heap is called only for a block that fits, and only what the heap gives is charged. So neither a
/// refusal nor a failure leaves a trace in any peak.
#[inline(always)]
pub fn allocate(
    size: usize,
    slack: usize,
    obtain: impl FnOnce(usize, u16) -> *mut c_void,
) -> *mut c_void {
    if size == 0 {
        return ptr::null_mut();
    }
    // A port is promised a size that it can add its header to. No heap has room for so much.
    let plus = |more: usize| size.saturating_add(more).min(isize::MAX as usize);
    let outcome: Result<Block, (Status, Tag)> = locked_inline(|ledger| {
        let payer: Tag = tasks::current(ledger);
        // The cost depends on the hole that the heap finds, so there must be room for the most.
        let most: usize = port::heapledger_port_most_cost(plus(origins::BYTES + slack));
        admit(ledger, payer, most).map_err(|why| (why, payer))?;
        let Some(block) = NonNull::new(obtain(plus(origins::BYTES), to_owner(payer))) else {
            NOTES.of(ledger, payer).count_failure();
            return Err((Status::HeapFull, payer));
        };
        // SAFETY: the block is live, and has room for its origin.
        unsafe {
            charge(ledger, payer, port::heapledger_port_cost(block.as_ptr()));
            origins::start(ledger, block);
        }
        Ok(block)
    });
    outcome.map(NonNull::as_ptr).unwrap_or_else(|(why, payer)| {
        report_failure(why, payer, size);
        ptr::null_mut()
    })
}

/// Frees a block, and credits its owner.
///
/// # Safety
/// The caller gives up a live block.
#[inline(always)]
pub unsafe fn free(ledger: &Locked<'_>, block: Block) {
    // SAFETY: the block is live until the last of these, and the lock is held.
    let (cost, owner): (usize, u16) = unsafe {
        walk::step_over(ledger, block);
        (port::heapledger_port_cost(block.as_ptr()), port::heapledger_port_free(block.as_ptr()))
    };
    credit(ledger, from_owner(owner), cost);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn heapledger_malloc(size: usize) -> *mut c_void {
    // SAFETY: the lock is held.
    allocate(size, 0, |size, owner| unsafe { port::heapledger_port_alloc(size, owner) })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn heapledger_free(block: Option<Block>) {
    if let Some(block) = block {
        // SAFETY: the caller gives up a live block.
        locked_inline(|ledger| unsafe { free(ledger, block) });
    }
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_on_failure(hook: Option<FailureHook>) {
    locked(|ledger| ON_FAILURE.get(ledger).set(hook));
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_impossible_credits() -> usize {
    locked(|_| LEDGER.impossible_credits())
}
