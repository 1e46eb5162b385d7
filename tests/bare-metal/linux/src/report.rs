//! What the checks read and run.

use core::ffi::c_void;
use core::fmt::{self, Write};

use crate::port::LEDGER;
use crate::processes::group;

unsafe extern "C" {
    fn seq_write(file: *mut c_void, bytes: *const u8, len: usize) -> i32;
}

/// A `seq_file` that is being shown.
struct File(*mut c_void);

impl Write for File {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the file is open, and the bytes are the string's. It retries if they do not fit.
        unsafe { seq_write(self.0, text.as_ptr(), text.len()) };
        Ok(())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_show(file: *mut c_void) {
    let mut file: File = File(file);
    for row in LEDGER.root().rows().filter(|row| row.depth < 2) {
        let _ = writeln!(file, "{row:?}");
    }
    if let Err(error) = LEDGER.checkpoint() {
        let _ = writeln!(file, "{error}");
    }
    let _ = writeln!(file, "dropped {}", LEDGER.root().rows().filter(|row| row.dropped).count());
    let _ = writeln!(file, "impossible {}", LEDGER.impossible_credits());
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_used(id: u32) -> usize {
    // SAFETY: the caller names a group.
    unsafe { group(id) }.used_exact()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_peak(id: u32) -> usize {
    // SAFETY: the caller names a group.
    unsafe { group(id) }.peak()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_refuse_all(id: u32) {
    // SAFETY: the caller names a group.
    unsafe { group(id) }.set_refuse_from(Some(0));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hl_call(id: u32, work: extern "C" fn(*mut c_void), argument: *mut c_void) {
    // SAFETY: the caller names a group.
    unsafe { group(id) }.scope(|| work(argument));
}

#[cfg(feature = "conformance")]
mod conformance {
    use heapledger_core::conformance::{check_handler, check_task};

    use crate::port::LEDGER;

    #[unsafe(no_mangle)]
    extern "C" fn hl_task_conforms(rounds: u32) -> bool {
        let tracker = LEDGER.root().child("conformance").build();
        tracker.is_ok_and(|tracker| check_task(&tracker, rounds).is_ok())
            && crate::kmalloc::check_backend().is_ok()
    }

    #[unsafe(no_mangle)]
    extern "C" fn hl_handler_conforms() -> bool {
        check_handler(&LEDGER).is_ok()
    }
}
