//! Keeps a block from being counted twice where `malloc` counts too.
//!
//! With `heapledger-malloc` in the program, a backend such as `System` takes its blocks from a
//! `malloc` that charges the same ledger. So a thread marks the time that it spends in a backend,
//! and that `malloc` then charges nothing. The mark needs no set-up, and works for any backend.
//! It also keeps a `Tracked` that is another's backend from overflowing to disk.

use std::alloc::Layout;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use heapledger_core::{Backend, OwnerStore};

use crate::process::Thread;

/// Whether this thread is fetching a block for a [`Tracked`](crate::Tracked), which will count it.
#[cfg(feature = "interposer")]
#[doc(hidden)]
#[inline(always)]
pub fn is_in_backend() -> bool {
    Thread::with(|thread| thread.in_backend.get())
}

/// Runs `f`, which may unwind, with the same mark: `malloc` neither counts nor refuses its blocks.
#[cfg(feature = "interposer")]
#[doc(hidden)]
pub fn as_backend<R>(f: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            Thread::with(|thread| thread.in_backend.set(self.0));
        }
    }
    let _outer = Restore(Thread::with(|thread| thread.in_backend.replace(true)));
    f()
}

/// Lends `heapledger-malloc` a word of this thread's state, by which it notices re-entry.
#[cfg(feature = "interposer")]
#[doc(hidden)]
#[inline(always)]
pub fn with_malloc_frame<R>(f: impl FnOnce(&std::cell::Cell<usize>) -> R) -> R {
    Thread::with(
        #[inline(always)]
        |thread| f(&thread.malloc_frame),
    )
}

/// A backend that marks the thread while it makes a block.
pub struct CountedOnce<B>(pub(crate) B);

impl<B: Backend> CountedOnce<B> {
    #[inline(always)]
    fn marked(make: impl FnOnce() -> *mut u8) -> *mut u8 {
        if !cfg!(any(feature = "interposer", feature = "overflow")) {
            return make();
        }
        Thread::with(|thread| {
            let outer = thread.in_backend.replace(true);
            // The compiler takes it that `malloc` reads no variable, and would drop the mark.
            compiler_fence(SeqCst);
            let block = make();
            compiler_fence(SeqCst);
            thread.in_backend.set(outer);
            block
        })
    }
}

// SAFETY: each method is the inner backend's.
unsafe impl<B: Backend> Backend for CountedOnce<B> {
    const HEADER_BYTES: usize = B::HEADER_BYTES;

    #[inline(always)]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        self.0.usable_size(layout)
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        self.0.usable_size_inline(size, align)
    }

    #[inline(always)]
    fn owners(&self) -> Option<&impl OwnerStore> {
        self.0.owners()
    }

    #[inline(always)]
    unsafe fn take_cached(&self, layout: Layout, admit: impl FnOnce(*mut u8) -> bool) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.0.take_cached(layout, admit) }
    }

    #[inline(always)]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        Self::marked(|| unsafe { self.0.allocate(layout) })
    }

    #[inline(always)]
    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        Self::marked(|| unsafe { self.0.allocate_zeroed(layout) })
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.0.free(block, layout) }
    }

    #[inline(always)]
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        Self::marked(|| unsafe { self.0.resize(block, layout, new_size) })
    }

    fn purge(&self) {
        self.0.purge();
    }
}
