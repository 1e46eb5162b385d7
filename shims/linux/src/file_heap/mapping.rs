//! The addresses at which a heap's blocks lie.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::{self, NonNull};

use heapledger_core::Bytes;
use libc::{c_int, c_void};

use super::file::SparseFile;

pub struct Mapping {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping is no thread's own.
unsafe impl Send for Mapping {}
// SAFETY: it hands out only raw pointers.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// A shared mapping of `file`, or with no file, of private memory.
    pub fn new(file: Option<&SparseFile>, len: usize) -> io::Result<Self> {
        let (kind, file): (c_int, c_int) = match file {
            Some(file) => (libc::MAP_SHARED, file.descriptor()?),
            None => (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1),
        };
        let access: c_int = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks an unused address.
        let base: *mut c_void = unsafe { libc::mmap(ptr::null_mut(), len, access, kind, file, 0) };
        let Some(base) = NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED) else {
            let error: io::Error = io::Error::last_os_error();
            let why: String = format!("{} cannot be mapped: {error}", Bytes(len));
            return Err(io::Error::new(error.kind(), why));
        };
        Ok(Self { base, len })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.base.addr().get()..self.base.addr().get() + self.len
    }

    pub fn at(&self, offset: usize) -> NonNull<u8> {
        assert!(offset < self.len);
        // SAFETY: the offset is in the mapping.
        unsafe { self.base.add(offset) }
    }

    /// A child would share the parent's blocks, and a core dump would hold the whole mapping.
    pub fn keep_to_this_process(&self) -> io::Result<()> {
        self.advise(libc::MADV_DONTFORK)?;
        self.advise(libc::MADV_DONTDUMP)?;
        // SAFETY: the call has no preconditions.
        if unsafe { libc::sysconf(libc::_SC_PAGESIZE) } > 4096 {
            // Reading ahead could make a folio that is larger than a unit.
            self.advise(libc::MADV_RANDOM)?;
        }
        Ok(())
    }

    /// Moves `copy` to this mapping's addresses. With no copy they are only kept from other use.
    ///
    /// # Safety
    /// This process is a child of `fork`, so nothing is mapped there. `copy` has the same length.
    pub unsafe fn replace(&self, copy: Option<Self>) {
        let (base, len): (*mut c_void, usize) = (self.base.as_ptr().cast(), self.len);
        let is_moved = |copy: Self| {
            let from: *mut c_void = ManuallyDrop::new(copy).base.as_ptr().cast();
            // SAFETY: the copy is ours, and replaces nothing.
            base == unsafe {
                libc::mremap(from, len, len, libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED, base)
            }
        };
        if !copy.is_some_and(is_moved) {
            let kind: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: the new mapping replaces nothing.
            unsafe { libc::mmap(base, len, libc::PROT_NONE, kind, -1, 0) };
        }
        _ = self.keep_to_this_process();
    }

    fn advise(&self, advice: c_int) -> io::Result<()> {
        // SAFETY: the mapping is ours, and no advice that is given changes its contents.
        match unsafe { libc::madvise(self.base.as_ptr().cast(), self.len, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and a block may not outlive its heap.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
    }
}
