//! jemalloc behind a cache for each thread, for blocks that are freed by their address alone.

use std::alloc::Layout;

use heapledger::{Jemalloc, cache};
use heapledger_core::cache::{CacheBudget, Cached, PageClasses, ThreadCache};
use heapledger_linux::Mmap;

type Source = PageClasses<heapledger_linux::Jemalloc, Mmap>;

// SAFETY: jemalloc gives a page to one slab, whose blocks have one class and lie end to end,
// or to one large block.
pub static SOURCE: Source = unsafe { Source::new(heapledger_linux::Jemalloc) };

/// It cannot share [`Jemalloc`]'s cache, whose blocks have no class noted.
pub struct CachedJemalloc;

// SAFETY: that cache serves this type alone, and the classes are jemalloc's.
unsafe impl Cached for CachedJemalloc {
    type Source = Source;

    const CLASSES: &'static [u16] = Jemalloc::CLASSES;
    const HAS_SHORT_LINKS: bool = true;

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
