//! heapledger's cache in front of jemalloc, with no accounting: what the cache alone gains.

use std::alloc::{GlobalAlloc, Layout};

use heapledger::{Backend, Jemalloc};
use heapledger_core::cache::{CacheBudget, Cached, ThreadCache};

#[global_allocator]
static HEAP: Uncounted = Uncounted;
static BUDGET: CacheBudget = CacheBudget::new();

thread_local! {
    static CACHE: ThreadCache = const { ThreadCache::new() };
}

struct Uncounted;

// SAFETY: the thread-local serves this type alone, and the rest is `Jemalloc`'s.
unsafe impl Cached for Uncounted {
    type Source = <Jemalloc as Cached>::Source;

    const CLASSES: &'static [u16] = Jemalloc::CLASSES;

    fn source() -> &'static Self::Source {
        Jemalloc::source()
    }

    #[inline(always)]
    fn is_cached(class: Layout) -> bool {
        Jemalloc::is_cached(class)
    }

    #[inline(always)]
    fn with_cache<R>(f: impl FnOnce(&ThreadCache) -> R) -> R {
        CACHE.with(f)
    }

    fn budget() -> &'static CacheBudget {
        &BUDGET
    }

    /// A thread's cache is lost when it ends, which a benchmark's few threads can afford.
    fn may_fill() -> bool {
        true
    }
}

#[inline(always)]
fn class(size: usize, like: Layout) -> Layout {
    // SAFETY: the workloads ask for no size that is near to overflowing.
    let sized = |size: usize| unsafe { Layout::from_size_align_unchecked(size, like.align()) };
    let inline: Option<usize> = HEAP.usable_size_inline(size, like.align());
    sized(inline.or_else(|| HEAP.usable_size(sized(size))).unwrap_or(size))
}

// SAFETY: the class follows from the layout, so the backend always gets its own layout back.
unsafe impl GlobalAlloc for Uncounted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is a class.
        unsafe { self.allocate(class(layout.size(), layout)) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, and has this class.
        unsafe { self.free(block, class(layout.size(), layout)) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let (old, new) = (class(layout.size(), layout), class(new_size, layout));
        // SAFETY: the block is live and has the old class, and the new size is a class.
        if old == new { block } else { unsafe { self.resize(block, old, new.size()) } }
    }
}

fn main() {
    heapledger_contenders::main_without_scopes();
}
