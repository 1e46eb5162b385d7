//! jemalloc, behind the cache.

use std::alloc::Layout;

use heapledger_core::cache::{CacheBudget, Cached, ThreadCache};

use crate::process::Thread;

/// jemalloc, with its size classes: a block counts as what jemalloc really sets aside for it. Blocks
/// of up to 14 KiB go through the thread's [cache](crate::cache).
///
/// If jemalloc gets a quantum above its default from `JEMALLOC_OVERRIDE` or from compiler flags,
/// set `JEMALLOC_SYS_WITH_LG_QUANTUM` to match, since the small classes are worked out from that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jemalloc;

// SAFETY: that cache serves this type alone, and the source vouches for its slab classes.
unsafe impl Cached for Jemalloc {
    type Source = heapledger_linux::Jemalloc;

    const CLASSES: &'static [u16] = heapledger_linux::Jemalloc::SLAB_CLASSES;

    #[inline(always)]
    fn source() -> &'static Self::Source {
        &heapledger_linux::Jemalloc
    }

    #[inline(always)]
    fn is_cached(class: Layout) -> bool {
        heapledger_linux::Jemalloc::is_any_of_its_class(class)
    }

    #[inline(always)]
    fn with_cache<R>(f: impl FnOnce(&ThreadCache) -> R) -> R {
        Thread::with(
            #[inline(always)]
            |thread| f(&thread.caches.jemalloc),
        )
    }

    #[inline(always)]
    fn budget() -> &'static CacheBudget {
        super::budget()
    }

    fn may_fill() -> bool {
        super::may_fill()
    }
}
