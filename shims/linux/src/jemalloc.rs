//! jemalloc as a backend.

use core::alloc::Layout;
use core::ffi::c_int;
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::Relaxed;

use heapledger_core::Backend;
use tikv_jemalloc_sys::{
    MALLOCX_ALIGN, MALLOCX_ZERO, mallocx, nallocx, rallocx, sallocx, sdallocx,
};

/// jemalloc, with its size classes: a block counts as what jemalloc really sets aside for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jemalloc;

const SMALL: usize = 4096;
const STEP: usize = 8;

/// The classes of small sizes in steps of 8 bytes, or 0 until `nallocx` has been asked. They
/// depend on how jemalloc was built. Every writer stores the same value, so no order is needed.
static CLASSES: [AtomicU16; SMALL / STEP] = [const { AtomicU16::new(0) }; SMALL / STEP];

/// jemalloc rounds a small size up to its alignment, and takes the class of that.
#[inline(always)]
fn small_class(layout: Layout) -> Option<&'static AtomicU16> {
    CLASSES.get((layout.size().wrapping_sub(1) | (layout.align() - 1)) / STEP)
}

/// Any flag takes jemalloc off its fast path. A usable size is a multiple of its alignment, and
/// jemalloc aligns such a class to 16 bytes without being told.
#[inline(always)]
fn flags(layout: Layout) -> c_int {
    if layout.align() <= 16 { 0 } else { MALLOCX_ALIGN(layout.align()) }
}

// SAFETY: each method is jemalloc's own, with the same flags for the life of a block.
unsafe impl Backend for Jemalloc {
    const MAY_CALL_MALLOC: bool = false;

    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        self.usable_size_inline(layout).or_else(|| {
            // SAFETY: the size is not 0.
            let class = unsafe { nallocx(layout.size().max(1), MALLOCX_ALIGN(layout.align())) };
            if let (Some(entry), Ok(class)) = (small_class(layout), u16::try_from(class)) {
                entry.store(class, Relaxed);
            }
            (class != 0).then_some(class)
        })
    }

    #[inline(always)]
    fn usable_size_inline(&self, layout: Layout) -> Option<usize> {
        let class = small_class(layout)?.load(Relaxed);
        (class != 0).then_some(class.into())
    }

    #[inline]
    unsafe fn usable_size_of(&self, block: *mut u8) -> Option<usize> {
        // SAFETY: the block is live.
        Some(unsafe { sallocx(block.cast(), 0) })
    }

    #[inline(always)]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe { mallocx(layout.size(), flags(layout)).cast() }
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe { mallocx(layout.size(), flags(layout) | MALLOCX_ZERO).cast() }
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, and has this size and these flags.
        unsafe { sdallocx(block.cast(), layout.size(), flags(layout)) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live, and a usable size is not 0.
        unsafe { rallocx(block.cast(), new_size, flags(layout)).cast() }
    }
}
