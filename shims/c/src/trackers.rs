//! Handles and limits.

use core::cell::Cell;
use core::ffi::{CStr, c_char, c_void};
use core::mem::{self, ManuallyDrop};
use core::ptr;

use heapledger_core::{Error, Tag};

use crate::leftovers::Leftovers;
use crate::port::{Guarded, locked};
use crate::{LEDGER, Locked, SLOTS, Status, Tracker, minimums, rows};

/// `HEAPLEDGER_NONE`.
pub const NONE: usize = usize::MAX;

/// What this library keeps about a tracker, beside what the ledger does.
pub struct Notes {
    /// How many of its requests the heap has failed. The count stops at its greatest value.
    pub failures: Cell<u16>,
    /// What keeps the tracker: the program's handle, each task that began in it, and each
    /// `heapledger_call` into it. Together they own one handle of the core's.
    pub holders: Cell<u16>,
    /// Whether the program still has its handle from `heapledger_child`.
    pub has_handle: Cell<bool>,
}

impl Notes {
    pub fn count_failure(&self) {
        self.failures.update(|count| count.saturating_add(1));
    }
}

pub static NOTES: Guarded<[Notes; SLOTS]> = Guarded::new(
    [const { Notes { failures: Cell::new(0), holders: Cell::new(0), has_handle: Cell::new(false) } };
        SLOTS],
);

/// `heapledger_tracker *`. Its address is one more than the tracker's id, so it needs no memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*const c_void);

impl Handle {
    const NULL: Self = Self(ptr::null());

    pub fn of(tag: Tag) -> Self {
        Self(ptr::without_provenance(u32::from(tag) as usize + 1))
    }

    /// The tracker's tag, unless the handle is null.
    pub fn tag(self) -> Option<Tag> {
        Some((self.0.addr().checked_sub(1)? as u32).into())
    }

    /// Runs `f` under the lock, unless the handle is null.
    #[inline(always)]
    pub fn with<R>(self, f: impl FnOnce(&Locked<'_>, Tag) -> R) -> Option<R> {
        self.tag().map(|tag| locked(|ledger| f(ledger, tag)))
    }
}

/// The tracker of one of C's handles, whose count stays with C.
///
/// # Safety
/// The handle is valid for as long as the result is used.
pub unsafe fn borrow(tag: Tag) -> ManuallyDrop<Tracker> {
    // SAFETY: the caller's handle keeps the tracker, and this one is not dropped.
    ManuallyDrop::new(unsafe { Tracker::from_raw(&LEDGER, tag.into()) })
}

/// # Safety
/// The caller has a valid handle on the tracker.
#[inline(never)]
pub unsafe fn add_holder(ledger: &Locked<'_>, tag: Tag) {
    let holders: &Cell<u16> = &NOTES.of(ledger, tag).holders;
    // A tracker with no holder can still be a victim, whose handle the firmware is given.
    if holders.replace(holders.get().wrapping_add(1)) == 0 {
        // SAFETY: the contracts are the same.
        mem::forget(Tracker::clone(&*unsafe { borrow(tag) }));
    }
}

/// # Safety
/// The caller gives up one of the tracker's holders.
#[inline(always)]
pub unsafe fn remove_holder(ledger: &Locked<'_>, tag: Tag) {
    let holders: &Cell<u16> = &NOTES.of(ledger, tag).holders;
    if holders.replace(holders.get().wrapping_sub(1)) == 1 {
        // SAFETY: the last holder gives up the handle that the holders own.
        drop(ManuallyDrop::into_inner(unsafe { borrow(tag) }));
    }
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_root() -> Handle {
    Handle::of(Tag::default())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_child(
    parent: Handle,
    name: *const c_char,
    limit: usize,
    child: *mut Handle,
) -> Status {
    if child.is_null() {
        return Status::NullArgument;
    }
    // SAFETY: the caller gives a place for the handle.
    unsafe { child.write(Handle::NULL) };
    let Some(parent) = parent.tag().filter(|_| !name.is_null()) else {
        return Status::NullArgument;
    };
    // SAFETY: the caller's string lasts for ever.
    let Some(name) = to_text(unsafe { CStr::from_ptr::<'static>(name) }) else {
        return Status::BadName;
    };
    let (mut attempts, mut leftovers): (u32, Leftovers) = (0, Leftovers::new());
    loop {
        let outcome: Option<Status> = locked(|ledger| {
            rows::forget_places(ledger);
            // SAFETY: the caller's handle is valid.
            match unsafe { borrow(parent) }.child(name).limit(limit).try_build(attempts) {
                Ok(Some(tracker)) => {
                    let tag: Tag = tracker.into_raw().into();
                    let notes: &Notes = NOTES.of(ledger, tag);
                    notes.failures.set(0);
                    notes.holders.set(1);
                    notes.has_handle.set(true);
                    // SAFETY: as above. It is written under the lock, so a deletion cannot lose it.
                    unsafe { child.write(Handle::of(tag)) };
                    Some(Status::Ok)
                }
                Ok(None) => None,
                Err(Error::NameTooLong { .. }) => Some(Status::BadName),
                Err(Error::TooDeep) => Some(Status::TooDeep),
                Err(_) => Some(Status::TableFull),
            }
        });
        attempts = match outcome {
            None => attempts + 1,
            Some(Status::TableFull) if leftovers.hand_next_to_parent() => 0,
            Some(status) => return status,
        };
    }
}

/// `CStr::to_str`, in less flash.
fn to_text(name: &CStr) -> Option<&str> {
    let mut bytes = name.to_bytes().iter().copied();
    while let Some(first) = bytes.next() {
        let length: u32 = first.leading_ones();
        if length == 0 {
            continue;
        }
        // A shorter form of the same character is the only valid one.
        let least: u32 = *[0x80, 0x800, 0x1_0000].get((length as usize).checked_sub(2)?)?;
        let mut code: u32 = u32::from(first) & 0x7f >> length;
        for _ in 1..length {
            code = code << 6 | u32::from(bytes.next().filter(|it| it >> 6 == 0b10)? & 0x3f);
        }
        char::from_u32(code).filter(|_| code >= least)?;
    }
    // SAFETY: each character has just been decoded.
    Some(unsafe { str::from_utf8_unchecked(name.to_bytes()) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_release(tracker: Handle) {
    tracker.with(|ledger, tag| {
        // Neither the root's handle nor one that was released already is a holder.
        if NOTES.of(ledger, tag).has_handle.replace(false) {
            minimums::withdraw(ledger, tag);
            // SAFETY: the caller gives up the handle, which was a holder.
            unsafe { remove_holder(ledger, tag) };
        }
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_set_limit(tracker: Handle, bytes: usize) {
    // SAFETY: the caller's handle is null or valid.
    tracker.with(|_, tag| unsafe { borrow(tag) }.set_limit((bytes != NONE).then_some(bytes)));
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_used(tracker: Handle) -> usize {
    tracker.with(|ledger, tag| ledger.used(tag)).unwrap_or(0)
}
