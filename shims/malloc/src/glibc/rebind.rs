//! Two bindings that interposing a symbol does not get right.

use std::ffi::{c_int, c_void};

use super::library::Library;
use crate::heap::{self, Heap};

unsafe extern "C" {
    fn _Unwind_Backtrace(step: *const c_void, argument: *mut c_void) -> c_int;
}

/// Keeps libgcc's own blocks from the ledger. It allocates under the lock of the frames that a JIT
/// has registered, where a sample would unwind and take that lock again. Nor can it take a refusal.
pub fn rebind_unwinder() {
    extern "C" fn uncounted(size: usize) -> *mut c_void {
        heap::allocate_uncounted(size, Heap::ALIGN, false)
    }
    // A plug-in that links this crate has a heap of its own, which the host's `free` does not know.
    if !crate::malloc::is_in_use() {
        return;
    }
    // SAFETY: this code depends on the unwinder, and stays loaded. `free` takes uncounted blocks.
    unsafe {
        if let Some(unwinder) =
            Library::containing(_Unwind_Backtrace as _).filter(Library::is_shared)
        {
            unwinder.set_import(c"malloc", uncounted as _);
        }
    }
}

/// Makes glibc's own symbols name our functions.
///
/// A plug-in that is opened with `RTLD_DEEPBIND` looks in glibc first, and so does Python's
/// `ctypes.CDLL("libc.so.6")`. They would take blocks past the limit, and give ours to glibc's `free`.
#[cfg(preload)]
pub fn rebind_libc() {
    // SAFETY: glibc is never unloaded. Each of ours keeps the contract of the function of its name.
    unsafe {
        let glibc = Library::containing(libc::gnu_get_libc_version as _);
        let Some(glibc) = glibc.filter(Library::is_shared) else { return };
        glibc.set_export(c"popen", super::fork::popen as _);
        for &(function, name) in crate::malloc::ALL {
            glibc.set_export(crate::new::c_name(name), function);
        }
    }
}
