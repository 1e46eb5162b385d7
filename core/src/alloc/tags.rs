//! Where a block's owner is written down.
//!
//! A small block ends in a tag, in the last bytes of its size class, where a `free` that has only
//! the pointer can find it too. A large one has an entry in the ledger's [`OwnerMap`].

use core::alloc::Layout;
use core::ptr;

use super::{Tracked, bytes, size_class, small_class};
use crate::batch::INLINE_BELOW;
use crate::platform::{Backend, Platform};
use crate::scope::{Ledger, OwnerMap, Storage};
use crate::sync::opaque;
use crate::tree::ROOT;

#[repr(C, packed)]
struct Unaligned<T>(T);

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    const TAG_BYTES: usize = if TAGGED { S::TAG_BYTES } else { 0 };
    const LEAST_MAPPED: usize = if TAGGED { S::Owners::LEAST_BLOCK } else { usize::MAX };

    /// The size class of a request, tag included.
    #[inline(always)]
    pub(super) fn class(&self, size: usize, align: usize) -> Option<Layout> {
        if size < Self::LEAST_MAPPED {
            let class = size_class(&self.backend, size.checked_add(Self::TAG_BYTES)?, align)?;
            if !Self::is_mapped(class) {
                return Some(class);
            }
        }
        size_class(&self.backend, size.max(Self::LEAST_MAPPED), align)
    }

    /// The class of a request with the alignment of `layout`.
    #[inline(always)]
    pub(super) fn class_like(&self, layout: Layout, size: usize) -> Option<Layout> {
        // SAFETY: every layout's alignment is.
        unsafe { core::hint::assert_unchecked(layout.align().is_power_of_two()) };
        self.class(size, layout.align())
    }

    /// # Safety
    /// A block of this allocator was allocated with `layout`.
    #[inline(always)]
    pub(super) unsafe fn class_of_live(&self, layout: Layout) -> Layout {
        // SAFETY: the layout had a class then, and a backend's answers never change.
        unsafe {
            if Self::LEAST_MAPPED != usize::MAX {
                return self.class(layout.size(), layout.align()).unwrap_unchecked();
            }
            // The compiler would keep the checks, which firmware has no room for.
            let sized = |size| Layout::from_size_align_unchecked(size, layout.align());
            sized(
                self.backend.usable_size(sized(layout.size() + Self::TAG_BYTES)).unwrap_unchecked(),
            )
        }
    }

    /// The same as [`Self::class`] for a request that the fast path may serve, or `None`.
    #[inline(always)]
    pub(super) fn inline_class(&self, layout: Layout) -> Option<Layout> {
        self.inline_class_like(layout, layout.size())
    }

    /// The same for a request with the alignment of `layout`. `size` is at most `isize::MAX`.
    #[inline(always)]
    pub(super) fn inline_class_like(&self, layout: Layout, size: usize) -> Option<Layout> {
        const { assert!(INLINE_BELOW <= Self::LEAST_MAPPED, "the fast path writes a tag") };
        small_class(&self.backend, size + Self::TAG_BYTES, layout)
    }

    #[inline(always)]
    fn is_mapped(class: Layout) -> bool {
        Self::LEAST_MAPPED != usize::MAX && class.size() >= Self::LEAST_MAPPED
    }

    /// Records that `slot` was charged for a block.
    ///
    /// # Safety
    /// `block` is the backend's pointer to a live block of this class.
    #[inline(always)]
    pub(super) unsafe fn set_owner(&self, block: *mut u8, class: Layout, slot: u32) {
        if !Self::is_mapped(class) {
            // SAFETY: the contracts are the same.
            return unsafe { Self::set_tag(block, class.size(), slot) };
        }
        block.expose_provenance(); // See `whole_block`.
        if !self.ledger.owners.set(block.addr(), slot) {
            self.give_to_root(slot, bytes(class));
        }
    }

    /// # Safety
    /// As for [`Self::set_owner`], with a class of `size` bytes that is not mapped.
    #[inline(always)]
    pub(super) unsafe fn set_tag(block: *mut u8, size: usize, slot: u32) {
        block.expose_provenance(); // See `whole_block`.
        // SAFETY: the class has room for a tag after the bytes that were asked for.
        unsafe {
            let place = block.add(size - Self::TAG_BYTES);
            // Volatile, or the optimiser may take a store just before a free for a dead one.
            match Self::TAG_BYTES {
                0 => {}
                1 => place.write_volatile(slot as u8),
                2 => {
                    place.cast::<Unaligned<u16>>().write_volatile(Unaligned((slot as u16).to_le()))
                }
                _ => place.cast::<Unaligned<u32>>().write_volatile(Unaligned(slot.to_le())),
            }
        }
    }

    /// A block with no entry will be credited to the root, so that is who must hold the charge.
    #[cold]
    fn give_to_root(&self, slot: u32, bytes: isize) {
        let books = &self.ledger.books;
        if let (_, Some(credit)) = books.tree.transfer(slot, bytes, ROOT, bytes) {
            books.apply(credit, false);
        }
    }

    /// # Safety
    /// `block` came from [`whole_block`], for a live block of this allocator and class.
    #[inline(always)]
    pub(super) unsafe fn owner(&self, block: *mut u8, class: Layout) -> u32 {
        if Self::is_mapped(class) {
            return self.ledger.owners.get(block.addr());
        }
        let mut tag = [0; 4];
        // SAFETY: `set_owner` wrote these bytes, which lie beyond what the user may touch.
        unsafe {
            let place = block.add(class.size() - Self::TAG_BYTES);
            place.copy_to_nonoverlapping(tag.as_mut_ptr(), Self::TAG_BYTES);
        }
        u32::from_le_bytes(tag)
    }
}

/// The backend's pointer to a block, given the user's.
///
/// To the compiler, the user's pointer reaches only the bytes that were asked for, and a tag beyond
/// them is memory that nobody wrote. So the backend's provenance is exposed when a block is made,
/// and taken up again here through an address whose origin the optimiser cannot see.
#[inline(always)]
pub(super) fn whole_block(block: *mut u8) -> *mut u8 {
    ptr::with_exposed_provenance_mut(opaque(block.addr()))
}
