//! Giving small threads the stack that the heap needs.
//!
//! glibc cuts our thread-locals out of each thread's stack, and jemalloc and the profile's unwinder
//! go deeper than glibc's `malloc`. A program that sized its stacks for glibc has no room for that.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::OnceLock;

use heapledger::KIB;
use libc::{pthread_attr_t, pthread_t};

/// A stack under this size gets [`EXTRA`] more.
const SMALL: usize = 128 * KIB;
const EXTRA: usize = 32 * KIB;

type Create =
    unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, *mut c_void, *mut c_void) -> c_int;

/// The function that ours stands in front of. The first call takes the loader's lock.
pub fn next_create() -> Option<Create> {
    static NEXT: OnceLock<Option<Create>> = OnceLock::new();
    // SAFETY: the name is that of a function with this signature.
    *NEXT.get_or_init(|| unsafe {
        let next: *mut c_void = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        transmute::<*mut c_void, Option<Create>>(next)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: *mut c_void,
    argument: *mut c_void,
) -> c_int {
    let Some(create) = next_create() else { return libc::EAGAIN };
    // SAFETY: the contracts are the same, so the attributes are null or initialised.
    unsafe {
        let larger: Option<pthread_attr_t> = attributes.as_ref().and_then(|it| enlarged(it));
        create(thread, larger.as_ref().map_or(attributes, ptr::from_ref), start, argument)
    }
}

/// A copy that asks for more stack, unless the stack is large enough or is the program's own memory.
///
/// # Safety
/// The attributes are initialised. The copy borrows what they point to, and is never destroyed.
unsafe fn enlarged(attributes: &pthread_attr_t) -> Option<pthread_attr_t> {
    let (mut copy, mut lowest, mut size) = (*attributes, ptr::null_mut(), 0);
    // SAFETY: the calls write only to these variables.
    unsafe {
        libc::pthread_attr_getstack(&copy, &mut lowest, &mut size);
        // glibc keeps the stack's top, which is null unless the program has given one.
        let is_given: bool = !lowest.is_null() && lowest.addr().wrapping_add(size) != 0;
        let is_small: bool = !is_given && (1..SMALL).contains(&size);
        (is_small && libc::pthread_attr_setstacksize(&mut copy, size + EXTRA) == 0).then_some(copy)
    }
}
