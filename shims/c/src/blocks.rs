//! A tracker's blocks: listing them, freeing them all, and handing one on.

use core::ffi::c_void;

use heapledger_core::Tag;

use crate::charges::{admit, charge, credit, reporting};
use crate::heap::{self, Block};
use crate::origins::{self, Origin};
use crate::port::{self, locked};
use crate::resize::usable_size;
use crate::trackers::{Handle, NOTES, Notes};
use crate::walk::Owners;
use crate::{Locked, SLOTS, Status};

/// `heapledger_block`.
#[repr(C)]
pub struct Listed {
    pub address: Block,
    pub size: usize,
    pub owner: Handle,
    pub origin: Origin,
}

fn is_within(ledger: &Locked<'_>, tag: Tag, top: Tag) -> bool {
    ledger.path(tag).any(|above| above == top)
}

/// Calls `describe` under the lock for each block of `tracker` and its descendants that is newer than the
/// mark `since`, and `then` with the result once the lock is free.
#[inline(always)]
pub fn list<T>(
    tracker: Handle,
    since: u32,
    describe: impl Fn(&Locked<'_>, Listed) -> T,
    then: impl FnMut(T),
) -> Result<(), Status> {
    let top: Tag = tracker.tag().ok_or(Status::NullArgument)?;
    let visit = |ledger: &Locked<'_>, address: Block, owner: Tag| {
        is_within(ledger, owner, top).then_some(())?;
        // SAFETY: a walk gives live blocks.
        let (size, origin): (usize, Origin) =
            unsafe { (usable_size(address), origins::of(address)) };
        let listed = Listed { address, size, owner: Handle::of(owner), origin };
        origins::is_newer(ledger, origin, since).then(|| describe(ledger, listed))
    };
    Owners::of_port().map(|owners| owners.walk(visit, then))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_each_block(
    tracker: Handle,
    since: u32,
    visit: Option<unsafe extern "C" fn(&Listed, *mut c_void)>,
    argument: *mut c_void,
) -> Status {
    let each = |visit: unsafe extern "C" fn(&Listed, *mut c_void)| {
        // SAFETY: the function and its argument are the caller's.
        list(tracker, since, |_, block| block, |block| unsafe { visit(&block, argument) })
    };
    visit.map(each).into()
}

/// Whether a task is in the tracker's scope, or may return to it.
fn is_in_use(ledger: &Locked<'_>, tag: Tag) -> bool {
    let notes: &Notes = NOTES.of(ledger, tag);
    // Every task is beneath the root.
    tag == Tag::default() || notes.holders.get() > u16::from(notes.has_handle.get())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_free_all(tracker: Handle) -> Status {
    let free_all = |top: Tag| {
        let owners: Owners = Owners::of_port()?;
        let blocks = |tag: Tag| locked(|it| is_within(it, tag, top) && is_in_use(it, tag));
        if (0..SLOTS as u32).map(Tag::from).any(blocks) {
            return Err(Status::InUse);
        }
        let free = |ledger: &Locked<'_>, block: Block, owner: Tag| {
            // SAFETY: a walk gives live blocks, and the caller vouches that nobody uses these.
            is_within(ledger, owner, top).then(|| unsafe { heap::free(ledger, block) })
        };
        owners.walk(free, |()| ());
        Ok(())
    };
    tracker.tag().map(free_all).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_hand_over(block: Option<Block>, tracker: Handle) -> Status {
    let Some(block) = block else { return Status::NullArgument };
    let Ok(owners) = Owners::of_port() else { return Status::NoWalk };
    let moved = tracker.with(|ledger, next| {
        // SAFETY: the caller's block is live.
        let (last, cost): (Tag, usize) =
            unsafe { (owners.get(ledger, block), port::heapledger_port_cost(block.as_ptr())) };
        // The credit comes first, so the ancestors that the two share have room and keep their peaks.
        credit(ledger, last, cost);
        let admitted = if next == last { Ok(()) } else { admit(ledger, next, cost) };
        let owner: Tag = if admitted.is_ok() { next } else { last };
        charge(ledger, owner, cost);
        // SAFETY: as above.
        unsafe { owners.set(ledger, block, owner) };
        // SAFETY: as above.
        admitted.map_err(|why| (why, unsafe { usable_size(block) }))
    });
    reporting(tracker, moved)
}
