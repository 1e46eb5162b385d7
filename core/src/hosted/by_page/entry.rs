//! What the table knows of one page, in one word.
//!
//! | Bits | Meaning |
//! |---|---|
//! | 0 to 10 | The size class of the blocks that start in the page, in steps of 8 bytes, or 0 for none |
//! | 11 to 19 | Where in the page the first such block can start, in the same steps |
//! | 63 | Whether the page is *mixed*, and so has an array with an owner for each block |
//! | 20 to 63, if mixed | The complement of the array's address, which sets bit 63 |
//! | 31 to 62, if not | The owner of every block |

use core::alloc::Layout;
use core::ptr;

use crate::hosted::page_map::PAGE;
use crate::ledger::base::hint::opaque;
use crate::ledger::base::sync::AtomicU32;
use crate::ledger::form::NOBODY;

const STEP: usize = 8;

/// The greatest class that an entry holds exactly.
pub const LARGEST: usize = 14 << 10;
/// Stands for every class above [`LARGEST`].
const LARGE: usize = LARGEST + STEP;

const START_SHIFT: u32 = 11;
const ARRAY_SHIFT: u32 = 20;
const OWNER_SHIFT: u32 = 31;
const MIXED: u64 = 1 << 63;

/// With this alignment, the address of an array fits in an entry if it is below 2⁴⁸.
const ARRAY_ALIGN: usize = 32;

/// 2³² divided by each class, rounded up. For a number under 2¹⁶, the high half of its product with
/// the reciprocal is its quotient by the class. The class divides the number exactly if the low half
/// is less than the reciprocal. No class and [`LARGE`] have 0, so they divide nothing.
const RECIPROCALS: &[u64; LARGE / STEP + 1] = &{
    let (mut reciprocals, mut index) = ([0; LARGE / STEP + 1], 1);
    while index <= LARGEST / STEP {
        reciprocals[index] = (u32::MAX as usize / (index * STEP) + 1) as u64;
        index += 1;
    }
    reciprocals
};

/// # Safety
/// `class` is a multiple of [`STEP`], and at most [`LARGE`].
#[inline(always)]
unsafe fn reciprocal(class: usize) -> u64 {
    // SAFETY: with 8 bytes for each reciprocal, a class is its own offset in the table.
    unsafe { *RECIPROCALS.as_ptr().byte_add(class) }
}

/// The word is 0, or came from one of the constructors here.
#[derive(Clone, Copy)]
pub struct Entry(pub u64);

impl Entry {
    /// The entry of a page where `block` has this class, and no block has an owner yet.
    #[inline]
    pub fn new(block: *mut u8, class: usize) -> Self {
        let class: usize = class.min(LARGE);
        let offset: usize = block.addr() % PAGE;
        let start: usize = if class >= PAGE { offset } else { offset % class };
        Self((class / STEP) as u64 | ((start / STEP) as u64) << START_SHIFT).with_owner(NOBODY)
    }

    /// The same page, with one owner for every block.
    #[inline(always)]
    pub fn with_owner(self, owner: u32) -> Self {
        Self((self.0 % (1 << ARRAY_SHIFT)) | u64::from(owner) << OWNER_SHIFT)
    }

    /// The same page, with an array that has the [`array_layout`](Self::array_layout).
    pub fn with_array(self, array: *mut AtomicU32) -> Self {
        let address: u64 = (array.expose_provenance() / ARRAY_ALIGN) as u64;
        Self((self.0 % (1 << ARRAY_SHIFT)) | !address << ARRAY_SHIFT)
    }

    /// The class, which is only known to be large if it is above [`LARGEST`].
    #[inline(always)]
    pub fn class(self) -> usize {
        (self.0 % (1 << START_SHIFT)) as usize * STEP
    }

    /// How far an address in the page lies after the first block's.
    #[inline(always)]
    fn distance(self, block: *mut u8) -> u32 {
        let start: usize = (self.0 >> START_SHIFT) as usize % (PAGE / STEP) * STEP;
        (block.addr() % PAGE).wrapping_sub(start) as u32
    }

    /// Whether the class is at most [`LARGEST`], and a block of it can start at this address in the page.
    #[inline(always)]
    pub fn has_small_place_for(self, block: *mut u8) -> bool {
        // SAFETY: no entry has a class above `LARGE`.
        let reciprocal: u32 = unsafe { reciprocal(self.class()) } as u32;
        // An address before the first block is less than a class away, so its product is not small either.
        self.distance(block).wrapping_mul(reciprocal) < reciprocal
    }

    /// Whether a block of the page's class can start at this address in the page.
    #[inline(always)]
    pub fn has_place_for(self, block: *mut u8) -> bool {
        if self.class() == LARGE {
            self.distance(block) == 0
        } else {
            self.has_small_place_for(block)
        }
    }

    /// Whether the entry is already right for a new block of this class.
    #[inline(always)]
    pub fn describes(self, block: *mut u8, class: usize) -> bool {
        self.class() == class.min(LARGE) && self.has_place_for(block)
    }

    /// Whether the page is not mixed, and has this owner.
    #[inline(always)]
    pub fn is_all_of(self, owner: u32) -> bool {
        self.0 >> OWNER_SHIFT == u64::from(owner)
    }

    #[inline(always)]
    pub fn is_mixed(self) -> bool {
        self.0 & MIXED != 0
    }

    /// The owner of a page that is not mixed.
    #[inline(always)]
    pub fn owner(self) -> u32 {
        (self.0 >> OWNER_SHIFT) as u32
    }

    /// How many blocks can start in the page. The page must have a class.
    pub fn places(self) -> usize {
        PAGE.div_ceil(self.class())
    }

    pub fn array_layout(self) -> Layout {
        let size: usize = (self.places() * size_of::<AtomicU32>()).next_multiple_of(ARRAY_ALIGN);
        // SAFETY: the alignment is a power of two, and the size is small.
        unsafe { Layout::from_size_align_unchecked(size, ARRAY_ALIGN) }
    }

    /// The array of a mixed page.
    #[inline(always)]
    pub fn array(self) -> *mut AtomicU32 {
        // Hiding the first shift spares the fast paths a wide constant, and so a register.
        ptr::with_exposed_provenance_mut(opaque((!self.0 >> ARRAY_SHIFT) as usize) * ARRAY_ALIGN)
    }

    /// A block's slot in the array (P1).
    ///
    /// # Safety
    /// The page is mixed and has this class, its array is live, and `block` starts in the page.
    #[inline(always)]
    pub unsafe fn slot<'a>(self, block: *mut u8, class: usize) -> &'a AtomicU32 {
        // SAFETY: the index is an offset in the page divided by the class, so it is below `places`.
        unsafe {
            let index: u64 = ((block.addr() % PAGE) as u64 * reciprocal(class)) >> 32;
            &*self.array().add(index as usize)
        }
    }
}
