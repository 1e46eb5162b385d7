//! Where a global allocator writes a block's owner down.
//!
//! A small block ends in a tag, in the last bytes of its size class, where a `free` that has only
//! the pointer can find it too. A large one has an entry in the ledger's [`OwnerMap`]. A backend that
//! [keeps owners](Backend::KEEPS_OWNERS) does so for every block, in place of both.

use core::alloc::Layout;
use core::ptr;

use super::blocks::{Blocks, MARK};
use super::{MEDIUM_BELOW, Tracked, bytes, size_class, small_class};
use crate::batch::SMALL_BELOW;
use crate::charging::Charging;
use crate::hint::opaque;
use crate::platform::{Backend, Platform};
use crate::tracker::{CurrentScope, Ledger, OwnerMap, Payer, Storage};

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    const WRITES_OWNERS: bool = TAGGED && !B::KEEPS_OWNERS;
    const TAG_BYTES: usize = if Self::WRITES_OWNERS { S::TAG_BYTES } else { 0 };
    const LEAST_MAPPED: usize =
        if Self::WRITES_OWNERS { S::OwnerMap::LEAST_BLOCK } else { usize::MAX };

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
        // SAFETY: every layout's alignment is a power of two.
        unsafe { core::hint::assert_unchecked(layout.align().is_power_of_two()) };
        self.class(size, layout.align())
    }

    /// # Safety
    /// A block of this allocator was allocated with `layout`.
    #[inline(always)]
    pub(super) unsafe fn class_of_live(&self, layout: Layout) -> Layout {
        // SAFETY: the layout had a class then, and a backend's answers never change.
        unsafe {
            let sized = |size| Layout::from_size_align_unchecked(size, layout.align());
            let class = |size| sized(self.backend.usable_size(sized(size)).unwrap_unchecked());
            // This is `Self::class` without its checks, which the compiler would keep.
            if Self::LEAST_MAPPED == usize::MAX || layout.size() < Self::LEAST_MAPPED {
                let tagged: Layout = class(layout.size() + Self::TAG_BYTES);
                if !Self::is_mapped(tagged) {
                    return tagged;
                }
            }
            let mapped: Layout = class(layout.size().max(Self::LEAST_MAPPED));
            core::hint::assert_unchecked(Self::is_mapped(mapped));
            mapped
        }
    }

    /// The class of a request with the alignment of `layout`, if a fast path may serve it. `size`
    /// is at most `isize::MAX`.
    #[inline(always)]
    pub(super) fn fast_class(&self, layout: Layout, size: usize) -> Option<Layout> {
        const { assert!(SMALL_BELOW <= Self::LEAST_MAPPED, "the fast path writes a tag") };
        let has_fast_paths = <S::Charging<P>>::HAS_FAST_PATHS;
        has_fast_paths.then(|| small_class(&self.backend, size + Self::TAG_BYTES, layout))?
    }

    /// The class of a request that is in the owner map, if the backend knows it without a call.
    #[inline(always)]
    pub(super) fn mapped_class(&self, layout: Layout) -> Option<Layout> {
        let size =
            Some(layout.size()).filter(|size| (Self::LEAST_MAPPED..MEDIUM_BELOW).contains(size))?;
        let class: usize = self.backend.usable_size_inline(size, layout.align())?;
        // SAFETY: a class is at least its request, and makes a layout with its alignment.
        unsafe {
            core::hint::assert_unchecked(class >= size);
            Some(Layout::from_size_align_unchecked(class, layout.align()))
        }
    }

    #[inline(always)]
    pub(super) fn is_mapped(class: Layout) -> bool {
        Self::LEAST_MAPPED != usize::MAX && class.size() >= Self::LEAST_MAPPED
    }

    /// # Safety
    /// `block` is the backend's pointer to a live block of this class, which is not mapped.
    #[inline(always)]
    pub(super) unsafe fn set_tag(&self, block: *mut u8, class: Layout, owner: u32) {
        block.expose_provenance(); // See `whole_block`.
        if TAGGED && B::KEEPS_OWNERS {
            // SAFETY: the contracts are the same.
            return unsafe { self.backend.set_owner(block, class, owner) };
        }
        // Through the backend's own pointer, the optimiser may take a write that comes just before a
        // free for a dead store.
        let block: *mut u8 = whole_block(block);
        // SAFETY: the class has room for a tag after the bytes that were asked for.
        unsafe {
            let place = block.add(class.size() - Self::TAG_BYTES);
            place.copy_from_nonoverlapping(owner.to_le_bytes().as_ptr(), Self::TAG_BYTES);
        }
    }

    /// A block with no entry in the map will be credited to the root, so only the root may hold it.
    #[cold]
    fn give_to_root(&self, owner: u32, bytes: isize) {
        self.ledger.with_context(|context| self.ledger.charging.uncharge(context, owner, bytes, 1));
    }
}

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Blocks<B, P, S>
    for Tracked<'_, B, Ledger<P, S>, TAGGED>
{
    const CAN_MARK: bool = cfg!(feature = "sample") && Self::TAG_BYTES == size_of_val(&MARK);

    #[inline(always)]
    fn ledger(&self) -> &Ledger<P, S> {
        self.ledger
    }

    #[inline(always)]
    fn source(&self) -> &B {
        &self.backend
    }

    #[inline(always)]
    fn payer(&self) -> impl Payer {
        CurrentScope::<TAGGED>
    }

    #[inline(always)]
    unsafe fn owner(&self, block: *mut u8, class: Layout) -> u32 {
        if Self::is_mapped(class) {
            return self.ledger.owner_map.get(block.addr());
        }
        if TAGGED && B::KEEPS_OWNERS {
            // SAFETY: the block is live, and `set_tag` has set its owner.
            return unsafe { self.backend.owner(block, class) };
        }
        let mut tag = [0; 4];
        // SAFETY: `set_tag` wrote these bytes, which lie beyond what the user may touch.
        unsafe {
            let place = block.add(class.size() - Self::TAG_BYTES);
            place.copy_to_nonoverlapping(tag.as_mut_ptr(), Self::TAG_BYTES);
        }
        u32::from_le_bytes(tag)
    }

    #[inline(always)]
    unsafe fn set_owner(&self, block: *mut u8, class: Layout, owner: u32) {
        if !Self::is_mapped(class) {
            // SAFETY: the block is live, and has this class.
            return unsafe { self.set_tag(block, class, owner) };
        }
        block.expose_provenance(); // See `whole_block`.
        if !self.ledger.owner_map.set(block.addr(), owner) {
            self.give_to_root(Self::unmarked(owner).0, bytes::<B>(class));
        }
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
