//! A heap in an unlinked file, whose pages the kernel can evict even where there is no swap.

mod extents;
mod file;

use std::alloc::Layout;
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dlmalloc::Dlmalloc;
use heapledger_core::{KIB, MIB};

use self::extents::{Extents, UNIT};
use crate::keeping_errno;

/// An allocator whose blocks lie in a shared mapping of a file that nobody else can open.
///
/// Disk space is reserved before a block is handed out, so a full disk is a failed request and
/// never a `SIGBUS`. Only [`new`](Self::new) uses the global allocator.
pub struct FileHeap {
    extents: Arc<Extents>,
    small: Mutex<SmallBlocks>,
}

/// Whether a block has an extent to itself, which starts as zeros and can grow in place.
const fn is_large(size: usize, align: usize) -> bool {
    size >= MIB && align <= 4 * KIB
}

impl FileHeap {
    /// Makes a file in `folder`, which may take up to `quota` bytes of its disk.
    ///
    /// # Errors
    /// If the folder cannot be written, or its file system is in memory or cannot reserve space
    /// and give it back. If the quota is under 2 MiB, or over the process's limit on a file's size.
    pub fn new(folder: BorrowedFd<'_>, quota: usize) -> io::Result<Self> {
        let extents: Arc<Extents> = Arc::new(Extents::new(folder, quota)?);
        Ok(Self { small: Mutex::new(SmallBlocks::new(&extents)), extents })
    }

    /// The disk space that the file takes now.
    pub fn reserved(&self) -> usize {
        self.extents.reserved()
    }

    /// Whether `block` lies in this heap.
    pub fn contains(&self, block: NonNull<u8>) -> bool {
        self.extents.contains(block)
    }

    /// A new block, or `None` if the quota is spent or the disk is full.
    pub fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        keeping_errno(|| {
            if is_large(layout.size(), layout.align()) {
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
        keeping_errno(|| unsafe {
            if is_large(layout.size(), layout.align()) {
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
        is_large(layout.size().min(size), layout.align())
            // SAFETY: a large block is an extent of its own size.
            && keeping_errno(|| unsafe { self.extents.resize(block, layout.size(), size) })
    }

    /// Lets go of the parent's file in a child of `fork`. The child never has the mapping, and
    /// this keeps its addresses unused, so that a touch of the parent's block is always a fault.
    ///
    /// # Safety
    /// This process is a child of the one that made the heap, and never uses or drops it again.
    pub unsafe fn abandon(&self) {
        // SAFETY: the contracts are the same.
        keeping_errno(|| unsafe { self.extents.abandon() });
    }

    fn small(&self) -> MutexGuard<'_, SmallBlocks> {
        self.small.lock().unwrap_or_else(PoisonError::into_inner)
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
        let mut heap: Dlmalloc<Segments> = Dlmalloc::new_with_allocator(Segments(extents.clone()));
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
        if self.live == 0 {
            // Trimming always keeps the newest segment.
            let empty: Self = Self::new(&self.heap.allocator().0);
            // SAFETY: no block is live.
            unsafe { std::mem::replace(self, empty).heap.destroy() };
        } else if self.live < self.high - self.high / 8 {
            // A trim visits every segment, so it waits until an eighth of the bytes are freed.
            self.high = self.live;
            // SAFETY: only segments without a live block are released.
            unsafe { self.heap.trim(0) };
        }
    }
}

/// Extents as dlmalloc's source of memory.
struct Segments(Arc<Extents>);

// SAFETY: each segment is a new extent of zeros, which is dlmalloc's until it frees it whole.
unsafe impl dlmalloc::Allocator for Segments {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let Some(segment) = self.0.reserve(size) else { return (ptr::null_mut(), 0, 0) };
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
        // SAFETY: dlmalloc gives back what `alloc` gave it, with no live block in it.
        NonNull::new(segment).map(|segment| unsafe { self.0.release(segment, size) }).is_some()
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
