//! The file's mapping, and which parts of it have disk space behind them.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use heapledger_core::{Bytes, MIB};

use super::file::{Folder, SparseFile};
use super::mapping::Mapping;

/// What extents are made of. A write to one page needs disk space for its whole folio, and with
/// pages of 4 KiB no folio is larger than this.
pub const UNIT: usize = 2 * MIB;

/// The mapping is this many times the quota, so that the gaps between extents cost no quota.
const SPAN_PER_QUOTA: usize = 4;

/// Hands out runs of units. Each has its disk space, and the rest of the file is a hole.
pub struct Extents {
    folder: Folder,
    /// A child of `fork` has none if its copy is in memory. It can then reserve nothing.
    file: RwLock<Option<SparseFile>>,
    mapping: Mapping,
    quota: usize,
    /// Whether each unit is in an extent. The lock is never held over a system call.
    taken: Mutex<Box<[bool]>>,
    /// The bytes of the taken units. It is written under the lock, and publishes nothing.
    reserved: AtomicUsize,
}

/// The extents as they were at a `fork`, at other addresses.
pub struct ChildsCopy {
    file: Option<SparseFile>,
    mapping: Mapping,
}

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
        let folder: Folder = Folder::new(folder)?;
        let file: SparseFile = folder.create()?;
        let quota: usize = quota.min(file.disk_size()?.max(UNIT));
        let units: usize = quota.saturating_mul(SPAN_PER_QUOTA).min(longest) / UNIT;
        let mapping: Mapping = Mapping::new(Some(&file), units * UNIT)?;
        mapping.keep_to_this_process()?;
        let taken: Mutex<Box<[bool]>> = Mutex::new(vec![false; units].into());
        let file: RwLock<Option<SparseFile>> = RwLock::new(Some(file));
        Ok(Self { folder, file, mapping, quota, taken, reserved: AtomicUsize::new(0) })
    }

    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    pub fn addresses(&self) -> Range<usize> {
        self.mapping.addresses()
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
        Some(self.mapping.at(first * UNIT))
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

    /// Copies the extents, which must not change meanwhile. It fails only for want of addresses.
    pub fn copy(&self) -> Option<ChildsCopy> {
        let runs: Vec<Range<usize>> = self.taken_bytes();
        let has_space = |file: &SparseFile| {
            file.disk_has_room(self.reserved())
                && runs.iter().all(|run| file.reserve(run.start, run.len()).is_ok())
        };
        let file: Option<SparseFile> = self.folder.create().ok().filter(has_space);
        let mapping: Mapping = Mapping::new(file.as_ref(), self.addresses().len()).ok()?;
        for run in runs {
            let (from, to) = (self.mapping.at(run.start), mapping.at(run.start));
            // SAFETY: the run has its space in both mappings. As in `fork` itself, other threads
            // may be writing to their blocks, so the bytes are copied and never interpreted.
            unsafe { libc::memcpy(to.as_ptr().cast(), from.as_ptr().cast(), run.len()) };
        }
        Some(ChildsCopy { file, mapping })
    }

    /// # Safety
    /// This process is a child of `fork`, and `copy` was made just before that.
    pub unsafe fn adopt(&self, copy: Option<ChildsCopy>) {
        let (file, mapping) = copy.map_or((None, None), |copy| (copy.file, Some(copy.mapping)));
        // SAFETY: the child has no mapping at the parent's addresses.
        unsafe { self.mapping.replace(mapping) };
        *self.file.write().unwrap_or_else(PoisonError::into_inner) = file;
    }

    /// The offsets of each run of taken units.
    fn taken_bytes(&self) -> Vec<Range<usize>> {
        let mut end: usize = 0;
        let offsets = |run: &[bool]| {
            let start: usize = end;
            end += run.len() * UNIT;
            run[0].then_some(start..end)
        };
        self.taken().chunk_by(|one, next| one == next).filter_map(offsets).collect()
    }

    /// Whether there is a file, and `operation` succeeds on it.
    fn with_file(&self, operation: impl FnOnce(&SparseFile) -> bool) -> bool {
        self.file.read().unwrap_or_else(PoisonError::into_inner).as_ref().is_some_and(operation)
    }

    /// Takes `count` free units from where `find` says, with their disk space. Returns the first.
    fn take(&self, count: usize, find: impl FnOnce(&[bool]) -> Option<usize>) -> Option<usize> {
        let bytes: usize = count.checked_mul(UNIT)?;
        let is_within_quota = || bytes <= self.quota - self.reserved();
        // A reservation that fails would first fill the disk, for every other user of it too.
        if !is_within_quota() || !self.with_file(|file| file.disk_has_room(bytes)) {
            return None;
        }
        let mut taken: MutexGuard<'_, Box<[bool]>> = self.taken();
        let first: usize = find(&taken).filter(|_| is_within_quota())?;
        taken[first..first + count].fill(true);
        self.reserved.fetch_add(bytes, Relaxed);
        drop(taken);
        if !self.with_file(|file| file.reserve(first * UNIT, bytes).is_ok()) {
            // Nothing was written, so the units are zeros even if this fails too.
            self.with_file(|file| file.punch(first * UNIT, bytes).is_ok());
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
        if !self.with_file(|file| file.punch(start, bytes).is_ok()) {
            // SAFETY: the bytes are the caller's, and still have their disk space.
            unsafe { self.mapping.at(start).write_bytes(0, bytes) };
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

    fn units(&self, extent: NonNull<u8>, size: usize) -> Range<usize> {
        let first: usize = (extent.addr().get() - self.addresses().start) / UNIT;
        first..first + size.div_ceil(UNIT)
    }
}
