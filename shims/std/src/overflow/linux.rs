//! The process's overflow file, and each block's record of its tracker.

use std::alloc::Layout;
use std::cell::{Cell, UnsafeCell};
use std::fs::File;
use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::AsFd;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_linux::{FileHeap, HeapFork, on_fork};

use crate::isolate::as_root;
use crate::process::{Process, Tables};

/// Keeps a block counted as its tracker's.
pub type Record = heapledger_core::OnDisk<'static, Process, Tables>;

static DISK: OnceLock<Disk> = OnceLock::new();

// The file's addresses. The range is empty until both are stored, in either order. Both are stored
// before `DISK` is set, so a thread that has a block on disk sees them.
static START: AtomicUsize = AtomicUsize::new(usize::MAX);
static END: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// Set from this thread's handler before a `fork` to its handler after.
    static FORK: Cell<Option<ManuallyDrop<HeapFork<'static>>>> = const { Cell::new(None) };
    /// Whether [`FORK`] is set, or is about to be.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

pub struct Disk {
    heap: FileHeap,
    /// The record of the large block that starts in each unit. A small block's follows its bytes,
    /// which for a large one could take another unit.
    records: Box<[MaybeUninit<UnsafeCell<Record>>]>,
}

// SAFETY: each record is used only by the holder of its block.
unsafe impl Sync for Disk {}

pub fn enable(folder: &Path, quota: usize) -> io::Result<()> {
    // The last part makes a file an error, and keeps a FIFO from being waited for.
    let folder: File = File::open(folder.join(""))?;
    let heap: FileHeap = FileHeap::new(folder.as_fd(), quota)?;
    // Handlers that are registered later prepare earlier, so the ledger is not locked during the copy.
    crate::os::watch_forks();
    if !is_enabled() && !on_fork(before_fork, in_parent, in_child) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    let mut outcome: io::Result<()> =
        Err(io::Error::new(io::ErrorKind::AlreadyExists, "overflow is already enabled"));
    DISK.get_or_init(|| {
        outcome = Ok(());
        START.store(heap.addresses().start, Relaxed);
        END.store(heap.addresses().end, Relaxed);
        Disk { records: Box::new_uninit_slice(heap.addresses().len() / FileHeap::UNIT), heap }
    });
    outcome
}

pub fn is_enabled() -> bool {
    DISK.get().is_some()
}

pub fn file_size() -> usize {
    Disk::get().map_or(0, |disk| disk.heap.reserved())
}

#[inline(always)]
pub fn contains(block: *mut u8) -> bool {
    block.addr() >= START.load(Relaxed) && block.addr() < END.load(Relaxed)
}

extern "C" fn before_fork() {
    if let Some(disk) = Disk::get() {
        IS_FORKING.set(true);
        FORK.set(Some(ManuallyDrop::new(as_root(|| disk.heap.fork()))));
    }
}

fn end_fork() -> Option<HeapFork<'static>> {
    IS_FORKING.set(false);
    FORK.take().map(ManuallyDrop::into_inner)
}

extern "C" fn in_parent() {
    drop(end_fork());
}

extern "C" fn in_child() {
    if let Some(fork) = end_fork() {
        // SAFETY: this handler runs only in the child.
        unsafe { fork.resume_in_child() };
    }
}

impl Disk {
    /// The disk, unless this thread has locked it for a `fork`. Another library's handler then gets
    /// its blocks from memory, and a block on disk that the handler frees is leaked.
    pub fn get() -> Option<&'static Self> {
        DISK.get().filter(|_| !IS_FORKING.get())
    }

    /// A new block. The caller writes its [`record`](Self::record).
    pub fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        self.heap.allocate(Self::with_record(layout)?, zeroed)
    }

    /// Frees a block, and returns its record.
    ///
    /// # Safety
    /// `block` is a live block on disk with this layout, and its record has been written.
    pub unsafe fn free(&self, block: NonNull<u8>, layout: Layout) -> Record {
        // SAFETY: `allocate` made the block with room for the record.
        unsafe {
            let record: Record = self.record(block, layout).read_unaligned();
            self.heap.free(block, Self::with_record(layout).unwrap_unchecked());
            record
        }
    }

    /// Resizes a block without moving it or its record, or returns false.
    ///
    /// # Safety
    /// `block` is a live block on disk with the layout `old`.
    pub unsafe fn resize_in_place(&self, block: NonNull<u8>, old: Layout, new: Layout) -> bool {
        // SAFETY: the heap has a large block with the caller's own layout.
        FileHeap::is_large(old) && unsafe { self.heap.resize_in_place(block, old, new.size()) }
    }

    /// Where the record of a block on disk is kept. It may be unaligned.
    pub fn record(&self, block: NonNull<u8>, layout: Layout) -> *mut Record {
        if !FileHeap::is_large(layout) {
            return block.as_ptr().wrapping_add(layout.size()).cast();
        }
        let unit: usize = (block.addr().get() - self.heap.addresses().start) / FileHeap::UNIT;
        UnsafeCell::raw_get(self.records[unit].as_ptr())
    }

    fn with_record(layout: Layout) -> Option<Layout> {
        let record: usize = if FileHeap::is_large(layout) { 0 } else { size_of::<Record>() };
        Layout::from_size_align(layout.size() + record, layout.align()).ok()
    }
}
