//! jemalloc as a backend.

mod page_table;

use core::alloc::Layout;
use core::ffi::c_int;

use heapledger_core::{Backend, KnowsSizes};
pub use page_table::JEMALLOC_BY_PAGE;
use tikv_jemalloc_sys::{
    MALLOCX_ALIGN, MALLOCX_ZERO, malloc, mallocx, nallocx, rallocx, sallocx, sdallocx, xallocx,
};

/// jemalloc, with its size classes: a block counts as what jemalloc really sets aside for it.
///
/// If jemalloc gets a quantum above its default from `JEMALLOC_OVERRIDE` or from compiler flags,
/// set `JEMALLOC_SYS_WITH_LG_QUANTUM` to match, since the small classes are worked out from that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Jemalloc;

const SMALL: usize = 4096;
const STEP: usize = 8;

/// The least distance between size classes. Too great a value only rounds requests up further.
const QUANTUM: usize = match u32::from_str_radix(env!("LG_QUANTUM"), 10) {
    Ok(bits) => 1 << bits,
    Err(_) => panic!("the build script gives a number"),
};

/// jemalloc's rule: powers of two up to the quantum, and then four classes to each doubling.
const fn class_of(size: usize) -> usize {
    if size <= QUANTUM {
        return size.next_power_of_two();
    }
    let quarter: usize = (1 << (size - 1).ilog2()) / 4;
    ((size - 1) | quarter.saturating_sub(1) | (QUANTUM - 1)) + 1
}

/// The greatest class below [`SMALL`].
const LAST_SMALL: usize = SMALL - if QUANTUM > SMALL / 8 { QUANTUM } else { SMALL / 8 };

/// With the least page size, the greatest class that jemalloc cuts from a slab. The classes above
/// it depend on jemalloc's version and options.
const LAST_IN_SLAB: usize = 14 << 10;

/// The classes of the first multiples of `step`.
const fn classes<const N: usize>(step: usize) -> [u16; N] {
    let (mut classes, mut index) = ([0; N], 0);
    while index < N {
        classes[index] = class_of((index + 1) * step) as u16;
        index += 1;
    }
    classes
}

/// The classes of the sizes up to [`LAST_SMALL`], in steps of 8 bytes.
const CLASSES: &[u16; LAST_SMALL / STEP] = &classes(STEP);

/// The same up to [`LAST_IN_SLAB`], in the steps that suit the sizes beyond the first table.
const MEDIUM_STEP: usize = SMALL / 8;
const MEDIUM_CLASSES: &[u16; LAST_IN_SLAB / MEDIUM_STEP] = &classes(MEDIUM_STEP);

/// The class of a size that is beyond the first table, if that is cut from a slab.
#[inline(always)]
fn beyond_the_table(size: usize, align: usize) -> Option<usize> {
    let index: usize = size.wrapping_sub(1) / MEDIUM_STEP;
    let is_medium: bool = size > LAST_SMALL && align <= 16;
    MEDIUM_CLASSES.get(index).filter(|_| is_medium).map(|class| usize::from(*class))
}

/// Any flag takes jemalloc off its fast path. A usable size is a multiple of its alignment, and
/// that is enough up to 16 bytes. It is enough for any small class too, since jemalloc lays those
/// blocks end to end from the start of a page.
#[inline(always)]
fn needs_no_flag(size: usize, align: usize) -> bool {
    align <= 16 || size < SMALL
}

#[inline(always)]
fn flags(size: usize, align: usize) -> c_int {
    if needs_no_flag(size, align) { 0 } else { MALLOCX_ALIGN(align) }
}

impl Jemalloc {
    /// Every class that jemalloc may cut from a slab, whatever its quantum.
    pub const SLAB_CLASSES: &[u16] = &{
        let (mut classes, mut index) = ([STEP as u16; 43], 1);
        while index < classes.len() {
            let last: u16 = classes[index - 1];
            classes[index] = last + if last < 128 { STEP as u16 } else { 1 << (last.ilog2() - 2) };
            index += 1;
        }
        assert!(classes[index - 1] as usize == LAST_IN_SLAB);
        classes
    };

    /// Whether the size is among the [`SLAB_CLASSES`](Self::SLAB_CLASSES), and any block of that
    /// class has the alignment. The size is a usable size for the alignment.
    #[inline(always)]
    pub fn is_any_of_its_class(class: Layout) -> bool {
        class.size() <= LAST_IN_SLAB && needs_no_flag(class.size(), class.align())
    }
}

// SAFETY: each method is jemalloc's own.
unsafe impl Backend for Jemalloc {
    #[inline]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        let (size, align): (usize, usize) = (layout.size(), layout.align());
        // Buffers are often powers of two, which are classes in every version and with any option.
        // An alignment above the page size can raise the class.
        if size > LAST_IN_SLAB && size.is_power_of_two() && align <= SMALL && size <= 1 << 30 {
            return Some(size);
        }
        let ask_jemalloc = || {
            // SAFETY: the size is not 0.
            let class: usize = unsafe { nallocx(size.max(1), MALLOCX_ALIGN(align)) };
            (class != 0).then_some(class)
        };
        self.usable_size_inline(size, align)
            .or_else(|| beyond_the_table(size, align))
            .or_else(ask_jemalloc)
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        // jemalloc rounds a small size up to its alignment, and takes the class of that.
        let class: usize = usize::from(*CLASSES.get((size.wrapping_sub(1) | (align - 1)) / STEP)?);
        // SAFETY: the table ends there. Saying so spares the callers a test.
        unsafe { core::hint::assert_unchecked(class <= LAST_SMALL) };
        Some(class)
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
        let (old_size, align) = (layout.size(), layout.align());
        // SAFETY: the block is live, and a usable size is not 0 and makes a layout.
        unsafe {
            if crate::is_huge_growth(layout, new_size) {
                let has_grown: bool =
                    xallocx(block.cast(), new_size, 0, flags(new_size, align)) >= new_size;
                return if has_grown {
                    block
                } else {
                    crate::move_in_pieces(self, block, layout, new_size)
                };
            }
            if old_size.max(new_size) >= SMALL {
                return rallocx(block.cast(), new_size, flags(new_size, align)).cast();
            }
            // A small block changes class only by moving, and `rallocx` has no fast path for that.
            let moved = self.allocate(Layout::from_size_align_unchecked(new_size, align));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, old_size.min(new_size));
                self.free(block, layout);
            }
            moved
        }
    }

    fn purge(&self) {
        crate::memory::jemalloc::purge();
    }
}

// SAFETY: jemalloc keeps each block's class.
unsafe impl KnowsSizes for Jemalloc {
    #[inline]
    unsafe fn usable_size_of(&self, block: *mut u8) -> usize {
        // SAFETY: the block is live.
        unsafe { sallocx(block.cast(), 0) }
    }
}
