//! jemalloc as a backend.

use core::alloc::Layout;
use core::ffi::c_int;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use heapledger_core::Backend;
use tikv_jemalloc_sys::{
    MALLOCX_ALIGN, MALLOCX_ZERO, malloc, mallocx, nallocx, rallocx, sallocx, sdallocx,
};

/// jemalloc, with its size classes: a block counts as what jemalloc really sets aside for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jemalloc;

const SMALL: usize = 4096;
const STEP: usize = 8;

const UNKNOWN: u32 = u32::MAX;

/// The classes of small sizes in steps of 8 bytes, once `nallocx` has been asked. They depend on
/// how jemalloc was built. Every writer stores the same value, so no order is needed.
static CLASSES: [AtomicU32; SMALL / STEP] = [const { AtomicU32::new(UNKNOWN) }; SMALL / STEP];

/// jemalloc rounds a small size up to its alignment, and takes the class of that.
#[inline(always)]
fn small_class(size: usize, align: usize) -> Option<&'static AtomicU32> {
    CLASSES.get((size.wrapping_sub(1) | (align - 1)) / STEP)
}

/// Any flag takes jemalloc off its fast path. A usable size is a multiple of its alignment, and
/// that is enough up to 16 bytes. It is enough for any small class too, since jemalloc lays those
/// blocks end to end from the start of a page.
#[inline(always)]
fn flags(size: usize, align: usize) -> c_int {
    if size < SMALL || align <= 16 { 0 } else { MALLOCX_ALIGN(align) }
}

// SAFETY: each method is jemalloc's own.
unsafe impl Backend for Jemalloc {
    const MAY_CALL_MALLOC: bool = false;

    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        self.usable_size_inline(layout.size(), layout.align()).or_else(|| {
            // SAFETY: the size is not 0.
            let class = unsafe { nallocx(layout.size().max(1), MALLOCX_ALIGN(layout.align())) };
            if let (Some(entry), Ok(class @ 1..)) =
                (small_class(layout.size(), layout.align()), u32::try_from(class))
            {
                entry.store(class, Relaxed);
            }
            (class != 0).then_some(class)
        })
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        let class = small_class(size, align)?.load(Relaxed);
        (class != UNKNOWN).then_some(class as usize)
    }

    #[inline]
    unsafe fn usable_size_of(&self, block: *mut u8) -> Option<usize> {
        // SAFETY: the block is live.
        Some(unsafe { sallocx(block.cast(), 0) })
    }

    #[inline(always)]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe {
            match flags(layout.size(), layout.align()) {
                // `mallocx` has no fast path.
                0 => malloc(layout.size()).cast(),
                flags => mallocx(layout.size(), flags).cast(),
            }
        }
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: a usable size is not 0.
        unsafe {
            mallocx(layout.size(), flags(layout.size(), layout.align()) | MALLOCX_ZERO).cast()
        }
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, and has this size and these flags.
        unsafe { sdallocx(block.cast(), layout.size(), flags(layout.size(), layout.align())) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live, and a usable size is not 0.
        unsafe { rallocx(block.cast(), new_size, flags(new_size, layout.align())).cast() }
    }
}
