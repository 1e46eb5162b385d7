//! Ages `malloc`'s heap before a C program's `main`, when this library is preloaded.

use std::ffi::{CStr, c_char, c_void};
use std::{env, mem};

use crate::{CENSUS, OWNERS, age_if_asked};

// These follow `heapledger.h`.
type Tracker = *mut c_void;
type Scope = [u64; 8];
type Root = unsafe extern "C" fn() -> Tracker;
type Child = unsafe extern "C" fn(Tracker, *const c_char) -> Tracker;
type Enter = unsafe extern "C" fn(Tracker, *mut Scope);
type Leave = unsafe extern "C" fn(*mut Scope);

/// # Safety
/// `F` is the type of a pointer to the function of that name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string, and `Option<F>` is a pointer that may be null.
    unsafe { mem::transmute_copy(&libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}

/// The loader calls this. See `build.rs`.
#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_age_malloc() {
    // SAFETY: the types and the calls are as in the header. Before `main`, no other thread reads the
    // environment.
    unsafe {
        match function::<Root>(c"heapledger_root") {
            None => age_if_asked(&|_, work| work()),
            Some(root) => {
                let child: Child = function(c"heapledger_child").unwrap();
                let enter: Enter = function(c"heapledger_enter").unwrap();
                let leave: Leave = function(c"heapledger_leave").unwrap();
                let owners: [Tracker; OWNERS] =
                    [(); OWNERS].map(|()| child(root(), c"owner".as_ptr()));
                age_if_asked(&|owner, work| {
                    let mut scope: Scope = Scope::default();
                    enter(owners[owner], &mut scope);
                    work();
                    leave(&mut scope);
                });
            }
        }
        // The census is not that of the programs which this one starts.
        env::remove_var(CENSUS);
    }
}
