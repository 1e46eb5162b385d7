//! Guaranteed minimums: room under the ancestors' limits that no other tracker may take.
//!
//! A tracker *claims* what it uses, plus what its descendants were promised and do not use yet. What
//! its own minimum has beyond its claim is its *unused* promise, which its ancestors keep free. Both
//! figures change only along the path of a charge, so no step depends on the number of trackers.

use core::cell::Cell;

use heapledger_core::Tag;

use crate::port::Guarded;
use crate::trackers::Handle;
use crate::{Locked, SLOTS, Status};

struct Promise {
    minimum: Cell<usize>,
    unused: Cell<usize>,
    /// The sum of the descendants' unused promises.
    unused_beneath: Cell<usize>,
}

static PROMISES: Guarded<[Promise; SLOTS]> = Guarded::new(
    [const { Promise { minimum: Cell::new(0), unused: Cell::new(0), unused_beneath: Cell::new(0) } };
        SLOTS],
);

/// The rest of the library calls these through pointers, so that a program which sets no minimum
/// links neither them nor [`PROMISES`].
struct Calls {
    refuser: fn(&Locked<'_>, Tag, usize) -> Option<Tag>,
    update: fn(&Locked<'_>, Tag),
    set: fn(&Locked<'_>, Tag, usize),
}

static CALLS: Guarded<Cell<Option<&Calls>>> = Guarded::new(Cell::new(None));

/// The tracker whose limit has no room for `bytes` more at `tag`, beside what others were promised.
#[inline(always)]
pub fn refuser(ledger: &Locked<'_>, tag: Tag, bytes: usize) -> Option<Tag> {
    (CALLS.get(ledger).get()?.refuser)(ledger, tag, bytes)
}

/// Follows each change to the usage of the tracker `tag`.
#[inline(always)]
pub fn update(ledger: &Locked<'_>, tag: Tag) {
    CALLS.get(ledger).get().inspect(|calls| (calls.update)(ledger, tag));
}

/// Ends a tracker's promise.
#[inline(always)]
pub fn withdraw(ledger: &Locked<'_>, tag: Tag) {
    CALLS.get(ledger).get().inspect(|calls| (calls.set)(ledger, tag, 0));
}

fn claim(ledger: &Locked<'_>, tag: Tag) -> usize {
    ledger.used(tag).saturating_add(PROMISES.of(ledger, tag).unused_beneath.get())
}

fn find_refuser(ledger: &Locked<'_>, tag: Tag, mut growth: usize) -> Option<Tag> {
    ledger.path(tag).find(|tag| {
        let is_over = |limit: usize| growth > limit.saturating_sub(claim(ledger, *tag));
        let refuses: bool = ledger.limit(*tag).is_some_and(is_over);
        // What this tracker's promise covers is in its ancestors' claims already.
        growth = growth.saturating_sub(PROMISES.of(ledger, *tag).unused.get());
        refuses
    })
}

fn update_path(ledger: &Locked<'_>, tag: Tag) {
    // How the unused promises beneath the next tracker have changed. It wraps where they fell.
    let mut change: usize = 0;
    for tag in ledger.path(tag) {
        let promise: &Promise = PROMISES.of(ledger, tag);
        promise.unused_beneath.update(|sum| sum.wrapping_add(change));
        let unused: usize = promise.minimum.get().saturating_sub(claim(ledger, tag));
        change = change.wrapping_add(unused).wrapping_sub(promise.unused.replace(unused));
    }
}

fn set(ledger: &Locked<'_>, tag: Tag, minimum: usize) {
    PROMISES.of(ledger, tag).minimum.set(minimum);
    update_path(ledger, tag);
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_set_minimum(tracker: Handle, bytes: usize) -> Status {
    let promised = tracker.with(|ledger, tag| {
        if bytes > 0 && ledger.limit(Tag::default()).is_none() {
            return Err(Status::NoLimit);
        }
        // A promise needs the room that a charge up to the minimum would need.
        if find_refuser(ledger, tag, bytes.saturating_sub(claim(ledger, tag))).is_some() {
            return Err(Status::OverLimit);
        }
        // The optimiser would otherwise see that the pointers have one value, and call them directly.
        let calls: &Calls = &Calls { refuser: find_refuser, update: update_path, set };
        CALLS.get(ledger).set(Some(core::hint::black_box(calls)));
        set(ledger, tag, bytes);
        Ok(())
    });
    promised.into()
}
