//! A file that is named at the start, and written at exit.

use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, io, process};

use super::complain;

pub struct Output {
    variable: &'static str,
    /// An absolute path, in which `%p` stands for the process id and `%%` for `%`.
    pattern: PathBuf,
}

impl Output {
    /// Checks now that the file can be written, so that a long run does not end with nothing.
    ///
    /// A relative name is made absolute, in the variable too: the program may change its
    /// directory, and then start others.
    ///
    /// # Safety
    /// No other thread is using the environment.
    pub unsafe fn new(variable: &'static str, name: &OsStr) -> Result<Self, String> {
        let mut pattern = PathBuf::from(name);
        if pattern.is_relative() {
            let directory = env::current_dir().map_err(|error| error.to_string())?;
            let parts: Vec<&[u8]> =
                directory.as_os_str().as_bytes().split(|&b| b == b'%').collect();
            pattern = Path::new(OsStr::from_bytes(&parts.join(&b"%%"[..]))).join(name);
            // SAFETY: the contracts are the same.
            unsafe { env::set_var(variable, &pattern) };
        }
        let output = Self { variable, pattern };
        check_writable(&output.path()).map_err(|error| format!("cannot write it: {error}"))?;
        Ok(output)
    }

    /// The path for this process, which may be a child of the one that read the variable.
    fn path(&self) -> PathBuf {
        let mut path: Vec<u8> = Vec::new();
        let mut rest = self.pattern.as_os_str().as_bytes();
        loop {
            rest = match rest {
                [] => return OsString::from_vec(path).into(),
                [b'%', b'p', rest @ ..] => {
                    path.extend(process::id().to_string().bytes());
                    rest
                }
                [byte @ b'%', b'%', rest @ ..] | [byte, rest @ ..] => {
                    path.push(*byte);
                    rest
                }
            };
        }
    }

    /// A failure is reported, and leaves the program's exit status alone.
    pub fn write(&self, save: impl FnOnce(&Path) -> io::Result<()>) {
        if let Err(error) = save(&self.path()) {
            complain(format_args!("{}: {error}", self.variable));
        }
    }
}

/// It creates nothing, since a process that is killed, or calls `exec`, would leave an empty file.
fn check_writable(path: &Path) -> io::Result<()> {
    if path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let existing = if path.try_exists()? { path } else { path.parent().unwrap_or(path) };
    let existing = CString::new(existing.as_os_str().as_bytes())?;
    // SAFETY: the path is a C string.
    match unsafe { libc::access(existing.as_ptr(), libc::W_OK) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
