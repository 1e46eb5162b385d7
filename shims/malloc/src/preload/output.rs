//! A file that is named at the start, and that any process of the run may write.
//!
//! A run is the process that first reads the name, and its descendants. That process empties the
//! file of an earlier run, and passes the name on with [`BEGUN`] in front.

use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, io, process};

use super::environment::Variable;
use super::opened::Opened;
use super::stream::Stream;
use crate::descriptor::{Descriptor, Identity, identity};

/// In front of an absolute path, it changes nothing of its meaning.
const BEGUN: &[u8] = b"/./";

pub struct Output {
    pub variable: &'static str,
    /// An absolute path, in which `%p` stands for the process id and `%%` for `%`.
    pattern: Vec<u8>,
    is_first: bool,
    /// The descriptor that the path names, if it names one.
    stream: Option<Stream>,
    /// The root folder at the start. After `chroot`, the path leads somewhere else.
    root: Option<Identity>,
    /// A shared file, opened at the start, for when the path no longer serves. The program may
    /// become another user, move the folder or use up its descriptors.
    spare: Option<Descriptor>,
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
        let (stream, root) = (Stream::named(&pattern), root());
        let output = Self { variable: variable.name, pattern, is_first, stream, root, spare: None };
        // A descendant may have become another user, and must still run.
        if is_first {
            let suffix: io::Result<String> = match &output.stream {
                Some(stream) => stream.suffix(),
                None => check_writable(&output.path()).map(|()| String::new()),
            };
            let suffix: String = suffix.map_err(|error| format!("cannot write it: {error}"))?;
            let value: Vec<u8> = [BEGUN, &output.pattern[1..], suffix.as_bytes()].concat();
            variable.set(OsStr::from_bytes(&value));
        }
        Ok(output)
    }

    /// The file whose name is this one's and then `ending`.
    pub fn beside(&self, ending: &str) -> Self {
        let pattern: Vec<u8> = [&self.pattern, ending.as_bytes()].concat();
        Self { pattern, stream: None, spare: None, ..*self }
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

    /// Whether a report is to be written here as the page, and not as JSON.
    pub fn is_page(&self) -> bool {
        self.pattern.ends_with(b".html")
    }

    /// Whether all of the run's processes compete for one file.
    pub fn is_shared(&self) -> bool {
        self.path_for(0) == self.path_for(1) && !self.is_stream()
    }

    /// Whether it is a pipe, a device or one of the process's descriptors, which can only be added to.
    pub fn is_stream(&self) -> bool {
        let path: PathBuf = self.path();
        self.stream.is_some()
            || path.starts_with("/proc")
            || path.metadata().is_ok_and(|file| !file.is_file())
    }

    /// Empties what an earlier run left, since this one may be killed before it writes. Opens the
    /// spare. Descendants have none, since their parents may check which descriptors they hold.
    pub fn prepared(self) -> Self {
        if !self.is_first || self.is_stream() {
            return self;
        }
        let is_shared: bool = self.is_shared();
        let mut options = File::options();
        options.read(true).write(true).create(is_shared).truncate(true);
        let file: Option<File> = options.open(self.path()).ok().filter(|_| is_shared);
        let spare = file.and_then(|file| Descriptor::new(file.as_raw_fd())?.duplicate());
        Self { spare, ..self }
    }

    /// Call it in a child of `fork`.
    pub fn note_fork(&self) {
        self.stream.iter().for_each(Stream::let_go);
    }

    /// `None` if the file is a descriptor that the program has closed or put to another use.
    pub fn open(&self) -> io::Result<Option<Opened>> {
        if let Some(stream) = &self.stream {
            return Ok(stream.file().map(|file| Opened::lent(file, true)));
        }
        let is_stream: bool = self.is_stream();
        let mut options = File::options();
        options.write(true).append(is_stream).read(!is_stream).create(!is_stream);
        let by_path: io::Result<File> = if root() == self.root {
            options.custom_flags(libc::O_NOCTTY).open(self.path())
        } else {
            Err(io::Error::other("the program has changed its root folder"))
        };
        let spare = || self.spare?.file().map(|file| Opened::lent(file, false));
        let by_path: io::Result<Opened> = by_path.map(|file| Opened::owned(file, is_stream));
        by_path.or_else(|error| spare().ok_or(error)).map(Some)
    }
}

fn root() -> Option<Identity> {
    Path::new("/").metadata().ok().as_ref().map(identity)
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
