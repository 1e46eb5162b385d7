//! The global allocator for the process's ledger.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_core::Backend;

use crate::counted_once::CountedOnce;
use crate::process::{LEDGER, Thread};
use crate::{Allocator, Ledger, System, Tracker, os};

/// The thread that has asked for a purge of the global allocator's backend, or null.
static PURGER: AtomicPtr<Thread> = AtomicPtr::new(ptr::null_mut());

/// Purges the global allocator's backend, on this thread. Only one thread calls this.
///
/// A `Tracked` is a plain value that may move or be dropped, so it cannot register a pointer to its
/// backend. Only a request reaches the one that is installed, so this thread makes one, for zeros.
pub fn purge_installed() {
    PURGER.store(os::this_thread().cast_mut(), Relaxed);
    drop(black_box(vec![0_u8; black_box(1)]));
    PURGER.store(ptr::null_mut(), Relaxed);
}

/// Whether this thread has asked for a purge. It is true once, since a purge may allocate.
#[inline]
fn takes_purge_request() -> bool {
    let purger: *mut Thread = PURGER.load(Relaxed);
    let is_asked: bool = !purger.is_null() && ptr::eq(purger, os::this_thread());
    if is_asked {
        PURGER.store(ptr::null_mut(), Relaxed);
    }
    is_asked
}

/// The allocator to install with `#[global_allocator]`. It charges each block to the current
/// scope, and credits the same tracker when it is freed, whoever frees it.
///
/// | For | Write |
/// |---|---|
/// | The system's allocator | `static HEAP: Tracked = Tracked::system();` |
/// | jemalloc, with the feature `jemalloc` | `static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);` |
/// | mimalloc, with the feature `mimalloc` | `static HEAP: Tracked<Mimalloc> = Tracked::new(Mimalloc);` |
/// | Any other `A: GlobalAlloc` | `static HEAP: Tracked<Plain<A>> = Tracked::new(Plain(a));` |
/// | One total and no tags | `static HEAP: Tracked<Jemalloc, false> = Tracked::untagged(Jemalloc);` |
pub struct Tracked<B = System, const TAGGED: bool = true>(
    heapledger_core::Tracked<'static, CountedOnce<B>, Ledger, TAGGED>,
);

impl Tracked {
    /// Counts the system's allocator.
    pub const fn system() -> Self {
        Self::new(System)
    }
}

impl<B: Backend> Tracked<B> {
    /// Counts `backend`.
    pub const fn new(backend: B) -> Self {
        let heap = heapledger_core::Tracked::with(&LEDGER, CountedOnce(backend));
        #[cfg(all(feature = "overflow", target_os = "linux"))]
        let heap = heap.overflowing();
        Self(heap)
    }
}

impl<B: Backend> Tracked<B, false> {
    /// Counts `backend`, and charges the root in every scope. Blocks then need no tags.
    pub const fn untagged(backend: B) -> Self {
        Self(heapledger_core::Tracked::untagged_with(&LEDGER, CountedOnce(backend)))
    }
}

impl<B: Backend, const TAGGED: bool> Tracked<B, TAGGED> {
    /// The backend.
    pub const fn backend(&self) -> &B {
        &self.0.backend().0
    }

    /// An allocator whose charges to `tracker` are forced, whatever the current scope is.
    pub fn allocator(&'static self, tracker: &Tracker) -> Allocator<B> {
        self.0.allocator(tracker)
    }

    /// An allocator that refuses what does not fit under the limits of `tracker` and its
    /// ancestors. Use it with fallible calls only: the others abort when they are refused.
    pub fn strict_allocator(&'static self, tracker: &Tracker) -> Allocator<B> {
        self.0.strict_allocator(tracker)
    }
}

impl<B: Backend, const TAGGED: bool> Tracked<B, TAGGED> {
    /// The core's allocator, inside the wrapper that adds the disk where there can be one.
    #[inline(always)]
    fn heap(&self) -> &impl GlobalAlloc {
        #[cfg(all(feature = "overflow", target_os = "linux"))]
        return crate::overflow::Overflowing::wrap(&self.0);
        #[cfg(not(all(feature = "overflow", target_os = "linux")))]
        &self.0
    }
}

// SAFETY: each method is that of one allocator.
unsafe impl<B: Backend, const TAGGED: bool> GlobalAlloc for Tracked<B, TAGGED> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.heap().alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if takes_purge_request() {
            self.0.backend().purge();
        }
        // SAFETY: the contracts are the same.
        unsafe { self.heap().alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.heap().dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.heap().realloc(block, layout, new_size) }
    }
}
