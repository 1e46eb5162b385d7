//! The global allocator, which charges whichever scope is current.
//!
//! The slow paths take the allocator last, and those of a free take the layout in parts, so that
//! the fast paths need not move their arguments.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use super::request::Request;
use super::tags::whole_block;
use super::{allocate, bytes};
use crate::batch::{Admission, Credit};
use crate::platform::{Backend, Platform};
use crate::scope::{Ledger, Storage};
use crate::sync::unlikely;
use crate::tree::{Change, Table};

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

    /// A small block is taken first and charged after, so that the counter has nothing to undo.
    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        if !S::Batches::EXISTS {
            return self.allocate_unbatched(layout, zeroed);
        }
        let mut room = Request::ROOM;
        let mut request = Request::keep(&mut room, layout);
        let Some(class) = self.inline_class(layout) else {
            unlikely();
            return Self::allocate_slowly(request.layout(), zeroed, self);
        };
        request.set_class_size(class.size());
        // SAFETY: the class is the backend's, its size is set, and the block is new.
        unsafe {
            let block = allocate(&self.backend, class, zeroed);
            if block.is_null() {
                return Self::allocate_slowly(request.layout(), zeroed, self);
            }
            let size = request.class_size();
            match self.ledger.count_ambient(TAGGED, size as isize) {
                Some(slot) => Self::set_tag(block, size, slot),
                None => return Self::charge_slowly(block, request.layout(), self),
            }
            block
        }
    }

    /// Charges for a block and returns it, or frees it if the charge is refused.
    ///
    /// # Safety
    /// `block` is a new block with the class of `layout`.
    #[inline(never)]
    unsafe fn charge_slowly(block: *mut u8, layout: Layout, heap: &Self) -> *mut u8 {
        // SAFETY: the block was allocated for this layout.
        let class = unsafe { heap.class_of_live(layout) };
        let owner =
            heap.ledger.decide_ambient(TAGGED, layout.size(), |context, slot, refusable| {
                let change = Change::uniform(slot, bytes(class));
                heap.ledger.books.charge(context, change, refusable).map(|()| slot)
            });
        // SAFETY: the block is live, and has this class.
        unsafe {
            let Some(slot) = owner else {
                heap.backend.free(block, class);
                return ptr::null_mut();
            };
            heap.set_owner(block, class, slot);
            heap.ledger.note_allocated(slot, block, class.size());
        }
        block
    }

    /// Any other block is admitted first, so that a refused request takes no memory.
    #[inline(never)]
    fn allocate_slowly(layout: Layout, zeroed: bool, heap: &Self) -> *mut u8 {
        let Some(class) = heap.class_like(layout, layout.size()) else { return ptr::null_mut() };
        let charge = |slot| Change::uniform(slot, bytes(class));
        let Some((change, admission)) = heap.admit(layout.size(), charge) else {
            return ptr::null_mut();
        };
        // SAFETY: the class is the backend's, and the block is new.
        unsafe { heap.conclude(allocate(&heap.backend, class, zeroed), class, change, admission) }
    }

    /// Admits the change that `charge` makes for the current scope.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        requested: usize,
        charge: impl FnOnce(u32) -> Change,
    ) -> Option<(Change, Admission)> {
        self.ledger.decide_ambient(TAGGED, requested, |context, slot, refusable| {
            let change = charge(slot);
            Ok((change, self.ledger.books.admit(context, change, refusable)?))
        })
    }

    /// Completes a charge for the backend's answer, and returns that answer.
    ///
    /// # Safety
    /// `block` is null, or the backend's pointer to a live block of this class.
    #[inline(always)]
    pub(super) unsafe fn conclude(
        &self,
        block: *mut u8,
        class: Layout,
        change: Change,
        admission: Admission,
    ) -> *mut u8 {
        if block.is_null() {
            self.ledger.books.abort(change, admission);
        } else {
            self.ledger.books.commit(change, admission);
            // SAFETY: the block is live, and has this class.
            unsafe { self.set_owner(block, class, change.slot) };
            self.ledger.note_allocated(change.slot, block, class.size());
        }
        block
    }

    /// The fast path of a free.
    ///
    /// # Safety
    /// `block` is a live block of this class and owner.
    #[inline(always)]
    pub(super) unsafe fn free_small(&self, block: *mut u8, class: Layout, owner: u32) {
        // SAFETY: the contracts are the same.
        unsafe {
            match self.ledger.books.credit_inline(owner, bytes(class), (block, class, self)) {
                (Credit::Counted, _) => self.backend.free(block, class),
                (Credit::Overrun, (block, class, heap)) => Self::free_credited(block, class, heap),
                (Credit::Declined, _) => {
                    Self::free_beside_counter(block, class.size(), class.align(), owner, self);
                }
            }
        }
    }

    /// # Safety
    /// `block` is a live block of this class.
    #[inline(never)]
    unsafe fn free_credited(block: *mut u8, class: Layout, heap: &Self) {
        heap.ledger.note_freed(block, class.size());
        // SAFETY: the contracts are the same.
        unsafe { heap.backend.free(block, class) };
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn free_slowly(block: *mut u8, size: usize, align: usize, heap: &Self) {
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            let class = heap.class_of_live(Layout::from_size_align_unchecked(size, align));
            heap.credit_and_free(block, class, heap.owner(block, class));
        }
    }

    /// # Safety
    /// `block` is a live block of this class and owner.
    #[inline(always)]
    unsafe fn credit_and_free(&self, block: *mut u8, class: Layout, owner: u32) {
        self.ledger.note_freed(block, class.size());
        self.ledger.books.credit(owner, bytes(class));
        // SAFETY: the contracts are the same.
        unsafe { self.backend.free(block, class) };
    }

    /// The same, kept out of the fast path's frame.
    ///
    /// # Safety
    /// As for [`Self::credit_and_free`].
    #[inline(never)]
    unsafe fn free_beside_counter(
        block: *mut u8,
        size: usize,
        align: usize,
        owner: u32,
        heap: &Self,
    ) {
        // SAFETY: the contracts are the same.
        unsafe {
            heap.credit_and_free(block, Layout::from_size_align_unchecked(size, align), owner)
        }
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
            if !S::Batches::EXISTS {
                return self.free_unbatched(block, layout);
            }
            let Some(class) = self.inline_class(layout) else {
                unlikely();
                return Self::free_slowly(block, layout.size(), layout.align(), self);
            };
            self.free_small(block, class, self.owner(block, class));
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let block = whole_block(block);
        // SAFETY: the block is live, and has this layout.
        unsafe {
            let grown = self.grow_small(block, layout, new_size);
            grown.unwrap_or_else(|| self.resize_slowly(block, layout, new_size))
        }
    }
}
