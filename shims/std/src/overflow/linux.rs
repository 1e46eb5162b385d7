//! The process's overflow file.

use std::alloc::Layout;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use heapledger_core::OverflowHeap;
use heapledger_linux::{FileHeap, on_fork};

static DISK: OnceLock<Disk> = OnceLock::new();

struct Disk {
    /// It stays open, so that a child of `fork` finds it after any `chdir`.
    folder: File,
    quota: usize,
    /// A heap that is never freed. It is null in a child of `fork`, until that needs its own.
    heap: AtomicPtr<FileHeap>,
}

pub fn enable(folder: &Path, quota: usize) -> io::Result<()> {
    // The last part makes a file an error, and keeps a FIFO from being waited for.
    let folder: File = File::open(folder.join(""))?;
    let heap: Box<FileHeap> = Box::new(FileHeap::new(folder.as_fd(), quota)?);
    extern "C" fn nothing() {}
    if DISK.get().is_none() && !on_fork(nothing, nothing, in_child) {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    let mut unused: Option<Box<FileHeap>> = Some(heap);
    DISK.get_or_init(|| Disk {
        folder,
        quota,
        heap: AtomicPtr::new(unused.take().map_or(ptr::null_mut(), Box::into_raw)),
    });
    match unused {
        Some(_) => Err(io::Error::new(io::ErrorKind::AlreadyExists, "overflow is already enabled")),
        None => Ok(()),
    }
}

pub fn heap() -> Option<&'static dyn OverflowHeap> {
    Some(DISK.get()?)
}

pub fn file_size() -> usize {
    DISK.get().and_then(Disk::existing).map_or(0, FileHeap::reserved)
}

extern "C" fn in_child() {
    let parents: Option<*mut FileHeap> =
        DISK.get().map(|disk| disk.heap.swap(ptr::null_mut(), Acquire));
    // SAFETY: the heap is never freed, and this process can no longer reach it.
    unsafe { parents.and_then(|heap| heap.as_ref()).inspect(|heap| heap.abandon()) };
}

impl Disk {
    fn existing(&self) -> Option<&FileHeap> {
        // Acquire: partner of the Release in `existing_or_new`.
        // SAFETY: a heap that was published is never freed.
        unsafe { self.heap.load(Acquire).as_ref() }
    }

    fn existing_or_new(&self) -> Option<&FileHeap> {
        if self.existing().is_none() {
            let new = || FileHeap::new(self.folder.as_fd(), self.quota).ok().map(Box::new);
            let new: *mut FileHeap = Box::into_raw(crate::isolate::as_root(new)?);
            if self.heap.compare_exchange(ptr::null_mut(), new, Release, Relaxed).is_err() {
                // SAFETY: another thread's heap was first, so nothing has seen this one.
                drop(unsafe { Box::from_raw(new) });
            }
        }
        self.existing()
    }

    /// The heap of a block, unless the block is in the file of this process's parent.
    fn heap_of(&self, block: NonNull<u8>) -> Option<&FileHeap> {
        self.existing().filter(|heap| heap.contains(block))
    }
}

// SAFETY: each method is that of the heap that has the block.
unsafe impl OverflowHeap for Disk {
    fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>> {
        self.existing_or_new()?.allocate(layout, zeroed)
    }

    unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the contracts are the same.
        self.heap_of(block).inspect(|heap| unsafe { heap.free(block, layout) });
    }

    unsafe fn resize_in_place(&self, block: NonNull<u8>, layout: Layout, size: usize) -> bool {
        // SAFETY: the contracts are the same.
        self.heap_of(block).is_some_and(|heap| unsafe { heap.resize_in_place(block, layout, size) })
    }
}
