//! The environment, reached without `getenv` and `setenv`.
//!
//! A shell such as bash defines those itself, and its versions do not work before its `main`.

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// One variable's entry in the environment.
pub struct Variable {
    pub name: &'static str,
    pub value: &'static OsStr,
    entry: *mut *mut c_char,
}

impl Variable {
    /// `None` if it is unset or empty.
    ///
    /// # Safety
    /// Nothing else changes the environment while the result is in use.
    pub unsafe fn get(name: &'static str) -> Option<Self> {
        // A set-user-ID program must not write files for whoever starts it.
        // SAFETY: the environment is null, or an array of C strings that ends with null.
        unsafe {
            if environ.is_null() || libc::getauxval(libc::AT_SECURE) != 0 {
                return None;
            }
            let entries = (0..).map(|index| environ.add(index));
            let found = entries.take_while(|entry| !entry.read().is_null()).find_map(|entry| {
                let rest = CStr::from_ptr(*entry).to_bytes().strip_prefix(name.as_bytes())?;
                Some(Self { name, value: OsStr::from_bytes(rest.strip_prefix(b"=")?), entry })
            });
            found.filter(|variable| !variable.value.is_empty())
        }
    }

    /// Changes it in place, so that a program which reads the array from `main` sees it too.
    pub fn set(&self, value: &OsStr) {
        if let Ok(text) = CString::new([self.name.as_bytes(), b"=", value.as_bytes()].concat()) {
            // SAFETY: the entry is still in the array (`get`), and the text is never freed.
            unsafe { self.entry.write(text.into_raw()) };
        }
    }
}
