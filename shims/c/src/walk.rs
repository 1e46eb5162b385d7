//! Visiting the heap's live blocks, with the lock held for one block at a time.
//!
//! A walk keeps the address of the next live block. Others may free that block while the lock is free.
//! So each walk that is under way is in a list, and a free first moves on those that wait at its block.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;

use heapledger_core::Tag;

use crate::heap::Block;
use crate::port::{Guarded, from_owner, locked, to_owner};
use crate::tasks::{TaskScope, running};
use crate::{Locked, Status};

// `heapledger_child` walks the heap when the table is full. A port need not have a walk for that, so
// these three symbols are weak, and are null if the port leaves them out.
core::arch::global_asm!(
    ".weak heapledger_port_next_block",
    ".weak heapledger_port_owner",
    ".weak heapledger_port_set_owner",
);
unsafe extern "C" {
    fn heapledger_port_next_block(block: Option<Block>) -> Option<Block>;
    fn heapledger_port_owner(block: Block) -> u16;
    fn heapledger_port_set_owner(block: Block, owner: u16);
}

/// Proof that the port has those three functions.
#[derive(Clone, Copy)]
pub struct Owners(());

impl Owners {
    pub fn of_port() -> Result<Self, Status> {
        static ADDRESSES: Guarded<[*const c_void; 3]> = Guarded::new([
            heapledger_port_next_block as *const c_void,
            heapledger_port_owner as *const c_void,
            heapledger_port_set_owner as *const c_void,
        ]);
        // SAFETY: a reference is valid. The compiler takes no function to be null, so the reading must
        // be volatile.
        let is_linked = |address: &*const c_void| !unsafe { ptr::read_volatile(address) }.is_null();
        let are_linked: bool = locked(|ledger| ADDRESSES.get(ledger).iter().all(is_linked));
        are_linked.then_some(Self(())).ok_or(Status::NoWalk)
    }

    /// # Safety
    /// The block is live.
    pub unsafe fn get(self, _: &Locked<'_>, block: Block) -> Tag {
        // SAFETY: the port has the function, and the lock is held.
        from_owner(unsafe { heapledger_port_owner(block) })
    }

    /// # Safety
    /// The block is live.
    pub unsafe fn set(self, _: &Locked<'_>, block: Block, owner: Tag) {
        // SAFETY: the port has the function, and the lock is held.
        unsafe { heapledger_port_set_owner(block, to_owner(owner)) }
    }

    /// Calls `visit` under the lock with each block that is live throughout, and with its owner. If that
    /// gives a value, `then` is called with the value once the lock is free.
    #[inline(always)]
    pub fn walk<T>(
        self,
        mut visit: impl FnMut(&Locked<'_>, Block, Tag) -> Option<T>,
        mut then: impl FnMut(T),
    ) {
        let walk = Walk {
            at: Cell::new(None),
            task: Cell::new(ptr::null()),
            older: Cell::new(ptr::null()),
        };
        locked(|ledger| {
            // SAFETY: the port has the function, and the lock is held.
            walk.at.set(unsafe { heapledger_port_next_block(None) });
            walk.task.set(running(ledger));
            walk.older.set(NEWEST.get(ledger).replace(&walk));
        });
        let mut step = |ledger: &Locked<'_>| {
            let Some(block) = walk.at.get() else {
                end_where(ledger, |other| ptr::eq(other, &walk));
                return None;
            };
            // SAFETY: `step_over` keeps a walk at a live block.
            let owner: Tag = unsafe {
                walk.at.set(heapledger_port_next_block(Some(block)));
                self.get(ledger, block)
            };
            Some(visit(ledger, block, owner))
        };
        while let Some(found) = locked(&mut step) {
            found.map(&mut then);
        }
    }
}

/// A walk that is under way. It lies on its task's stack, and is listed until it or the task ends.
struct Walk {
    at: Cell<Option<Block>>,
    task: Cell<*const TaskScope>,
    older: Cell<*const Walk>,
}

static NEWEST: Guarded<Cell<*const Walk>> = Guarded::new(Cell::new(ptr::null()));

/// Takes each walk that `has_ended` off the list.
#[inline(always)]
fn end_where(ledger: &Locked<'_>, has_ended: impl Fn(&Walk) -> bool) {
    let mut link: &Cell<*const Walk> = NEWEST.get(ledger);
    // SAFETY: a listed walk is alive.
    while let Some(walk) = unsafe { link.get().as_ref() } {
        if has_ended(walk) { link.set(walk.older.get()) } else { link = &walk.older }
    }
}

/// Ends the walks of a task that is deleted.
pub fn end_all_of(ledger: &Locked<'_>, task: *const TaskScope) {
    end_where(ledger, |walk| walk.task.get() == task);
}

/// Moves every walk past a block that is about to be freed.
///
/// # Safety
/// The block is live.
#[inline(always)]
pub unsafe fn step_over(ledger: &Locked<'_>, block: Block) {
    let mut next: *const Walk = NEWEST.get(ledger).get();
    // SAFETY: a listed walk is alive.
    while let Some(walk) = unsafe { next.as_ref() } {
        if walk.at.get() == Some(block) {
            // SAFETY: the port has the function, since there is a walk, and the lock is held.
            walk.at.set(unsafe { heapledger_port_next_block(Some(block)) });
        }
        next = walk.older.get();
    }
}
