//! A file that is named at the start, and that any process of the run may write.
//!
//! A run is the process that first reads the name, and its descendants. That process empties the
//! file of an earlier run, and passes the name on with [`BEGUN`] in front.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, io, process};

use super::environment::Variable;

/// In front of an absolute path, it changes nothing of its meaning.
const BEGUN: &[u8] = b"/./";

pub struct Output {
    pub variable: &'static str,
    /// An absolute path, in which `%p` stands for the process id and `%%` for `%`.
    pattern: Vec<u8>,
    is_first: bool,
}

impl Output {
    /// Checks now that the file can be written, so that a long run does not end with nothing.
    ///
    /// A relative name is made absolute, in the variable too: the program may change its
    /// directory, and then start others.
    pub fn new(variable: &Variable) -> Result<Self, String> {
        let name = variable.value.as_bytes();
        let is_first = !name.starts_with(BEGUN);
        let pattern = if !is_first {
            name[BEGUN.len() - 1..].to_vec()
        } else if name.starts_with(b"/") {
            name.to_vec()
        } else {
            let directory = env::current_dir().map_err(|error| error.to_string())?;
            let parts: Vec<&[u8]> =
                directory.as_os_str().as_bytes().split(|&b| b == b'%').collect();
            [&parts.join(&b"%%"[..]), &b"/"[..], name].concat()
        };
        let output = Self { variable: variable.name, pattern, is_first };
        // A descendant may have become another user, and must still run.
        if is_first {
            check_writable(&output.path()).map_err(|error| format!("cannot write it: {error}"))?;
            variable.set(OsStr::from_bytes(&[BEGUN, &output.pattern[1..]].concat()));
        }
        Ok(output)
    }

    /// The path for this process, which may be a child of the one that read the variable.
    pub fn path(&self) -> PathBuf {
        self.path_for(process::id())
    }

    fn path_for(&self, process: u32) -> PathBuf {
        let mut path: Vec<u8> = Vec::new();
        let mut rest: &[u8] = &self.pattern;
        loop {
            rest = match rest {
                [] => return OsString::from_vec(path).into(),
                [b'%', b'p', rest @ ..] => {
                    path.extend(process.to_string().bytes());
                    rest
                }
                [byte @ b'%', b'%', rest @ ..] | [byte, rest @ ..] => {
                    path.push(*byte);
                    rest
                }
            };
        }
    }

    /// Whether all of the run's processes compete for one file.
    pub fn is_shared(&self) -> bool {
        self.path_for(0) == self.path_for(1) && !is_stream(&self.path())
    }

    /// Empties what an earlier run left at `path`, since this one may be killed before it writes.
    pub fn clear(&self, path: &Path) {
        if self.is_first && !is_stream(path) {
            _ = File::options().write(true).truncate(true).open(path);
        }
    }
}

/// Whether it is a pipe, a device or one of the process's descriptors, which can only be added to.
pub fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start))
        || path.metadata().is_ok_and(|file| !file.is_file())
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
