//! Other systems have no overflow file.

use std::io;
use std::path::Path;

use heapledger_core::OverflowHeap;

pub fn enable(_folder: &Path, _quota: usize) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "overflow needs Linux"))
}

pub fn heap() -> Option<&'static dyn OverflowHeap> {
    None
}

pub fn file_size() -> usize {
    0
}
