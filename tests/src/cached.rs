//! A [`CheckedHeap`] behind a cache, for the model and for tests of the cache itself.

use std::alloc::Layout;

use heapledger_core::cache::{CacheBudget, Cached, ThreadCache};

use crate::heap::CheckedHeap;

const STEP: usize = 128;

/// All that one test has of the cache. Each real thread has its own, so tests do not meet.
struct State {
    cache: ThreadCache,
    budget: CacheBudget,
    heap: CheckedHeap,
}

thread_local! {
    static STATE: &'static State = Box::leak(Box::new(State {
        cache: ThreadCache::new(),
        budget: CacheBudget::new(),
        heap: CheckedHeap::with_step(STEP).aligning_to(16),
    }));
}

/// It caches blocks of up to 6 KiB, and so some that have no tag. A block must be freed on the real thread that made it.
pub struct CachedHeap;

impl CachedHeap {
    /// Empties the cache, and checks that every block has then gone back once.
    pub fn assert_nothing_is_lost() {
        assert!(Self::source().live_bytes() <= Self::budget().granted());
        Self::with_cache(ThreadCache::empty);
        assert_eq!((Self::source().live_bytes(), Self::budget().granted()), (0, 0));
    }
}

// SAFETY: the thread-local serves this type alone, and the heap aligns every block to 16 bytes.
unsafe impl Cached for CachedHeap {
    type Source = CheckedHeap;

    const CLASSES: &'static [u16] = &{
        let (mut classes, mut index) = ([0; 48], 0);
        while index < classes.len() {
            classes[index] = ((index + 1) * STEP) as u16;
            index += 1;
        }
        classes
    };

    fn source() -> &'static CheckedHeap {
        STATE.with(|state| &state.heap)
    }

    fn is_cached(class: Layout) -> bool {
        class.size() <= Self::CLASSES.len() * STEP && class.align() <= 16
    }

    fn with_cache<R>(f: impl FnOnce(&ThreadCache) -> R) -> R {
        STATE.with(|state| f(&state.cache))
    }

    fn budget() -> &'static CacheBudget {
        STATE.with(|state| &state.budget)
    }

    fn may_fill() -> bool {
        true
    }
}
