//! Keeping `fork` from hanging. `start.rs` says why the heap must start before these calls.

use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use libc::pthread_key_t;

use crate::start;

type Handler = Option<unsafe extern "C" fn()>;
type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

unsafe extern "C" {
    /// glibc's other name for `pthread_key_create`.
    fn __pthread_key_create(key: *mut pthread_key_t, destructor: Destructor) -> c_int;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_key_create(key: *mut pthread_key_t, destructor: Destructor) -> c_int {
    start::ensure();
    // SAFETY: the contracts are the same.
    unsafe { __pthread_key_create(key, destructor) }
}

/// Each library has its own copy of `pthread_atfork`, which calls this.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    prepare: Handler,
    parent: Handler,
    child: Handler,
    library: *mut c_void,
) -> c_int {
    type Register = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;
    // Relaxed: jemalloc's own call sets it, while there is one thread.
    static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    start::ensure();
    // SAFETY: the name is that of a function with this signature, whose contract is the same.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(libc::dlsym(libc::RTLD_NEXT, c"__register_atfork".as_ptr()), Relaxed);
        }
        let next = transmute::<*mut c_void, Option<Register>>(NEXT.load(Relaxed));
        next.map_or(libc::ENOMEM, |register| register(prepare, parent, child, library))
    }
}

/// Has `fork` lock the list of streams before the heap, as it does for glibc's own heap. Its
/// handlers run before it locks that list, which would close this circle:
///
/// | Thread in | Holds | Waits for |
/// |---|---|---|
/// | `getline` | A stream | The heap |
/// | `fflush(NULL)` | The list | That stream |
/// | `fork` | The heap | The list |
pub fn lock_streams_at_fork() {
    // SAFETY: the lock is recursive, and a child has only the thread that took it.
    unsafe {
        libc::pthread_atfork(Some(_IO_list_lock), Some(_IO_list_unlock), Some(_IO_list_resetlock))
    };
}
