//! Checkpoints and cancellation.
//!
//! A *search* is a call into the core that walks a subtree: for a victim, or for work to wake. It takes
//! the lock for one step at a time, so other tasks run meanwhile, and one of them may delete the
//! searching task. That search is then *abandoned*, and may leave two things behind:
//!
//! - Handles, on the deleted task's stack, which would keep their trackers for ever.
//! - A victim that is stopped, though the firmware was never told of it.
//!
//! [`repair`] undoes both. It waits until no search is under way, since only then must every handle of
//! the core's belong to a [holder](crate::trackers::Notes::holders).

use core::cell::Cell;
use core::mem::ManuallyDrop;

use heapledger_core::{Error, Hooks, Tag};

use crate::port::{Guarded, Port, locked};
use crate::tasks::{TaskScope, current, running};
use crate::trackers::{Handle, NOTES, borrow};
use crate::{Locked, SLOTS, Status};

struct Searches {
    under_way: Cell<usize>,
    /// The trackers with ids below this are yet to be repaired.
    unrepaired: Cell<u32>,
    /// [`repair`], from the first search on. So a program that makes no search does not link it.
    repair: Cell<Option<fn()>>,
}

static SEARCHES: Guarded<Searches> = Guarded::new(Searches {
    under_way: Cell::new(0),
    unrepaired: Cell::new(0),
    repair: Cell::new(None),
});

/// Runs `walk`, which uses the core without holding the lock.
#[inline(always)]
fn search<R>(walk: impl FnOnce() -> R) -> R {
    count_search(1);
    let result: R = walk();
    count_search(-1);
    repair();
    result
}

#[inline(never)]
fn count_search(change: isize) {
    locked(|ledger| {
        let searches: &Searches = SEARCHES.get(ledger);
        searches.under_way.update(|count| count.wrapping_add_signed(change));
        running(ledger).searches.update(|count| count.wrapping_add_signed(change));
        // The optimiser would otherwise see that the pointer has one value, and call it directly.
        searches.repair.set(Some(core::hint::black_box(repair)));
    });
}

/// Ends the searches of a task that is deleted. The caller calls the result once the lock is free, also
/// if the task made no search, since the task may have been in the middle of a repair.
#[inline(always)]
pub fn abandon_searches(ledger: &Locked<'_>, task: &TaskScope) -> Option<fn()> {
    let (searches, abandoned): (&Searches, usize) = (SEARCHES.get(ledger), task.searches.take());
    if abandoned > 0 {
        searches.under_way.update(|count| count - abandoned);
        searches.unrepaired.set(SLOTS as u32);
    }
    searches.repair.get()
}

/// Undoes what abandoned searches have left, with the lock held for one tracker at a time. If another
/// search is under way, the end of that one goes on with the repair.
fn repair() {
    let repair_next = |ledger: &Locked<'_>| {
        let searches: &Searches = SEARCHES.get(ledger);
        (searches.under_way.get() == 0).then_some(())?;
        let tag: Tag = searches.unrepaired.get().checked_sub(1)?.into();
        searches.unrepaired.set(tag.into());
        // The next checkpoint that finds the shortage chooses the victim again, and tells of it.
        ledger.forget_victim(tag);
        let kept: usize = NOTES.of(ledger, tag).holders.get().min(1).into();
        for _ in kept..ledger.handles(tag) {
            // SAFETY: this stands for a handle that is on the stack of a deleted task.
            drop(ManuallyDrop::into_inner(unsafe { borrow(tag) }));
        }
        Some(())
    };
    while locked(repair_next).is_some() {}
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_cancel(tracker: Handle) {
    // SAFETY: the caller's handle is null or valid.
    tracker.tag().inspect(|tag| search(|| unsafe { borrow(*tag) }.cancel()));
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_checkpoint() -> Status {
    let in_doubt: Option<Tag> =
        locked(|ledger| Some(current(ledger)).filter(|tag| !ledger.passes_checkpoint(*tag)));
    in_doubt.map_or(Status::Ok, check_closely)
}

/// Out of line, it spares a calm checkpoint the stack that an error takes.
#[inline(never)]
fn check_closely(tag: Tag) -> Status {
    // SAFETY: the caller's scope keeps the tracker.
    search(|| match unsafe { borrow(tag) }.checkpoint() {
        Ok(()) => Status::Ok,
        Err(Error::Cancelled { .. }) => Status::Cancelled,
        Err(_) => Status::OverLimit,
    })
}

static ON_VICTIM: Guarded<Cell<Option<unsafe extern "C" fn(Handle)>>> =
    Guarded::new(Cell::new(None));

#[unsafe(no_mangle)]
extern "C" fn heapledger_on_victim(notify: Option<unsafe extern "C" fn(Handle)>) {
    locked(|ledger| ON_VICTIM.get(ledger).set(notify));
}

impl Hooks for Port {
    fn notify_victim(id: u32) {
        locked(|ledger| {
            // SAFETY: the search has a handle on the victim during this call.
            ON_VICTIM.get(ledger).get().inspect(|notify| unsafe { notify(Handle::of(id.into())) });
        });
    }
}
