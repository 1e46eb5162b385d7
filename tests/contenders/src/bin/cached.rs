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
fn layout_of(size: usize, align: usize) -> Layout {
    // SAFETY: the alignment is a layout's, and the workloads ask for no size that is near to overflowing.
    unsafe { Layout::from_size_align_unchecked(size, align) }
}

#[inline(always)]
fn class(size: usize, align: usize) -> Layout {
    layout_of(HEAP.usable_size(layout_of(size, align)).unwrap_or(size), align)
}

/// As in heapledger, the fast paths serve these classes alone, and so need no stack frame.
#[inline(always)]
fn small_class(layout: Layout) -> Option<Layout> {
    let size: usize = HEAP.usable_size_inline(layout.size(), layout.align())?;
    (size < 4096).then(|| layout_of(size, layout.align()))
}

#[inline(never)]
fn allocate_slowly(size: usize, align: usize) -> *mut u8 {
    // SAFETY: the size is a class.
    unsafe { HEAP.allocate(class(size, align)) }
}

/// # Safety
/// The block is live, and was asked for with this size and alignment.
#[inline(never)]
unsafe fn free_slowly(block: *mut u8, size: usize, align: usize) {
    // SAFETY: the block has this class.
    unsafe { HEAP.free(block, class(size, align)) }
}

// SAFETY: the class follows from the layout, so the backend always gets its own layout back.
unsafe impl GlobalAlloc for Uncounted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is a class.
        let take = |class: Layout| unsafe { self.take_cached(class, |_| true) };
        let block: *mut u8 = small_class(layout).map_or(std::ptr::null_mut(), take);
        if block.is_null() { allocate_slowly(layout.size(), layout.align()) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, and has this layout.
        unsafe {
            match small_class(layout) {
                Some(class) => self.free(block, class),
                None => free_slowly(block, layout.size(), layout.align()),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let (old, new) = (class(layout.size(), layout.align()), class(new_size, layout.align()));
        // SAFETY: the block is live and has the old class, and the new size is a class.
        if old == new { block } else { unsafe { self.resize(block, old, new.size()) } }
    }
}

fn main() {
    heapledger_contenders::main_without_scopes();
}
