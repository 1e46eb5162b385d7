//! The system's allocator, behind the cache.

use std::alloc::{self, GlobalAlloc, Layout};

use heapledger_core::Backend;
use heapledger_core::cache::{CacheBudget, Cached, ThreadCache};

use crate::process::Thread;

/// The alignment that `malloc` gives every block. Each cached one is made with it.
const ALIGN: usize = 2 * size_of::<usize>();
/// What `malloc` takes beside each block. With that, its blocks are a multiple of 16 bytes.
const HEADER: usize = match (cfg!(target_env = "gnu"), cfg!(target_env = "musl")) {
    (true, _) => 8,
    (_, true) => 4,
    _ => 0,
};
/// glibc's least block has 32 bytes.
const LEAST: usize = if cfg!(target_env = "gnu") { 32 } else { 16 } - HEADER;
/// The largest class. A larger block is not rounded.
const LARGEST: usize = 4096 - if HEADER == 0 { 16 } else { HEADER };
/// Every class is a multiple of this.
const STEP: usize = if HEADER == 4 { 4 } else { 8 };

/// The classes that are cached, which are the smallest.
const CLASSES: &[u16; 48] = &{
    let (mut classes, mut index) = ([0; 48], 0);
    while index < classes.len() {
        classes[index] = (LEAST + 16 * index) as u16;
        index += 1;
    }
    classes
};
const LARGEST_CACHED: usize = CLASSES[CLASSES.len() - 1] as usize;

/// The classes of the sizes up to [`LARGEST`], for each [`STEP`]. They are `malloc`'s own, so
/// rounding up to one takes no more memory.
const CLASS_OF: &[u16; LARGEST / STEP] = &{
    let (mut table, mut index) = ([0; LARGEST / STEP], 0);
    while index < table.len() {
        let beyond_least: usize = ((index + 1) * STEP).saturating_sub(LEAST);
        table[index] = (LEAST + beyond_least.next_multiple_of(16)) as u16;
        index += 1;
    }
    table
};

/// [`std::alloc::System`], with the thread's [cache](crate::cache) for blocks of up to about 770 bytes.
///
/// A block under 4 KiB counts as its size rounded up in steps of 16 bytes, as glibc and musl round
/// it. A larger block counts as the size asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct System;

// SAFETY: that cache serves this type alone. `Rounded` gives every layout that is cached one of
// the classes, and makes and frees all of them with one alignment.
unsafe impl Cached for System {
    type Source = Rounded;

    const CLASSES: &'static [u16] = CLASSES;

    #[inline(always)]
    fn source() -> &'static Rounded {
        &Rounded
    }

    #[inline(always)]
    fn is_cached(class: Layout) -> bool {
        class.size() <= LARGEST_CACHED && class.align() <= ALIGN
    }

    #[inline(always)]
    fn with_cache<R>(f: impl FnOnce(&ThreadCache) -> R) -> R {
        Thread::with(
            #[inline(always)]
            |thread| f(&thread.caches.system),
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

/// The system's allocator with size classes, and no cache.
pub struct Rounded;

/// The layout that the system's allocator is given.
#[inline(always)]
fn aligned(class: Layout) -> Layout {
    // SAFETY: `usable_size` gives only sizes that make a layout with this alignment.
    unsafe { Layout::from_size_align_unchecked(class.size(), class.align().max(ALIGN)) }
}

// SAFETY: each method is the system's, which always gets the same layout for a block.
unsafe impl Backend for Rounded {
    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        let unrounded = || layout.align_to(ALIGN).ok().map(|layout| layout.size());
        self.usable_size_inline(layout.size().max(1), layout.align()).or_else(unrounded)
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        let class: &u16 = CLASS_OF.get(size.wrapping_sub(1) / STEP).filter(|_| align <= ALIGN)?;
        // SAFETY: the table ends there. Saying so spares the callers a test.
        unsafe { std::hint::assert_unchecked(usize::from(*class) <= LARGEST) };
        Some(usize::from(*class))
    }

    #[inline(always)]
    unsafe fn allocate(&self, class: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe { alloc::System.alloc(aligned(class)) }
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, class: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe { alloc::System.alloc_zeroed(aligned(class)) }
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, class: Layout) {
        // SAFETY: the block is live, and was made with this layout.
        unsafe { alloc::System.dealloc(block, aligned(class)) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, class: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live and was made with this layout, and the new size is usable.
        unsafe { alloc::System.realloc(block, aligned(class), new_size) }
    }
}
