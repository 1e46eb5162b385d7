//! The file's mapping, and which parts of it have disk space behind them.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use heapledger_core::{Bytes, MIB};

use super::file::SparseFile;

/// What extents are made of. A write to one page needs disk space for its whole folio, and with
/// pages of 4 KiB no folio is larger than this.
pub const UNIT: usize = 2 * MIB;

/// The mapping is this many times the quota, so that the gaps between extents cost no quota.
const SPAN_PER_QUOTA: usize = 4;

/// Hands out runs of units. Each has its disk space, and the rest of the file is a hole.
pub struct Extents {
    file: SparseFile,
    base: NonNull<u8>,
    /// The length of the mapping.
    span: usize,
    quota: usize,
    /// Whether each unit is in an extent. The lock is never held over a system call.
    taken: Mutex<Box<[bool]>>,
    /// The bytes of the taken units. It is written under the lock, and publishes nothing.
    reserved: AtomicUsize,
}

// SAFETY: `base` is the mapping's, which is no thread's own.
unsafe impl Send for Extents {}
// SAFETY: the lock gives each unit to one holder at a time.
unsafe impl Sync for Extents {}

impl Extents {
    pub fn new(folder: BorrowedFd<'_>, quota: usize) -> io::Result<Self> {
        let refuse = |why: String| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        if quota < UNIT {
            return refuse(format!(
                "the quota is {}, and the least is {}",
                Bytes(quota),
                Bytes(UNIT)
            ));
        }
        // To pass this limit is a `SIGXFSZ`.
        let longest: usize = SparseFile::longest()?;
        if quota > longest {
            let (quota, longest) = (Bytes(quota), Bytes(longest));
            return refuse(format!("the quota is {quota}, and `ulimit -f` allows {longest}"));
        }
        let file: SparseFile = SparseFile::create(folder)?;
        let quota: usize = quota.min(file.disk_size()?.max(UNIT));
        let units: usize = quota.saturating_mul(SPAN_PER_QUOTA).min(longest) / UNIT;
        let span: usize = units * UNIT;
        // SAFETY: the kernel picks an unused address.
        let base: *mut libc::c_void = unsafe {
            let access: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
            libc::mmap(ptr::null_mut(), span, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        let Some(base) = NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED) else {
            let error: io::Error = io::Error::last_os_error();
            let why: String = format!("{} cannot be mapped: {error}", Bytes(span));
            return Err(io::Error::new(error.kind(), why));
        };
        let taken: Mutex<Box<[bool]>> = Mutex::new(vec![false; units].into());
        let extents: Self = Self { file, base, span, quota, taken, reserved: AtomicUsize::new(0) };
        // A child would share the parent's blocks, and a core dump would hold the whole span.
        extents.advise(libc::MADV_DONTFORK)?;
        extents.advise(libc::MADV_DONTDUMP)?;
        // SAFETY: the call has no preconditions.
        if unsafe { libc::sysconf(libc::_SC_PAGESIZE) } > 4096 {
            // Reading ahead could make a folio that is larger than a unit.
            extents.advise(libc::MADV_RANDOM)?;
        }
        Ok(extents)
    }

    fn advise(&self, advice: libc::c_int) -> io::Result<()> {
        // SAFETY: the mapping is ours, and no advice that is given changes its contents.
        match unsafe { libc::madvise(self.base.as_ptr().cast(), self.span, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    pub fn contains(&self, block: NonNull<u8>) -> bool {
        self.offset(block) < self.span
    }

    /// A new extent of zeros, with room for `size` bytes.
    pub fn reserve(&self, size: usize) -> Option<NonNull<u8>> {
        let count: usize = size.div_ceil(UNIT);
        let first: usize = self.take(count, |taken| {
            let mut run: usize = 0;
            let last: usize = taken.iter().position(|taken| {
                run = if *taken { 0 } else { run + 1 };
                run == count
            })?;
            Some(last + 1 - count)
        })?;
        // SAFETY: the unit is in the mapping.
        Some(unsafe { self.base.add(first * UNIT) })
    }

    /// Gives an extent's disk space back.
    ///
    /// # Safety
    /// `extent` was reserved with this size, and is not used again.
    pub unsafe fn release(&self, extent: NonNull<u8>, size: usize) {
        let units: Range<usize> = self.units(extent, size);
        // SAFETY: the units are the caller's.
        unsafe { self.release_units(units) };
    }

    /// Moves the end of an extent, or returns false.
    ///
    /// # Safety
    /// `extent` was reserved with the size `old`. What it loses is not used again.
    pub unsafe fn resize(&self, extent: NonNull<u8>, old: usize, new: usize) -> bool {
        let (old_end, new_end) = (self.units(extent, old).end, self.units(extent, new).end);
        if new_end > old_end {
            let after =
                |taken: &[bool]| (!taken.get(old_end..new_end)?.contains(&true)).then_some(old_end);
            return self.take(new_end - old_end, after).is_some();
        }
        if new_end < old_end {
            // SAFETY: the units are the caller's.
            unsafe { self.release_units(new_end..old_end) };
        }
        true
    }

    /// # Safety
    /// As for [`FileHeap::abandon`](super::FileHeap::abandon).
    pub unsafe fn abandon(&self) {
        let kind: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        // SAFETY: the new mapping replaces nothing, and the descriptor is never closed again.
        unsafe {
            libc::mmap(self.base.as_ptr().cast(), self.span, libc::PROT_NONE, kind, -1, 0);
            libc::close(self.file.as_raw_fd());
        }
    }

    /// Takes `count` free units from where `find` says, with their disk space. Returns the first.
    fn take(&self, count: usize, find: impl FnOnce(&[bool]) -> Option<usize>) -> Option<usize> {
        let bytes: usize = count.checked_mul(UNIT)?;
        let is_within_quota = || bytes <= self.quota - self.reserved();
        // A reservation that fails would first fill the disk, for every other user of it too.
        if !is_within_quota() || !self.file.disk_has_room(bytes) {
            return None;
        }
        let mut taken: MutexGuard<'_, Box<[bool]>> = self.taken();
        let first: usize = find(&taken).filter(|_| is_within_quota())?;
        taken[first..first + count].fill(true);
        self.reserved.fetch_add(bytes, Relaxed);
        drop(taken);
        if self.file.reserve(first * UNIT, bytes).is_err() {
            // Nothing was written, so the units are zeros even if this fails too.
            _ = self.file.punch(first * UNIT, bytes);
            self.mark_free(first..first + count);
            return None;
        }
        Some(first)
    }

    /// # Safety
    /// The units are the caller's, and are not used again.
    unsafe fn release_units(&self, units: Range<usize>) {
        let (start, bytes) = (units.start * UNIT, units.len() * UNIT);
        // Making a hole can itself need space. The next holder must still find zeros.
        if self.file.punch(start, bytes).is_err() {
            // SAFETY: the bytes are the caller's, and still have their disk space.
            unsafe { self.base.add(start).write_bytes(0, bytes) };
        }
        self.mark_free(units);
    }

    fn mark_free(&self, units: Range<usize>) {
        let mut taken: MutexGuard<'_, Box<[bool]>> = self.taken();
        self.reserved.fetch_sub(units.len() * UNIT, Relaxed);
        taken[units].fill(false);
    }

    fn taken(&self) -> MutexGuard<'_, Box<[bool]>> {
        self.taken.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn offset(&self, block: NonNull<u8>) -> usize {
        block.addr().get().wrapping_sub(self.base.addr().get())
    }

    fn units(&self, extent: NonNull<u8>, size: usize) -> Range<usize> {
        let first: usize = self.offset(extent) / UNIT;
        first..first + size.div_ceil(UNIT)
    }
}

impl Drop for Extents {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and a block may not outlive its heap.
        unsafe { libc::munmap(self.base.as_ptr().cast(), self.span) };
    }
}
