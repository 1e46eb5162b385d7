//! mimalloc as a backend.

use std::alloc::Layout;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_core::Backend;
use libmimalloc_sys::{
    mi_free, mi_malloc, mi_malloc_aligned, mi_realloc, mi_realloc_aligned, mi_zalloc,
    mi_zalloc_aligned,
};

// Every version of the library has these, but the sys crate's 0.1 declares them only under a feature.
unsafe extern "C" {
    fn mi_collect(force: bool);
    fn mi_good_size(size: usize) -> usize;
}

/// mimalloc, with its size classes: a block counts as what mimalloc really sets aside for it.
///
/// Two kinds of padding are left out: that of mimalloc's `secure` and `debug` builds, and what it
/// adds to align a block of over 1 KiB to more than 16 bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mimalloc;

/// Every block of at least this size has this alignment, and a smaller one has that of its size.
const NATURAL_ALIGN: usize = 16;

/// Every small size class is a multiple of this.
const STEP: usize = size_of::<usize>();

/// The class of each size up to 4 KiB, in steps, or 0 until mimalloc has been asked for it. The
/// classes depend on how mimalloc was built, so they cannot be constants.
///
/// `Relaxed` is enough: an entry publishes nothing else, and every writer stores the same value.
static CLASSES: [AtomicU16; 4096 / STEP] = [const { AtomicU16::new(0) }; 4096 / STEP];

/// The entry for `size` rounded up to `align`.
#[inline(always)]
fn entry(size: usize, align: usize) -> Option<&'static AtomicU16> {
    CLASSES.get((size.wrapping_sub(1) | (align - 1)) / STEP)
}

/// Rounds a class down to `align`, so that it is its own class even where mimalloc pads blocks.
#[inline(always)]
fn aligned(class: usize, align: usize) -> usize {
    class & !(align - 1)
}

// SAFETY: each method is mimalloc's own. A usable size is a multiple of its alignment, so up to
// `NATURAL_ALIGN` the plain functions align it.
unsafe impl Backend for Mimalloc {
    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        let (size, align): (usize, usize) = (layout.size().max(1), layout.align());
        self.usable_size_inline(size, align).or_else(|| {
            // SAFETY: it takes any size.
            let class: usize = unsafe { mi_good_size(size.next_multiple_of(align.max(STEP))) };
            if let (Some(entry), Ok(class)) = (entry(size, align), u16::try_from(class)) {
                entry.store(class, Relaxed);
            }
            Some(aligned(class, align))
        })
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        let class: u16 = entry(size, align)?.load(Relaxed);
        (class != 0).then(|| aligned(class.into(), align))
    }

    #[inline(always)]
    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the alignment is a power of two.
        unsafe {
            match layout.align() {
                ..=NATURAL_ALIGN => mi_malloc(layout.size()).cast(),
                align => mi_malloc_aligned(layout.size(), align).cast(),
            }
        }
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the alignment is a power of two.
        unsafe {
            match layout.align() {
                ..=NATURAL_ALIGN => mi_zalloc(layout.size()).cast(),
                align => mi_zalloc_aligned(layout.size(), align).cast(),
            }
        }
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block is live.
        unsafe { mi_free(block.cast()) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live, and the alignment is a power of two.
        unsafe {
            #[cfg(target_os = "linux")]
            if heapledger_linux::is_huge_growth(layout, new_size) {
                return heapledger_linux::move_in_pieces(self, block, layout, new_size);
            }
            match layout.align() {
                ..=NATURAL_ALIGN => mi_realloc(block.cast(), new_size).cast(),
                align => mi_realloc_aligned(block.cast(), new_size, align).cast(),
            }
        }
    }

    fn purge(&self) {
        // SAFETY: the call has no precondition.
        unsafe { mi_collect(true) }
    }
}
