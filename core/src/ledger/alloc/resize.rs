//! How the global allocator resizes a block.

use core::alloc::Layout;
use core::ptr;

use super::blocks::{Answer, Blocks};
use super::owners::Owner;
use super::{Tracked, bytes};
use crate::ledger::form::SMALL_BELOW;
use crate::ledger::port::{Backend, Platform};
use crate::ledger::seam::Seam;
use crate::ledger::tracker::Ledger;
use crate::ledger::tracker::sequence::OldBlock;

impl<B: Backend, P: Platform, S: Seam, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// Resizes a small block that keeps its class or grows into another small one. In any other case
    /// it does nothing, and returns `None`.
    ///
    /// # Safety
    /// `block` came from `whole_block`, for a live block of this allocator with this layout.
    #[inline(always)]
    pub(super) unsafe fn grow_small(
        &self,
        block: *mut u8,
        layout: Layout,
        new_size: usize,
    ) -> Option<*mut u8> {
        let old: Layout = self.fast_class(layout, layout.size())?;
        // C's `realloc` passes on any size, even one that a tag would overflow.
        let new: Layout = self.fast_class(layout, new_size.min(SMALL_BELOW))?;
        if new.size() <= old.size() {
            return (new == old).then_some(block);
        }
        // SAFETY: the block is live, and both classes are the backend's.
        unsafe {
            let owner: Owner = self.read_owner(block, old);
            self.grow_by_moving(block, owner, (old, new), (layout.size(), new_size))
        }
    }

    /// Moves the first `kept` bytes of a block to a larger one. That is taken first, so nothing need be
    /// reserved. If the backend has no such block, this does nothing, and returns `None`.
    ///
    /// # Safety
    /// `block` came from `whole_block`, for a live block of this allocator and owner with the class
    /// `old`, which holds `kept` bytes. `new` is a larger size class.
    #[inline(always)]
    pub(crate) unsafe fn grow_by_moving(
        &self,
        block: *mut u8,
        owner: Owner,
        (old, new): (Layout, Layout),
        (kept, requested): (usize, usize),
    ) -> Option<*mut u8> {
        let _deferred = self.ledger.defer_kills();
        let growth: isize = bytes::<B>(new) - bytes::<B>(old);
        // SAFETY: the block is live, both classes are the backend's, and a new block does not overlap it.
        unsafe {
            let grown: *mut u8 = self.backend.allocate(new);
            (!grown.is_null()).then_some(())?;
            if bytes::<B>(new) < SMALL_BELOW as isize
                && self.count_charge(new, growth, |id| id == owner.0).is_some()
            {
                self.write_owner(grown, new, owner);
            } else {
                let replaced: OldBlock = OldBlock { owner: owner.id(), bytes: bytes::<B>(old) };
                if let Err(denial) = self.adopt_block(requested, grown, new, replaced) {
                    return Some(
                        self.remedy(denial, move || self.resize_any(requested, block, (old, new))),
                    );
                }
                self.before_free(block, old, owner);
            }
            grown.copy_from_nonoverlapping(block, kept);
            self.backend.free(block, old);
            Some(grown)
        }
    }

    /// # Safety
    /// `block` is a live block of this allocator with the class `old`, and `new` is a size class.
    #[inline(always)]
    unsafe fn resize_any(
        &self,
        requested: usize,
        block: *mut u8,
        (old, new): (Layout, Layout),
    ) -> Answer {
        // SAFETY: the contracts are the same.
        unsafe {
            self.resize_block(requested, block, (old, new), || {
                self.backend.resize(block, old, new.size())
            })
        }
    }

    /// # Safety
    /// As for [`Self::grow_small`].
    #[inline(never)]
    pub(crate) unsafe fn resize_slowly(
        &self,
        block: *mut u8,
        layout: Layout,
        new_size: usize,
    ) -> *mut u8 {
        let Some(new) = self.class_like(layout, new_size) else { return ptr::null_mut() };
        // SAFETY: the block is live, and stays as it was until an attempt succeeds.
        unsafe {
            let old: Layout = self.class_of_live(layout);
            if old.size() == new.size() {
                return block;
            }
            let attempt = move || self.resize_any(new_size, block, (old, new));
            attempt().unwrap_or_else(|denial| self.remedy(denial, attempt))
        }
    }
}
