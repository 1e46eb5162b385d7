//! Shows the meter what the zstd of DataFusion 55 takes from `malloc`: one context of a fixed size
//! for each column that is being read. `cluster/build.rs` has the linker send these calls here.

use std::ffi::c_void;

use heapledger_malloc as _;

use crate::meter;

unsafe extern "C" {
    safe fn __real_ZSTD_createDCtx() -> *mut c_void;
    fn __real_ZSTD_freeDCtx(context: *mut c_void) -> usize;
    fn ZSTD_sizeof_DCtx(context: *const c_void) -> usize;
}

#[unsafe(no_mangle)]
extern "C" fn __wrap_ZSTD_createDCtx() -> *mut c_void {
    let context = __real_ZSTD_createDCtx();
    // SAFETY: the context is live or null, and zstd takes either.
    meter::add(unsafe { ZSTD_sizeof_DCtx(context) });
    context
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_ZSTD_freeDCtx(context: *mut c_void) -> usize {
    // SAFETY: the caller keeps the contract of `ZSTD_freeDCtx`.
    unsafe {
        meter::remove(ZSTD_sizeof_DCtx(context));
        __real_ZSTD_freeDCtx(context)
    }
}
