//! Allocators that are bound to one tracker. They are told each block's size and know its owner,
//! so their blocks carry no tag.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ptr::{self, NonNull};

use super::tags::whole_block;
use super::{Tracked, allocate, bytes, size_class, small_class};
use crate::error::Error;
use crate::platform::{Backend, Platform};
use crate::scope::{Ledger, Storage, Tracker};
use crate::tree::{Change, Table};

/// An allocator that charges one tracker, whatever the current scope is.
///
/// A block of size 0 takes no memory and counts as nothing. With the feature `allocator-api2`,
/// this is an allocator for hashbrown, and for that crate's `Vec` and `Box`.
pub struct Allocator<'a, B, P: Platform, S: Storage> {
    backend: &'a B,
    tracker: Tracker<'a, P, S>,
    strict: bool,
}

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// An allocator whose charges to `tracker` are forced.
    pub fn allocator<'a>(&'a self, tracker: &Tracker<'a, P, S>) -> Allocator<'a, B, P, S> {
        Allocator { backend: &self.backend, tracker: tracker.clone(), strict: false }
    }

    /// An allocator that refuses what does not fit under the limits of `tracker` and its
    /// ancestors. Use it with fallible calls only: the others abort when they are refused.
    pub fn strict_allocator<'a>(&'a self, tracker: &Tracker<'a, P, S>) -> Allocator<'a, B, P, S> {
        Allocator { strict: true, ..self.allocator(tracker) }
    }
}

impl<'a, B: Backend, P: Platform, S: Storage> Allocator<'a, B, P, S> {
    /// The tracker that is charged.
    pub fn tracker(&self) -> &Tracker<'a, P, S> {
        &self.tracker
    }

    /// A new block.
    ///
    /// # Errors
    /// [`Error::Refused`], [`Error::TooLarge`] or [`Error::OutOfMemory`]. No figure changes.
    #[inline]
    pub fn try_allocate(&self, layout: Layout) -> Result<NonNull<u8>, Error> {
        self.new_block(layout, false)
    }

    /// A new block of zeros.
    ///
    /// # Errors
    /// As for [`try_allocate`](Self::try_allocate).
    #[inline]
    pub fn try_allocate_zeroed(&self, layout: Layout) -> Result<NonNull<u8>, Error> {
        self.new_block(layout, true)
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` is live, came from this allocator or a clone of it, and has this layout.
    #[inline]
    pub unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        if let Some(class) = self.small_class(layout).or_else(|| self.class(layout).ok())
            && class.size() > 0
        {
            self.tracker.ledger.note_freed(block.as_ptr(), class.size());
            self.tracker.ledger.books.credit(self.tracker.slot, bytes(class));
            // SAFETY: the block is live, and this layout gave it its class.
            unsafe { self.backend.free(whole_block(block.as_ptr()), class) };
        }
    }

    /// Gives a block a new layout, and keeps as much of its contents as fits. Only the difference
    /// is charged, and a shrink is never refused.
    ///
    /// # Errors
    /// As for [`try_allocate`](Self::try_allocate). The block is then as it was.
    ///
    /// # Safety
    /// As for [`free`](Self::free), with the layout `old`. After success, only the new pointer is valid.
    pub unsafe fn try_resize(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<u8>, Error> {
        let kept = old.size().min(new.size());
        let (old, new) = (self.class(old)?, self.class(new)?);
        let (backend, block) = (self.backend, whole_block(block.as_ptr()));
        let resize = || {
            // SAFETY: both classes are the backend's or empty, `block` is live with the class
            // `old`, and a new block does not overlap it.
            unsafe {
                if old == new {
                    return block;
                }
                if kept > 0 && old.align() == new.align() {
                    return backend.resize(block, old, new.size());
                }
                let moved = self.backend_block(new, false);
                if !moved.is_null() && old.size() > 0 {
                    moved.copy_from_nonoverlapping(block, kept);
                    backend.free(block, old);
                }
                moved
            }
        };
        let Tracker { ledger, slot } = self.tracker;
        let growth = bytes(new) - bytes(old);
        self.account(growth, new, || ledger.noting_resize(slot, block, old.size(), resize))
    }

    /// Charges `tracker` from now on, and moves `bytes` to it: all that this allocator will free.
    #[cfg(feature = "collections")]
    pub(crate) fn hand_over(
        &mut self,
        bytes: usize,
        tracker: &Tracker<'a, P, S>,
    ) -> Result<(), Error> {
        self.tracker.hand_over(bytes, tracker)
    }

    /// The size class of a request. An empty request is its own.
    #[inline]
    pub(crate) fn class(&self, layout: Layout) -> Result<Layout, Error> {
        match layout.size() {
            0 => Ok(layout),
            size => size_class(self.backend, size, layout.align()).ok_or(Error::TooLarge),
        }
    }

    /// The class of a small request that is not empty, if it is known without a call.
    #[inline(always)]
    fn small_class(&self, layout: Layout) -> Option<Layout> {
        small_class(self.backend, layout.size(), layout)
            .filter(|_| S::Batches::EXISTS && layout.size() > 0)
    }

    /// A small block is taken first and charged after, which takes one step and not two.
    #[inline]
    fn new_block(&self, layout: Layout, zeroed: bool) -> Result<NonNull<u8>, Error> {
        let Tracker { ledger, slot } = self.tracker;
        // SAFETY: the class is the backend's.
        let early =
            |class| Some((class, NonNull::new(unsafe { allocate(self.backend, class, zeroed) })?));
        let Some((class, block)) = self.small_class(layout).and_then(early) else {
            return self.new_block_in_two_steps(layout, zeroed);
        };
        block.as_ptr().expose_provenance(); // See `whole_block`.
        if let Err(refusal) =
            ledger.charge_at_once(Change::uniform(slot, bytes(class)), self.strict)
        {
            // SAFETY: the block is new, and has this class.
            unsafe { self.backend.free(block.as_ptr(), class) };
            return Err(self.tracker.refused(refusal));
        }
        ledger.note_allocated(slot, block.as_ptr(), class.size());
        Ok(block)
    }

    #[inline(never)]
    fn new_block_in_two_steps(&self, layout: Layout, zeroed: bool) -> Result<NonNull<u8>, Error> {
        let class = self.class(layout)?;
        // SAFETY: the class came from `class`.
        self.account(bytes(class), class, || unsafe { self.backend_block(class, zeroed) })
    }

    /// # Safety
    /// `class` came from [`Self::class`].
    #[inline]
    unsafe fn backend_block(&self, class: Layout, zeroed: bool) -> *mut u8 {
        match class.size() {
            0 => ptr::without_provenance_mut(class.align()),
            // SAFETY: a class that is not empty is the backend's.
            _ => unsafe { allocate(self.backend, class, zeroed) },
        }
    }

    /// Changes the tracker's usage by `growth` if `obtain` gives a block of this class.
    #[inline]
    fn account(
        &self,
        growth: isize,
        class: Layout,
        obtain: impl FnOnce() -> *mut u8,
    ) -> Result<NonNull<u8>, Error> {
        let (tracker, books) = (&self.tracker, &self.tracker.ledger.books);
        let change = Change::uniform(tracker.slot, growth);
        let admission = (growth > 0).then(|| tracker.ledger.admit(change, self.strict));
        let admission = admission.transpose().map_err(|refusal| tracker.refused(refusal))?;
        let block = obtain();
        block.expose_provenance(); // See `whole_block`.
        match admission {
            Some(admission) if block.is_null() => books.abort(change, admission),
            Some(admission) => books.commit(change, admission),
            None if growth < 0 && !block.is_null() => books.credit(tracker.slot, -growth),
            None => {}
        }
        let block = NonNull::new(block).ok_or(Error::OutOfMemory { requested: class.size() })?;
        if growth > 0 {
            tracker.ledger.note_allocated(tracker.slot, block.as_ptr(), class.size());
        } else {
            tracker.ledger.note_live(tracker.slot, block.as_ptr(), class.size());
        }
        Ok(block)
    }
}

impl<B, P: Platform, S: Storage> Clone for Allocator<'_, B, P, S> {
    fn clone(&self) -> Self {
        Self { backend: self.backend, tracker: self.tracker.clone(), strict: self.strict }
    }
}

impl<B, P: Platform, S: Storage> fmt::Debug for Allocator<'_, B, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tracker = self.tracker.path();
        f.debug_struct("Allocator")
            .field("tracker", &tracker)
            .field("strict", &self.strict)
            .finish()
    }
}

// SAFETY: each method is the inherent one with the same contract.
unsafe impl<B: Backend, P: Platform, S: Storage> GlobalAlloc for Allocator<'_, B, P, S> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.try_allocate(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.try_allocate_zeroed(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, so it is not null.
        unsafe { self.free(NonNull::new_unchecked(block), layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live, and the caller vouches that the new layout is valid.
        let resized = unsafe {
            let new = Layout::from_size_align_unchecked(new_size, layout.align());
            self.try_resize(NonNull::new_unchecked(block), layout, new)
        };
        resized.map_or(ptr::null_mut(), NonNull::as_ptr)
    }
}
