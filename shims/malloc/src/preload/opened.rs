//! An output while it is being written.

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

/// Other processes wait to write a regular file until this is dropped.
pub struct Opened {
    file: ManuallyDrop<File>,
    is_owned: bool,
    is_stream: bool,
}

impl Opened {
    pub fn owned(file: File, is_stream: bool) -> Self {
        let mut opened: Self = Self::lent(ManuallyDrop::new(file), is_stream);
        opened.is_owned = true;
        opened
    }

    /// A file that stays open afterwards.
    pub fn lent(file: ManuallyDrop<File>, is_stream: bool) -> Self {
        let opened = Self { file, is_owned: false, is_stream };
        opened.set_lock(libc::F_LOCK);
        opened
    }

    /// What the file has, which for a stream is nothing.
    ///
    /// # Errors
    /// If that is not empty, and `is_ours` rejects its start: the path now leads to another's data.
    pub fn read(&self, is_ours: impl FnOnce(&[u8]) -> bool) -> io::Result<Vec<u8>> {
        const MOST: u64 = 1 << 20;
        let length: u64 = if self.is_stream { 0 } else { self.file.metadata()?.len() };
        let mut present: Vec<u8> = vec![0; length.min(MOST) as usize];
        self.file.read_exact_at(&mut present, 0)?;
        if present.is_empty() || is_ours(&present) {
            return Ok(present);
        }
        Err(io::Error::other("something else has written to it"))
    }

    /// Adds to a stream, or replaces what a file has.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if self.is_stream {
            return (&*self.file).write_all(bytes);
        }
        // One write replaces all of the old text, so that a kill leaves the old text or the new.
        let mut padded: Vec<u8> = bytes.to_vec();
        padded.resize(bytes.len().max(self.file.metadata()?.len() as usize), b' ');
        self.file.write_all_at(&padded, 0)?;
        self.file.set_len(bytes.len() as u64)
    }

    /// It does nothing on a file system without locks. Unlike the lock of `flock`, this one does
    /// not pass to a child that another thread forks meanwhile.
    fn set_lock(&self, command: libc::c_int) {
        if !self.is_stream {
            // SAFETY: the descriptor is open.
            unsafe { libc::lockf(self.file.as_raw_fd(), command, 0) };
        }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        self.set_lock(libc::F_ULOCK);
        if self.is_owned {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}
