//! The functions of `include/heapledger.h`, which documents them.
//!
//! A reference here is a pointer that the header requires to be valid.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use heapledger::{Error, Scope, Tracker};

use crate::heap::{HEAP, fail};

/// `HEAPLEDGER_NONE`.
const NONE: usize = usize::MAX;

/// What a `heapledger_scope` holds: the scope to go back to, until that has been done.
type Outer = Option<Scope>;
const _: () = assert!(size_of::<Outer>() <= 64 && align_of::<Outer>() <= 8);

/// Makes a program that uses these functions take `malloc` from the static library too, even if
/// only its shared libraries call that.
#[used]
static PULLS_IN_MALLOC: unsafe extern "C" fn(usize) -> *mut c_void = crate::malloc::malloc;

/// Moves a handle to the heap. Like the tracker itself, it is not charged for.
fn handle(tracker: Tracker) -> *mut Tracker {
    let place = HEAP.allocate_uncounted(size_of::<Tracker>(), align_of::<Tracker>(), false);
    if place.is_null() {
        return fail(libc::ENOMEM);
    }
    // SAFETY: the block is new, and has a tracker's size and alignment.
    unsafe { place.cast::<Tracker>().write(tracker) };
    place.cast()
}

fn stated(bytes: usize) -> Option<usize> {
    (bytes != NONE).then_some(bytes)
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_root() -> &'static Tracker {
    static ROOT: Tracker = heapledger::ledger().root();
    &ROOT
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_current() -> *mut Tracker {
    handle(heapledger::current())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_child(
    parent: Option<&Tracker>,
    name: *const c_char,
) -> *mut Tracker {
    let Some(parent) = parent.filter(|_| !name.is_null()) else { return fail(libc::EINVAL) };
    // SAFETY: the header asks for a C string.
    let Ok(name) = unsafe { CStr::from_ptr(name) }.to_str() else { return fail(libc::EILSEQ) };
    match parent.child(name).build() {
        Ok(tracker) => handle(tracker),
        Err(Error::NameTooLong { .. }) => fail(libc::ENAMETOOLONG),
        Err(Error::TooDeep) => fail(libc::EMLINK),
        Err(_) => fail(libc::ENOMEM),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_release(tracker: *mut Tracker) {
    if !tracker.is_null() && !std::ptr::eq(tracker, heapledger_root()) {
        // SAFETY: the header asks for a live handle, and all but the root's came from `handle`.
        unsafe {
            tracker.drop_in_place();
            HEAP.free(tracker.cast());
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_enter(tracker: &Tracker, outer: &mut MaybeUninit<Outer>) {
    outer.write(Some(heapledger::ledger().swap_scope(tracker.clone().into())));
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_leave(outer: &mut Outer) {
    if let Some(outer) = outer.take() {
        drop(heapledger::ledger().swap_scope(outer));
    }
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_set_limit(tracker: &Tracker, bytes: usize) {
    tracker.set_limit(stated(bytes));
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_set_refuse_from(tracker: &Tracker, size: usize) {
    tracker.set_refuse_from(stated(size));
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_checkpoint() -> bool {
    heapledger::checkpoint().is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_cancel(tracker: &Tracker) {
    tracker.cancel();
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_used(tracker: &Tracker) -> usize {
    tracker.used()
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_used_exact(tracker: &Tracker) -> usize {
    tracker.used_exact()
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_peak(tracker: &Tracker) -> usize {
    tracker.peak()
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_limit(tracker: &Tracker) -> usize {
    tracker.limit().unwrap_or(NONE)
}

#[unsafe(no_mangle)]
extern "C" fn heapledger_refusals(tracker: &Tracker) -> usize {
    tracker.refusals()
}
