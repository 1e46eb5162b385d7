//! The global allocator's `realloc`. Growth moves a block to the current scope, and a shrink
//! leaves it with its owner.

use core::alloc::Layout;
use core::ptr;

use super::{Tracked, bytes};
use crate::batch::{Admission, INLINE_BELOW};
use crate::platform::{Backend, Platform};
use crate::scope::{Ledger, Storage};
use crate::tree::{Change, Table};

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// The fast path, for a block of the current scope that grows and stays small, or any small
    /// one that keeps its class. In any other case it does nothing, and returns `None`.
    ///
    /// # Safety
    /// `block` is the backend's pointer to a live block of this allocator with this layout.
    #[inline(always)]
    pub(super) unsafe fn grow_small(
        &self,
        block: *mut u8,
        layout: Layout,
        new_size: usize,
    ) -> Option<*mut u8> {
        let old = self.inline_class(layout).filter(|_| S::Batches::EXISTS)?;
        // C's `realloc` passes on any size, even one that a tag would overflow.
        let new = self.inline_class_like(layout, new_size.min(INLINE_BELOW))?;
        if new.size() <= old.size() {
            return (new == old).then_some(block);
        }
        // If the counter takes 0 bytes, the request cannot be refused and nothing watches it.
        let slot = self.ledger.count_ambient(TAGGED, 0)?;
        // SAFETY: the block is live, both classes are the backend's, and neither is mapped.
        unsafe {
            if self.owner(block, old) != slot {
                return None;
            }
            let grown = self.backend.resize(block, old, new.size());
            if !grown.is_null() {
                Self::set_tag(grown, new.size(), slot);
                let growth = Change::uniform(slot, bytes(new) - bytes(old));
                self.ledger.books.commit(growth, Admission::Forced);
            }
            Some(grown)
        }
    }

    /// # Safety
    /// As for [`Self::grow_small`].
    #[inline(never)]
    pub(super) unsafe fn resize_slowly(
        &self,
        block: *mut u8,
        layout: Layout,
        new_size: usize,
    ) -> *mut u8 {
        // SAFETY: the block is live.
        match (unsafe { self.class_of_live(layout) }, self.class_like(layout, new_size)) {
            (old, Some(new)) if old == new => block,
            // SAFETY: the block is live, and this layout gave it its class.
            (old, Some(new)) => unsafe {
                if S::Batches::EXISTS {
                    self.resize(block, old, new, new_size)
                } else {
                    self.resize_unbatched(block, old, new, new_size)
                }
            },
            _ => ptr::null_mut(),
        }
    }

    /// # Safety
    /// `block` is a live block of this allocator with the class `old`, and `new` is a class with
    /// the same alignment.
    unsafe fn resize(&self, block: *mut u8, old: Layout, new: Layout, requested: usize) -> *mut u8 {
        let books = &self.ledger.books;
        // SAFETY: the block is live. Its tag is read first, since resizing may cut it off.
        let owner = unsafe { self.owner(block, old) };
        // SAFETY: the block is live, and both classes are the backend's.
        let resize = || unsafe { self.backend.resize(block, old, new.size()) };
        let resize = || self.ledger.noting_resize(owner, block, old.size(), resize);
        if new.size() < old.size() {
            let shrunk = resize();
            if !shrunk.is_null() {
                books.credit(owner, bytes(old) - bytes(new));
                // SAFETY: the backend has just given the block this class.
                unsafe { self.set_owner(shrunk, new, owner) };
                self.ledger.note_live(owner, shrunk, new.size());
            }
            return shrunk;
        }
        let mut release = None;
        let Some((change, admission)) = self.admit(requested, |heir| {
            let charge;
            (charge, release) = books.tree.transfer(owner, bytes(old), heir, bytes(new));
            charge
        }) else {
            return ptr::null_mut();
        };
        // SAFETY: the backend has just given the block this class.
        let grown = unsafe { self.conclude(resize(), new, change, admission) };
        if let Some(release) = release.filter(|_| !grown.is_null()) {
            books.apply(release, false);
        }
        grown
    }
}
