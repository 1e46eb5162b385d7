//! Counting CPython's objects.
//!
//! CPython keeps objects of up to 512 bytes in arenas, which it maps itself unless it is given an
//! allocator for them. This keeps its speed, and unlike `PYTHONMALLOC`, holds under `python -I`.

use std::ffi::{CStr, c_ulong, c_void};
use std::mem::transmute;
use std::ptr;

use crate::glibc::Library;
use crate::heap::{self, Heap};

/// `PyObjectArenaAllocator`: a context, and the addresses of the functions that allocate and free.
type ArenaAllocator = [usize; 3];

extern "C" fn allocate(_context: *mut c_void, size: usize) -> *mut c_void {
    heap::allocate(size, Heap::ALIGN, false)
}

unsafe extern "C" fn free(_context: *mut c_void, arena: *mut c_void, _size: usize) {
    // SAFETY: CPython frees each arena once.
    unsafe { heap::release(arena) }
}

/// If the program has CPython in it, gives that its arenas from the heap.
pub fn serve_arenas() {
    type Access = unsafe extern "C" fn(*mut ArenaAllocator);
    type IsInitialized = unsafe extern "C" fn() -> i32;
    /// The value of `Py_Version` from which a second start resets the allocator.
    const VERSION_3_12: c_ulong = 0x030c_0000;
    let ours: ArenaAllocator = [0, allocate as *const () as usize, free as *const () as usize];
    // SAFETY: the names are those of functions with these signatures, which may be called before
    // the interpreter starts. Until then it has no arenas. Only an allocator holds those three words.
    unsafe {
        let find = |name: &CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        let access = |name: &CStr| transmute::<*mut c_void, Option<Access>>(find(name));
        if let Some(get) = access(c"PyObject_GetArenaAllocator")
            && let Some(set) = access(c"PyObject_SetArenaAllocator")
            && transmute::<*mut c_void, Option<IsInitialized>>(find(c"Py_IsInitialized"))
                .is_some_and(|is_initialized| is_initialized() == 0)
        {
            let mut default: ArenaAllocator = [0; 3];
            get(&mut default);
            set(&mut { ours });
            // A second `Py_Initialize` copies a constant over the runtime's state, and no hook runs
            // between that and the first arena. So the constant's allocator is replaced too.
            if find(c"Py_Version").cast::<c_ulong>().as_ref().is_some_and(|it| *it >= VERSION_3_12)
                && let Some(python) = Library::containing(ptr::with_exposed_provenance(default[1]))
            {
                python.replace_words(default, ours);
            }
        }
        // The program must not read our failure as its own. The second call frees the message.
        libc::dlerror();
        libc::dlerror();
    }
}
