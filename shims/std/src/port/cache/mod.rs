//! Each thread's cache of freed blocks, which [`System`] and `Jemalloc` have in front of them.
//!
//! A cached block has been credited, so the cache changes no figure and no limit. A thread keeps at
//! most 1 MiB for each backend, and the process 64 MiB in all. A thread gives its blocks back when
//! it ends, and at its next free when the [monitor](crate::pressure) asks for that.
//!
//! valgrind and hardened allocators need to see every free. For them, call [`turn_off`], or on Linux
//! set `HEAPLEDGER_NO_CACHE=1`. A build with a sanitizer has no cache.

#[cfg(all(feature = "jemalloc", target_os = "linux"))]
mod jemalloc;
mod system;

use heapledger_core::cache::{CacheBudget, ThreadCache};
#[cfg(all(feature = "jemalloc", target_os = "linux"))]
pub use jemalloc::Jemalloc;
pub use system::System;

use crate::process::Thread;

pub(crate) static BUDGET: CacheBudget = CacheBudget::new();

/// Has each thread give its cached blocks back at its next free, and keep none from then on.
pub fn turn_off() {
    BUDGET.turn_off();
}

/// The most that the caches hold at present, in bytes. It is a [snapshot](crate::Snapshot)'s `cached`.
pub fn bytes() -> usize {
    BUDGET.granted()
}

/// The bound that a replacement of `malloc` shares with the other caches.
#[doc(hidden)]
#[inline(always)]
pub fn budget() -> &'static CacheBudget {
    &BUDGET
}

/// Whether this thread will empty its caches when it ends.
#[doc(hidden)]
pub fn may_fill() -> bool {
    !cfg!(sanitized) && Thread::with(|thread| thread.has_exit_hook.get())
}

/// Lends `heapledger-malloc` a cache in this thread's state.
#[cfg(feature = "interposer")]
#[doc(hidden)]
#[inline(always)]
pub fn with_malloc_cache<R>(f: impl FnOnce(&ThreadCache) -> R) -> R {
    Thread::with(
        #[inline(always)]
        |thread| f(&thread.caches.malloc),
    )
}

/// One thread's caches. They lie beside its context, so that the fast path finds both at once.
pub(crate) struct Caches {
    system: ThreadCache,
    #[cfg(all(feature = "jemalloc", target_os = "linux"))]
    jemalloc: ThreadCache,
    #[cfg(feature = "interposer")]
    malloc: ThreadCache,
}

impl Caches {
    #[allow(dead_code, reason = "a thread's state may be made of zeros instead")]
    pub(crate) const fn new() -> Self {
        Self {
            system: ThreadCache::new(),
            #[cfg(all(feature = "jemalloc", target_os = "linux"))]
            jemalloc: ThreadCache::new(),
            #[cfg(feature = "interposer")]
            malloc: ThreadCache::new(),
        }
    }
}

/// `malloc`'s goes last, since the system's allocator may free into it.
fn for_each_own(mut f: impl FnMut(&ThreadCache)) {
    Thread::with(|Thread { caches, .. }| {
        f(&caches.system);
        #[cfg(all(feature = "jemalloc", target_os = "linux"))]
        f(&caches.jemalloc);
        #[cfg(feature = "interposer")]
        f(&caches.malloc);
    });
}

pub(crate) fn end_thread() {
    Thread::with(|thread| thread.has_exit_hook.set(false));
    for_each_own(ThreadCache::empty);
}

/// In a child of `fork`, the other threads' caches are gone, and so is the monitor.
#[cfg(target_os = "linux")]
pub(crate) fn forget_other_threads() {
    let mut own: usize = 0;
    for_each_own(|cache| own += cache.granted());
    BUDGET.forget_all_but(own);
    BUDGET.set_under_pressure(false);
}
