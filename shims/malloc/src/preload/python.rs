//! Counting CPython's objects.
//!
//! CPython keeps objects of up to 512 bytes in arenas, which it maps itself unless it is given an
//! allocator for them. This keeps its speed, and unlike `PYTHONMALLOC`, holds under `python -I`.

use std::ffi::c_void;
use std::mem::transmute;

use crate::heap::{self, Heap};

/// `PyObjectArenaAllocator`.
#[repr(C)]
struct ArenaAllocator {
    context: *mut c_void,
    allocate: extern "C" fn(*mut c_void, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, *mut c_void, usize),
}

extern "C" fn allocate(_context: *mut c_void, size: usize) -> *mut c_void {
    heap::allocate(size, Heap::ALIGN, false)
}

unsafe extern "C" fn free(_context: *mut c_void, arena: *mut c_void, _size: usize) {
    // SAFETY: CPython frees each arena once.
    unsafe { heap::release(arena) }
}

/// If the program has CPython in it, gives that its arenas from the heap.
pub fn serve_arenas() {
    type SetAllocator = unsafe extern "C" fn(*const ArenaAllocator);
    type IsInitialized = unsafe extern "C" fn() -> i32;
    // SAFETY: the names are those of functions with these signatures, which may be called before
    // the interpreter starts. Until then it has no arenas. It copies the allocator.
    unsafe {
        let find = |name: &std::ffi::CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let set =
            transmute::<*mut c_void, Option<SetAllocator>>(find(c"PyObject_SetArenaAllocator"));
        if let Some(set) = set
            && transmute::<*mut c_void, Option<IsInitialized>>(find(c"Py_IsInitialized"))
                .is_some_and(|is_initialized| is_initialized() == 0)
        {
            set(&ArenaAllocator { context: std::ptr::null_mut(), allocate, free });
        }
        // The program must not read our failure as its own. The second call frees the message.
        libc::dlerror();
        libc::dlerror();
    }
}
