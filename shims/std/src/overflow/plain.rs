//! Other systems have no overflow file.

use std::io;
use std::path::Path;

pub fn enable(_folder: &Path, _quota: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "overflow needs Linux"))
}

pub fn is_enabled() -> bool {
    false
}

pub fn file_size() -> usize {
    0
}
