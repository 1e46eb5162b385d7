//! Keeping a shared library from being unloaded.

use core::ffi::c_void;
use core::mem::MaybeUninit;

use libc::{AT_PHDR, Dl_info, RTLD_LAZY, RTLD_NODELETE, RTLD_NOLOAD};

/// Makes `dlclose` leave the shared library that contains this code loaded. In a program it does
/// nothing. It takes the loader's lock, and may allocate.
pub fn stay_loaded() {
    if cfg!(target_feature = "crt-static") {
        return;
    }
    // SAFETY: the call has no preconditions.
    let in_program = unsafe { libc::getauxval(AT_PHDR) } as *const c_void;
    if let (Some(ours), Some(program)) = (object_at(stay_loaded as _), object_at(in_program))
        && ours.dli_fbase != program.dli_fbase
    {
        // SAFETY: the name is the loader's own, and with `RTLD_NOLOAD` no code runs.
        unsafe { libc::dlopen(ours.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) };
    }
}

/// The program or library that is mapped at `address`.
fn object_at(address: *const c_void) -> Option<Dl_info> {
    let mut object = MaybeUninit::uninit();
    // SAFETY: the call only compares the address, and fills the struct unless it returns 0.
    unsafe { (libc::dladdr(address, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
}
