//! Descriptors that the program may close, and then reuse for files of its own.

use std::fs::{File, Metadata};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

/// Which file it is: the device, the inode and, since inodes are reused, when it was made.
pub type Identity = [u64; 3];

pub fn identity(file: &Metadata) -> Identity {
    let made = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    [file.dev(), file.ino(), made.map_or(0, |time| time.as_nanos() as u64)]
}

/// A descriptor's number, and the file that it had at first.
#[derive(Clone, Copy)]
pub struct Descriptor {
    number: RawFd,
    pub identity: Identity,
}

impl Descriptor {
    /// `None` if it is closed. `number` is not negative.
    pub fn new(number: RawFd) -> Option<Self> {
        Some(Self { number, identity: identity(&borrow(number).metadata().ok()?) })
    }

    /// The file, if the descriptor still has it.
    pub fn file(self) -> Option<ManuallyDrop<File>> {
        (Self::new(self.number)?.identity == self.identity).then(|| borrow(self.number))
    }

    /// A copy that is closed by `exec`. Its number is high, since programs count on the low ones,
    /// but under 1,024, since the kernel's table grows to the highest.
    #[cfg(preload)]
    pub fn duplicate(self) -> Option<Self> {
        // SAFETY: neither call touches memory.
        let number: RawFd = unsafe {
            let least: RawFd = (libc::sysconf(libc::_SC_OPEN_MAX).min(1024) - 8).max(3) as RawFd;
            libc::fcntl(self.number, libc::F_DUPFD_CLOEXEC, least)
        };
        (number >= 0).then_some(Self { number, ..self })
    }
}

fn borrow(number: RawFd) -> ManuallyDrop<File> {
    // SAFETY: the file is not dropped, and a call on a closed descriptor only fails.
    ManuallyDrop::new(unsafe { File::from_raw_fd(number) })
}
