//! The global allocator, which charges whichever scope is current.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use super::tags::whole_block;
use super::{allocate, bytes};
use crate::batch::Admission;
use crate::platform::{Backend, Platform};
use crate::scope::{Ledger, Storage};
use crate::tree::Change;

/// An allocator that takes blocks from a [`Backend`], charges each to the current scope of a
/// [`Ledger`], and credits the same tracker when it is freed.
///
/// Its charges are forced, except under [`Ledger::refusable`] or a tracker's
/// [threshold](crate::Builder::refuse_from). Growing a block into a larger size class moves it to
/// the current scope, and shrinking it does not.
pub struct Tracked<'l, B, L, const TAGGED: bool = true> {
    pub(super) ledger: &'l L,
    pub(super) backend: B,
}

impl<'l, B, P: Platform, S: Storage> Tracked<'l, B, Ledger<P, S>> {
    /// An allocator that tags each block with its owner.
    pub const fn with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        Self { ledger, backend }
    }
}

impl<'l, B, P: Platform, S: Storage> Tracked<'l, B, Ledger<P, S>, false> {
    /// An allocator that charges the root in every scope, and so needs no tags.
    pub const fn untagged_with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        Self { ledger, backend }
    }
}

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// The backend, such as a heap that must be given its memory.
    pub const fn backend(&self) -> &B {
        &self.backend
    }

    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        if let Some(class) = self.inline_class(layout)
            && let Some((slot, admission)) = self.ledger.count_ambient(TAGGED, bytes(class))
        {
            let change = Change::uniform(slot, bytes(class));
            // SAFETY: the class is the backend's, and the block is new.
            unsafe {
                self.conclude(allocate(&self.backend, class, zeroed), class, change, admission)
            }
        } else {
            self.allocate_slowly(layout, zeroed)
        }
    }

    #[inline(never)]
    fn allocate_slowly(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let admitted = self.class(layout.size(), layout.align()).and_then(|class| {
            let charge = |slot| Change::uniform(slot, bytes(class));
            Some((class, self.ledger.admit_ambient(TAGGED, layout.size(), charge)?))
        });
        let Some((class, (change, admission))) = admitted else { return ptr::null_mut() };
        // SAFETY: the class is the backend's, and the block is new.
        let block = unsafe {
            self.conclude(allocate(&self.backend, class, zeroed), class, change, admission)
        };
        self.ledger.note_allocated(change.slot, block, class.size());
        block
    }

    /// Completes a charge for the backend's answer, and returns that answer.
    ///
    /// # Safety
    /// `block` is null, or the backend's pointer to a live block of this class.
    #[inline(always)]
    unsafe fn conclude(
        &self,
        block: *mut u8,
        class: Layout,
        change: Change,
        admission: Admission,
    ) -> *mut u8 {
        if block.is_null() {
            self.ledger.books.abort(change, admission);
            return ptr::null_mut();
        }
        self.ledger.books.commit(change, admission);
        // SAFETY: the block is live, and has this class.
        unsafe { self.set_owner(block, class, change.slot) };
        block
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn free_slowly(&self, block: *mut u8, layout: Layout) {
        // A live block's layout had a class when it was allocated, and so has one now.
        if let Some(class) = self.class(layout.size(), layout.align()) {
            self.ledger.note_freed(block, class.size());
            // SAFETY: the block is live, and has this class.
            unsafe {
                self.ledger.books.credit(self.owner(block, class), bytes(class));
                self.backend.free(block, class);
            }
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
        let admitted = self.ledger.admit_ambient(TAGGED, requested, |slot| {
            let charge;
            (charge, release) = books.tree.transfer(owner, bytes(old), slot, bytes(new));
            charge
        });
        let Some((change, admission)) = admitted else { return ptr::null_mut() };
        // SAFETY: the backend has just given the block this class.
        let grown = unsafe { self.conclude(resize(), new, change, admission) };
        if let Some(release) = release.filter(|_| !grown.is_null()) {
            books.apply(release, false);
        }
        self.ledger.note_allocated(change.slot, grown, new.size());
        grown
    }
}

// SAFETY: each block is the backend's, of a class that holds the layout and then the tag. The
// class follows from the layout, so the backend always gets its own layout back.
unsafe impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> GlobalAlloc
    for Tracked<'_, B, Ledger<P, S>, TAGGED>
{
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, false)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.allocate(layout, true)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let block = whole_block(block);
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            match self.inline_class(layout) {
                Some(class)
                    if self.ledger.books.credit_inline(self.owner(block, class), bytes(class)) =>
                {
                    self.backend.free(block, class);
                }
                _ => self.free_slowly(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let block = whole_block(block);
        match (self.class(layout.size(), layout.align()), self.class(new_size, layout.align())) {
            (Some(old), Some(new)) if old == new => block,
            // SAFETY: the block is live, and this layout gave it its class.
            (Some(old), Some(new)) => unsafe { self.resize(block, old, new, new_size) },
            _ => ptr::null_mut(),
        }
    }
}
