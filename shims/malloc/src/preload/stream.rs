//! An output that names one of the process's descriptors, such as `/dev/stderr`.
//!
//! Such a path follows the descriptor to whatever file the program puts there, so it is never
//! opened. The name means the file that the descriptor had at the start.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::descriptor::Descriptor;

pub struct Stream {
    number: RawFd,
    original: Option<Descriptor>,
    /// Many programs close their standard streams as they exit.
    copy: Option<Descriptor>,
    /// Relaxed: it is cleared only in a new child, which has one thread.
    has_copy: AtomicBool,
}

impl Stream {
    /// `None` unless the path names a descriptor. It may end in a [`suffix`](Self::suffix).
    pub fn named(path: &[u8]) -> Option<Self> {
        let path: &str = str::from_utf8(path).ok()?;
        let (name, wanted): (&str, &str) = path.split_at(path.find('@').unwrap_or(path.len()));
        let number: RawFd = match name {
            "/dev/stdout" => libc::STDOUT_FILENO,
            "/dev/stderr" => libc::STDERR_FILENO,
            _ => {
                let folders: [&str; 3] = ["/dev/fd/", "/proc/self/fd/", "/proc/%p/fd/"];
                let number: &str = folders.iter().find_map(|folder| name.strip_prefix(folder))?;
                number.parse().ok().filter(|number| *number >= 0)?
            }
        };
        let original =
            Descriptor::new(number).filter(|it| wanted.is_empty() || wanted == spell(it));
        let copy: Option<Descriptor> = original.and_then(Descriptor::duplicate);
        Some(Self { number, original, copy, has_copy: AtomicBool::new(true) })
    }

    /// What to add to the name for descendants, so that one whose output has been redirected does
    /// not write a report into its data. Any process's standard error is meant for such text.
    pub fn suffix(&self) -> io::Result<String> {
        // SAFETY: the call touches no memory.
        let access = unsafe { libc::fcntl(self.number, libc::F_GETFL) } & libc::O_ACCMODE;
        match self.original.filter(|_| access != libc::O_RDONLY) {
            None => Err(io::Error::from_raw_os_error(libc::EBADF)),
            Some(_) if self.number == libc::STDERR_FILENO => Ok(String::new()),
            Some(original) => Ok(spell(&original)),
        }
    }

    /// The file, if a descriptor still has it.
    pub fn file(&self) -> Option<ManuallyDrop<File>> {
        let copy: Option<Descriptor> = self.copy.filter(|_| self.has_copy.load(Relaxed));
        self.original.into_iter().chain(copy).find_map(Descriptor::file)
    }

    /// Closes the copy. In a daemon it would keep the reader of a pipe waiting for ever.
    pub fn let_go(&self) {
        let copy: Option<Descriptor> = self.copy.filter(|_| self.has_copy.swap(false, Relaxed));
        drop(copy.and_then(Descriptor::file).map(ManuallyDrop::into_inner));
    }
}

fn spell(descriptor: &Descriptor) -> String {
    let [device, inode, made] = descriptor.identity;
    format!("@{device}.{inode}.{made}")
}
