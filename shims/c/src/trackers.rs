//! Handles, limits and checkpoints.

use core::ffi::{CStr, c_char, c_void};
use core::mem::ManuallyDrop;
use core::ptr;

use heapledger_core::Error;

use crate::port::locked;
use crate::{LEDGER, Status, Tracker};

/// `HEAPLEDGER_NONE`.
pub const NONE: usize = usize::MAX;

/// `heapledger_tracker *`. Its address is one more than the tracker's id, so it needs no memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Handle(*const c_void);

impl Handle {
    const NULL: Self = Self(ptr::null());

    pub fn of(id: u32) -> Self {
        Self(ptr::without_provenance(id as usize + 1))
    }

    /// The tracker, unless the handle is null. The handle's count stays with C.
    ///
    /// # Safety
    /// The handle is null, or valid for as long as the result is used.
    pub unsafe fn borrow(self) -> Option<ManuallyDrop<Tracker>> {
        let id: u32 = self.0.addr().checked_sub(1)? as u32;
        // SAFETY: the caller's handle keeps the tracker, and this one is not dropped.
        Some(ManuallyDrop::new(unsafe { Tracker::from_raw(&LEDGER, id) }))
    }

    /// Runs `f` under the lock, unless the handle is null.
    ///
    /// # Safety
    /// The handle is null or valid.
    unsafe fn with<R>(self, f: impl FnOnce(&Tracker) -> R) -> Option<R> {
        // SAFETY: the contracts are the same.
        unsafe { self.borrow() }.map(|tracker| locked(|| f(&tracker)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_root() -> Handle {
    Handle::of(LEDGER.root().id())
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_current() -> Handle {
    locked(|| Handle::of(LEDGER.current().id()))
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
    if name.is_null() {
        return Status::NullArgument;
    }
    // SAFETY: the caller's string lasts for ever.
    let Ok(name) = unsafe { CStr::from_ptr::<'static>(name) }.to_str() else {
        return Status::BadName;
    };
    let build = |parent: &Tracker| {
        let builder = parent.child(name);
        match (if limit == NONE { builder } else { builder.limit(limit) }).build() {
            Ok(tracker) => {
                // SAFETY: as above. It is written under the lock, so a deletion cannot lose it.
                unsafe { child.write(Handle::of(tracker.into_raw())) };
                Status::Ok
            }
            Err(Error::NameTooLong { .. }) => Status::BadName,
            Err(Error::TooDeep) => Status::TooDeep,
            Err(_) => Status::TableFull,
        }
    };
    // SAFETY: the caller's handle is null or valid.
    unsafe { parent.with(build) }.unwrap_or(Status::NullArgument)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_release(tracker: Handle) {
    // SAFETY: the handle is null or valid, and the caller gives up its count.
    locked(|| drop(unsafe { tracker.borrow() }.map(ManuallyDrop::into_inner)));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_set_limit(tracker: Handle, bytes: usize) {
    // SAFETY: the caller's handle is null or valid.
    unsafe { tracker.with(|tracker| tracker.set_limit((bytes != NONE).then_some(bytes))) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_used(tracker: Handle) -> usize {
    // SAFETY: the caller's handle is null or valid.
    unsafe { tracker.with(Tracker::used) }.unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_cancel(tracker: Handle) {
    // SAFETY: the caller's handle is null or valid.
    unsafe { tracker.with(Tracker::cancel) };
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_checkpoint() -> Status {
    locked(|| match LEDGER.checkpoint() {
        Ok(()) => Status::Ok,
        Err(Error::Cancelled { .. }) => Status::Cancelled,
        Err(_) => Status::OverLimit,
    })
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_on_victim(notify: Option<unsafe extern "C" fn(Handle)>) {
    locked(|| LEDGER.platform().on_victim.set(notify));
}
