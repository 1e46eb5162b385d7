//! A thin cache of freed blocks for each thread, in front of a backend.
//!
//! A wrapper cannot beat the allocator that it wraps, but taking a block off a list and counting it
//! is less work than either allocator's own fast path. A cached block has been credited, so the
//! cache changes no figure and no limit. It only costs memory, and that is bounded:
//!
//! - **C1.** A thread's cache holds at most [`MOST_FOR_A_THREAD`], and all of them together at most
//!   [`MOST_FOR_ALL`]. Each block counts as its size plus 64 bytes.
//! - **C2.** Room starts at 0 and is earned by misses, so a thread that only frees keeps nothing.
//! - **C3.** Every 1,024 frees that do not fit empty the cache. The thread may be shedding memory, and
//!   scattered blocks would keep the backend's slabs from being given back.
//! - **C4.** Under pressure, a thread's next free of a cached class empties that cache.

mod budget;
mod thread;

use core::alloc::Layout;

pub use budget::{CacheBudget, MOST_FOR_A_THREAD, MOST_FOR_ALL};
pub use thread::ThreadCache;

use self::thread::LISTS;
use crate::hosted::resize_by_moving;
use crate::{Backend, KnowsSizes, OwnerStore};

/// The greatest size class that can be cached.
const LARGEST: usize = 14 << 10;
/// The least class that is cached, which has room for a link.
const LEAST: usize = 8;

/// A backend with a cache for each thread. A type that implements this is a [`Backend`].
///
/// # Safety
/// - [`with_cache`](Self::with_cache) gives each thread a cache that serves no other type, and that
///   no interrupt or signal handler reaches while the thread is using it.
/// - [`source`](Self::source) is always the same backend. Any [owners](Backend::owners) that it
///   keeps lie outside its blocks' size classes.
/// - For a layout that [`is_cached`](Self::is_cached), the size is one of the
///   [`CLASSES`](Self::CLASSES), and every block of that class suits the layout. It is aligned for a
///   pointer, and can be freed with that alignment.
pub unsafe trait Cached: 'static {
    /// The backend behind the cache.
    type Source: Backend + 'static;

    /// The size classes that are cached, in rising order: at most 48 multiples of 4, from 8 B to 14 KiB.
    const CLASSES: &'static [u16];

    /// Whether a free block's link to the next is checked before it is followed. That is a little
    /// slower, but a C program that writes to a block after `free` does not break the heap. Every
    /// block must then be aligned to 16 bytes, and have an address below 2⁴⁸.
    const CHECKS_LINKS: bool = false;

    /// The backend behind the cache.
    fn source() -> &'static Self::Source;

    /// Whether blocks of this size class and alignment are cached.
    fn is_cached(class: Layout) -> bool;

    /// Calls `f` with the running thread's cache.
    fn with_cache<R>(f: impl FnOnce(&ThreadCache) -> R) -> R;

    /// The bound that all threads' caches share.
    fn budget() -> &'static CacheBudget;

    /// Whether the running thread may fill its cache. If so, it must call [`ThreadCache::empty`] when
    /// it ends, and answer no from then on. This must not allocate.
    fn may_fill() -> bool;
}

/// The index in [`Cached::CLASSES`] of a class.
///
/// # Safety
/// `size` is one of them.
#[inline(always)]
unsafe fn list_of<C: Cached>(size: usize) -> usize {
    // An entry for each byte spares the fast paths a shift. Only those of classes are ever read.
    let lists: &'static [u8; LARGEST + 1] = const {
        assert!(C::CLASSES.len() <= LISTS);
        &{
            let (mut lists, mut list) = ([0; LARGEST + 1], 0);
            while list < C::CLASSES.len() {
                assert!(C::CLASSES[list] as usize >= LEAST && C::CLASSES[list].is_multiple_of(4));
                lists[C::CLASSES[list] as usize] = list as u8;
                list += 1;
            }
            lists
        }
    };
    // SAFETY: the table has an entry for each class, and each entry is less than `LISTS`.
    unsafe {
        let list = usize::from(*lists.get_unchecked(size));
        debug_assert!(usize::from(C::CLASSES[list]) == size);
        core::hint::assert_unchecked(list < LISTS);
        list
    }
}

// SAFETY: a block is the source's, of its own class, and is on at most one list while it is free.
#[diagnostic::do_not_recommend]
unsafe impl<C: Cached> Backend for C {
    const HEADER_BYTES: usize = C::Source::HEADER_BYTES;

    #[inline(always)]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        C::source().usable_size(layout)
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        C::source().usable_size_inline(size, align)
    }

    #[inline(always)]
    fn owners(&self) -> Option<&impl OwnerStore> {
        C::source().owners()
    }

    #[inline(always)]
    unsafe fn take_cached(&self, class: Layout, admit: impl FnOnce(*mut u8) -> bool) -> *mut u8 {
        if !C::is_cached(class) {
            return core::ptr::null_mut();
        }
        // SAFETY: the class is cached, so it has a list, and that list has blocks of its size.
        C::with_cache(
            #[inline(always)]
            |cache| unsafe { cache.take::<C>(list_of::<C>(class.size()), class.size(), admit) },
        )
    }

    #[inline(always)]
    unsafe fn allocate(&self, class: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe {
            let block = self.take_cached(class, |_| true);
            if !block.is_null() {
                return block;
            }
            if C::is_cached(class) {
                C::with_cache(|cache| cache.count_miss::<C>(class.size()));
            }
            C::source().allocate(class)
        }
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, class: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same, and a new block has as many bytes as its class.
        unsafe {
            if !C::is_cached(class) {
                return C::source().allocate_zeroed(class);
            }
            let block = self.allocate(class);
            if !block.is_null() {
                // The optimiser would turn `malloc` and `memset` into `calloc`, which may be us.
                block
                    .with_addr(crate::ledger::base::hint::opaque(block.addr()))
                    .write_bytes(0, class.size());
            }
            block
        }
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, class: Layout) {
        // SAFETY: the block is live, and a cached class has a list.
        unsafe {
            if !C::is_cached(class) {
                return C::source().free(block, class);
            }
            C::with_cache(
                #[inline(always)]
                |cache| cache.put::<C>(list_of::<C>(class.size()), block, class.size()),
            );
        }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, old: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live, and a usable size makes a layout.
        unsafe {
            let new = Layout::from_size_align_unchecked(new_size, old.align());
            if !(C::is_cached(old) && C::is_cached(new)) {
                return C::source().resize(block, old, new_size);
            }
            resize_by_moving(self, block, old, new_size)
        }
    }

    fn purge(&self) {
        C::with_cache(ThreadCache::empty);
        C::source().purge();
    }
}

// SAFETY: a block is the source's, and keeps its class while it is cached.
#[diagnostic::do_not_recommend]
unsafe impl<C: Cached<Source: KnowsSizes>> KnowsSizes for C {
    #[inline(always)]
    unsafe fn usable_size_of(&self, block: *mut u8) -> usize {
        // SAFETY: the contracts are the same.
        unsafe { C::source().usable_size_of(block) }
    }
}
