//! Reaching the program's C++ runtime without linking one, which a C program would then load.

use std::arch::global_asm;
use std::ffi::{CStr, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::stderr::complain;

pub type NewHandler = unsafe extern "C-unwind" fn();
type GetNewHandler = extern "C" fn() -> Option<NewHandler>;
type Throw = extern "C-unwind" fn() -> !;

/// What the linker found of a runtime that the program started with. Only this can reach one that
/// is linked statically.
#[repr(C)]
struct Linked {
    get_new_handler: Option<GetNewHandler>,
    throw_bad_alloc: Option<Throw>,
}

// Stable Rust has no weak references.
global_asm!(
    ".weak _ZSt15get_new_handlerv",
    ".weak _ZSt17__throw_bad_allocv",
    ".pushsection .data.rel.ro.heapledger_cpp_runtime, \"aw\"",
    ".globl heapledger_cpp_runtime",
    ".hidden heapledger_cpp_runtime",
    ".balign 8",
    "heapledger_cpp_runtime: .quad _ZSt15get_new_handlerv, _ZSt17__throw_bad_allocv",
    ".popsection",
);

unsafe extern "C" {
    #[link_name = "heapledger_cpp_runtime"]
    safe static LINKED: Linked;
}

/// `std::get_new_handler()`.
pub fn new_handler() -> Option<NewHandler> {
    static LOADED: Symbol = Symbol::new(c"_ZSt15get_new_handlerv");
    // SAFETY: the name is that of a function with this signature.
    let loaded = || unsafe { transmute::<*mut c_void, Option<GetNewHandler>>(LOADED.address()) };
    LINKED.get_new_handler.or_else(loaded)?()
}

/// `throw std::bad_alloc()`.
pub fn throw_bad_alloc() -> ! {
    static LOADED: Symbol = Symbol::new(c"_ZSt17__throw_bad_allocv");
    // SAFETY: the name is that of a function with this signature.
    let loaded = || unsafe { transmute::<*mut c_void, Option<Throw>>(LOADED.address()) };
    // Throwing allocates. That is not counted: it must not take the tracker past its limit, and
    // the loader ends the program if the runtime's thread-locals are refused.
    heapledger::as_backend(|| {
        if let Some(throw) = LINKED.throw_bad_alloc.or_else(loaded) {
            throw()
        }
        complain(format_args!("operator new failed, and no C++ runtime was found to throw with"));
    });
    std::process::abort()
}

/// A function in a shared C++ runtime, which a plug-in may have loaded out of the program's sight.
pub struct Symbol {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    const NOT_LOOKED_UP: *mut c_void = ptr::dangling_mut();

    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(Self::NOT_LOOKED_UP) }
    }

    /// Null if no shared runtime was loaded when this was first asked.
    #[inline]
    pub fn address(&self) -> *mut c_void {
        // Acquire: partner of the Release in `look_up`, after which the runtime is relocated.
        match self.address.load(Acquire) {
            Self::NOT_LOOKED_UP => self.look_up(),
            address => address,
        }
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        // SAFETY: the names are C strings. The handle is never closed, so the address stays valid.
        let in_runtime = |runtime: &CStr| unsafe {
            let handle = libc::dlopen(runtime.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let address = (!handle.is_null()).then(|| libc::dlsym(handle, self.name.as_ptr()));
            libc::dlerror(); // The program must not read our failure as its own.
            address.filter(|address| !address.is_null())
        };
        // What the loader allocates for this belongs to no tracker.
        let runtimes = [c"libstdc++.so.6", c"libc++.so.1"];
        let found = heapledger::as_backend(|| runtimes.into_iter().find_map(in_runtime));
        let address = found.unwrap_or(ptr::null_mut());
        // Release: partner of the Acquire in `address`.
        self.address.store(address, Release);
        address
    }
}
