//! The system's allocator, behind the cache.

use std::alloc::{self, GlobalAlloc, Layout};

use heapledger_core::Backend;
use heapledger_core::cache::{CacheBudget, Cached, ThreadCache};

use crate::process::Thread;

/// The alignment that `malloc` gives every block. Each cached one is made with it.
const ALIGN: usize = 2 * size_of::<usize>();
const STEP: usize = 8;
/// glibc's blocks are 8 bytes more than a multiple of 16, so these classes waste none of them.
const OFFSET: u16 = if cfg!(target_env = "gnu") { 8 } else { 0 };
const LARGEST: usize = 4080 + OFFSET as usize;

/// Steps of 16 bytes up to 256, and then eight classes to each doubling.
const CLASSES: &[u16; 48] = &{
    let (mut classes, mut index, mut size) = ([LARGEST as u16; 48], 0, 16_u16);
    while index < classes.len() - 1 {
        classes[index] = size + OFFSET;
        size += if size < 256 { 16 } else { 1 << (size.ilog2() - 3) };
        index += 1;
    }
    classes
};

/// The classes of the sizes up to [`LARGEST`], in steps of 8 bytes.
const CLASS_OF: &[u16; LARGEST / STEP] = &{
    let (mut table, mut index, mut class) = ([0; LARGEST / STEP], 0, 0);
    while index < table.len() {
        class += ((index + 1) * STEP > CLASSES[class] as usize) as usize;
        table[index] = CLASSES[class];
        index += 1;
    }
    table
};

/// [`std::alloc::System`], with the thread's [cache](crate::cache) for blocks under 4 KiB.
///
/// Those are rounded up to a size class, by about an eighth at most and to at least 16 bytes, and count as that. A
/// larger block counts as the size asked for.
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
        class.size() <= LARGEST && class.align() <= ALIGN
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
