//! jemalloc behind a cache for each thread, for blocks that are freed by their address alone.

use std::alloc::Layout;

use heapledger::{Jemalloc, cache};
use heapledger_core::OwnersByPage;
use heapledger_core::cache::{CacheBudget, Cached, ThreadCache};
pub use heapledger_linux::JEMALLOC_BY_PAGE as SOURCE;

type Source = OwnersByPage<heapledger_linux::Jemalloc>;

/// It cannot share [`Jemalloc`]'s cache, which a signal handler's `malloc` could interrupt.
pub struct CachedJemalloc;

// SAFETY: that cache serves this type alone, and the classes are jemalloc's. `Heap` asks for
// blocks that are aligned to 16 bytes.
unsafe impl Cached for CachedJemalloc {
    type Source = Source;

    const CLASSES: &'static [u16] = Jemalloc::CLASSES;
    const CHECKS_LINKS: bool = true;

    #[inline(always)]
    fn source() -> &'static Source {
        &SOURCE
    }

    #[inline(always)]
    fn is_cached(class: Layout) -> bool {
        Jemalloc::is_cached(class)
    }

    #[inline(always)]
    fn with_cache<R>(f: impl FnOnce(&ThreadCache) -> R) -> R {
        cache::with_malloc_cache(f)
    }

    #[inline(always)]
    fn budget() -> &'static CacheBudget {
        cache::budget()
    }

    fn may_fill() -> bool {
        cache::may_fill()
    }
}
