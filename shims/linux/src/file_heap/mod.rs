//! A heap in an unlinked file, whose pages the kernel can evict even where there is no swap.

mod extents;
mod file;
mod mapping;

use std::alloc::Layout;
use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};

use dlmalloc::Dlmalloc;
use heapledger_core::{KIB, MIB};

use self::extents::{ChildsCopy, Extents, UNIT};
use crate::keeping_errno;

/// An allocator whose blocks lie in a shared mapping of a file that nobody else can open.
///
/// Disk space is reserved before a block is handed out, so a full disk is a failed request and
/// never a `SIGBUS`. Only [`new`](Self::new) and [`fork`](Self::fork) use the global allocator.
pub struct FileHeap {
    extents: Arc<Extents>,
    small: Mutex<SmallBlocks>,
    /// Each operation holds it for reading and a fork for writing, so a child gets a whole heap.
    gate: RwLock<()>,
}

impl FileHeap {
    /// No two [large](Self::is_large) blocks start within this distance of each other.
    pub const UNIT: usize = UNIT;

    /// Whether a block has an extent to itself, which starts as zeros and can grow in place.
    pub const fn is_large(layout: Layout) -> bool {
        layout.size() >= MIB && layout.align() <= 4 * KIB
    }

    /// Makes a file in `folder`, which may take up to `quota` bytes of its disk.
    ///
    /// # Errors
    /// If the folder cannot be written, or its file system is in memory or cannot reserve space
    /// and give it back. If the quota is under 2 MiB, or over the process's limit on a file's size.
    pub fn new(folder: BorrowedFd<'_>, quota: usize) -> io::Result<Self> {
        let extents: Arc<Extents> = Arc::new(Extents::new(folder, quota)?);
        Ok(Self { small: Mutex::new(SmallBlocks::new(&extents)), extents, gate: RwLock::new(()) })
    }

    /// The disk space that the file takes now, after it has given back what holds no block.
    pub fn reserved(&self) -> usize {
        self.operate(|| self.small().release_if_empty());
        self.extents.reserved()
    }

    /// The addresses that this heap's blocks can have, and no others can.
    pub fn addresses(&self) -> Range<usize> {
        self.extents.addresses()
    }

    /// A new block, or `None` if the quota is spent or the disk is full.
    pub fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        self.operate(|| {
            if Self::is_large(layout) {
                self.small().release_if_empty();
                return self.extents.reserve(layout.size());
            }
            let block: NonNull<u8> = self.small().allocate(layout)?;
            if zeroed {
                // SAFETY: the block is new, and has this size.
                unsafe { block.write_bytes(0, layout.size()) };
            }
            Some(block)
        })
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` is a live block of this heap, with this layout.
    pub unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the layout sends the block back to where it came from.
        self.operate(|| unsafe {
            if Self::is_large(layout) {
                self.extents.release(block, layout.size());
            } else {
                self.small().free(block, layout);
            }
        });
    }

    /// Resizes a block without moving it, or returns false and leaves it as it was.
    ///
    /// # Safety
    /// As for [`free`](Self::free).
    pub unsafe fn resize_in_place(&self, block: NonNull<u8>, layout: Layout, size: usize) -> bool {
        Self::is_large(layout)
            && size >= MIB
            // SAFETY: a large block is an extent of its own size.
            && self.operate(|| unsafe { self.extents.resize(block, layout.size(), size) })
    }

    /// Prepares for a `fork`, by copying the blocks for the child: to a new file, or to memory if
    /// the disk has no room. The heap's other methods wait until the result is dropped.
    pub fn fork(&self) -> HeapFork<'_> {
        let gate = self.gate.write().unwrap_or_else(PoisonError::into_inner);
        keeping_errno(|| {
            self.small().release_if_empty();
            HeapFork { extents: &self.extents, copy: self.extents.copy(), _gate: gate }
        })
    }

    fn operate<R>(&self, operation: impl FnOnce() -> R) -> R {
        let _gate = self.gate.read().unwrap_or_else(PoisonError::into_inner);
        keeping_errno(operation)
    }

    fn small(&self) -> MutexGuard<'_, SmallBlocks> {
        self.small.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A [`FileHeap`] that is ready for a `fork`. The parent drops this afterwards.
pub struct HeapFork<'h> {
    extents: &'h Extents,
    copy: Option<ChildsCopy>,
    _gate: RwLockWriteGuard<'h, ()>,
}

impl HeapFork<'_> {
    /// Puts the copy where the parent's blocks were, so that the heap is now the child's own.
    ///
    /// # Safety
    /// This process is a child of the one that called [`FileHeap::fork`].
    pub unsafe fn resume_in_child(self) {
        // SAFETY: the contracts are the same.
        keeping_errno(|| unsafe { self.extents.adopt(self.copy) });
    }
}

/// Blocks that share extents, which dlmalloc calls segments.
struct SmallBlocks {
    heap: Dlmalloc<Segments>,
    /// The sizes of the live blocks, each taken as at least 1.
    live: usize,
    /// The most that was live since empty segments were last looked for.
    high: usize,
}

impl SmallBlocks {
    fn new(extents: &Arc<Extents>) -> Self {
        let segments: Segments = Segments { extents: extents.clone(), bytes: Cell::new(0) };
        let mut heap: Dlmalloc<Segments> = Dlmalloc::new_with_allocator(segments);
        // By itself it would visit every segment each 4,095 frees, and read them all back from disk.
        heap.set_max_release_check_rate(0);
        Self { heap, live: 0, high: 0 }
    }

    fn allocate(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        // To add a segment dlmalloc reads a page of every other, which may have been evicted. So
        // segments grow with the heap, up to 1/16 of it, and their number with its logarithm.
        self.heap.set_granularity(1 << (self.live / 16).max(UNIT).ilog2());
        // SAFETY: dlmalloc takes any layout, and `Segments` keeps its contract.
        let block = NonNull::new(unsafe { self.heap.malloc(layout.size(), layout.align()) })?;
        self.live += layout.size().max(1);
        self.high = self.high.max(self.live);
        Some(block)
    }

    /// # Safety
    /// `block` came from `allocate` with this layout, and is live.
    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.heap.free(block.as_ptr(), layout.size(), layout.align()) };
        self.live -= layout.size().max(1);
        // One unit is kept, or a loop's temporary would reserve space and give it back each time.
        if self.heap.allocator().bytes.get() <= UNIT {
            self.high = self.live;
        } else if self.live == 0 {
            self.release_if_empty();
        } else if self.live < self.high - self.high / 8 {
            // A trim visits every segment, so it waits until an eighth of the bytes are freed.
            self.high = self.live;
            // SAFETY: only segments without a live block are released.
            unsafe { self.heap.trim(0) };
        }
    }

    /// Gives back every segment if no block is live. Trimming always keeps the newest.
    fn release_if_empty(&mut self) {
        if self.live == 0 && self.heap.allocator().bytes.get() > 0 {
            let empty: Self = Self::new(&self.heap.allocator().extents);
            // SAFETY: no block is live.
            unsafe { std::mem::replace(self, empty).heap.destroy() };
        }
    }
}

/// Extents as dlmalloc's source of memory.
struct Segments {
    extents: Arc<Extents>,
    /// The size of the segments that dlmalloc has.
    bytes: Cell<usize>,
}

// SAFETY: each segment is a new extent of zeros, which is dlmalloc's until it frees it whole.
unsafe impl dlmalloc::Allocator for Segments {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let Some(segment) = self.extents.reserve(size) else { return (ptr::null_mut(), 0, 0) };
        self.bytes.set(self.bytes.get() + size);
        // dlmalloc joins neighbours whose flags match, and one block would then keep them all. It
        // compares the flags without their lowest bit, which must be 0, so each sets the highest.
        (segment.as_ptr(), size, 1 << 31 | ((segment.addr().get() / UNIT) as u32) << 1)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, segment: *mut u8, size: usize) -> bool {
        self.bytes.set(self.bytes.get() - size);
        // SAFETY: dlmalloc gives back what `alloc` gave it, with no live block in it.
        NonNull::new(segment)
            .map(|segment| unsafe { self.extents.release(segment, size) })
            .is_some()
    }

    /// dlmalloc asks this before it frees a whole segment too.
    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        UNIT
    }
}
