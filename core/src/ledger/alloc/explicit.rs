//! Allocators that are bound to one tracker. They are told each block's size and know its owner,
//! so their blocks carry no tag.

use core::alloc::{GlobalAlloc, Layout};
use core::fmt;
use core::ptr::{self, NonNull};

use super::blocks::{Answer, Blocks};
use super::owners::{Owner, whole_block};
use super::{Tracked, size_class, small_class};
use crate::ledger::base::error::Error;
use crate::ledger::port::{Backend, Platform};
use crate::ledger::seam::Seam;
use crate::ledger::tracker::payer::{NamedTracker, Payer};
use crate::ledger::tracker::{Ledger, Tracker};

/// An allocator that charges one tracker, whatever the current scope is.
///
/// A block of size 0 takes no memory and counts as nothing. With the feature `allocator-api2`,
/// this is an allocator for hashbrown, and for that crate's `Vec` and `Box`.
pub struct Allocator<'a, B, P: Platform, S: Seam> {
    backend: &'a B,
    tracker: Tracker<'a, P, S>,
    strict: bool,
}

impl<B: Backend, P: Platform, S: Seam, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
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

impl<'a, B: Backend, P: Platform, S: Seam> Allocator<'a, B, P, S> {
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
        if let Ok(class) = self.class(layout)
            && class.size() > 0
        {
            // SAFETY: the block is live, and this layout gave it its class.
            unsafe { self.free_block(whole_block(block.as_ptr()), class, Owner(self.tracker.id)) };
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
        if old.size() == 0 || new.size() == 0 {
            // SAFETY: the block is live, has this layout, and has no contents to keep.
            return self.try_allocate(new).inspect(|_| unsafe { self.free(block, old) });
        }
        let (requested, kept) = (new.size(), old.size().min(new.size()));
        let (old, new) = (self.class(old)?, self.class(new)?);
        if old == new {
            return Ok(block);
        }
        let (backend, block) = (self.backend, whole_block(block.as_ptr()));
        // SAFETY: both classes are the backend's, `block` is live with the class `old`, and a new
        // block does not overlap it.
        let answer = unsafe {
            self.resize_block(requested, block, (old, new), || {
                if old.align() == new.align() {
                    return backend.resize(block, old, new.size());
                }
                let moved = backend.allocate(new);
                if !moved.is_null() {
                    moved.copy_from_nonoverlapping(block, kept);
                    backend.free(block, old);
                }
                moved
            })
        };
        self.explain(answer, new)
    }

    /// Charges `tracker` from now on, and moves to it all that this allocator will free: so many
    /// `blocks`, whose classes add up to `bytes`.
    pub(crate) fn hand_over(
        &mut self,
        (bytes, blocks): (usize, usize),
        tracker: &Tracker<'a, P, S>,
    ) -> Result<(), Error> {
        self.tracker.hand_over(bytes + blocks * B::HEADER_BYTES, tracker)
    }

    /// The size class of a request. An empty request is its own.
    #[inline]
    pub(crate) fn class(&self, layout: Layout) -> Result<Layout, Error> {
        if layout.size() == 0 {
            return Ok(layout);
        }
        let small =
            Ledger::<P, S>::HAS_LEASES.then(|| small_class(self.backend, layout.size(), layout));
        let any = || size_class(self.backend, layout.size(), layout.align());
        small.flatten().or_else(any).ok_or(Error::TooLarge)
    }

    #[inline]
    fn new_block(&self, layout: Layout, zeroed: bool) -> Result<NonNull<u8>, Error> {
        let class: Layout = self.class(layout)?;
        let answer: Answer = match class.size() {
            0 => Ok(ptr::without_provenance_mut(class.align())),
            // SAFETY: a class that is not empty is the backend's.
            _ => unsafe { self.allocate_block(layout.size(), class, zeroed) },
        };
        self.explain(answer, class)
    }

    #[inline(always)]
    fn explain(&self, answer: Answer, class: Layout) -> Result<NonNull<u8>, Error> {
        let block = answer.map_err(|denial| self.tracker.refusal_error(denial.refusal))?;
        NonNull::new(block).ok_or(Error::OutOfMemory { requested: class.size() })
    }
}

impl<B: Backend, P: Platform, S: Seam> Blocks<B, P, S> for Allocator<'_, B, P, S> {
    #[inline(always)]
    fn ledger(&self) -> &Ledger<P, S> {
        self.tracker.ledger
    }

    #[inline(always)]
    fn source(&self) -> &B {
        self.backend
    }

    #[inline(always)]
    fn payer(&self) -> impl Payer {
        NamedTracker { id: self.tracker.id, is_refusable: self.strict }
    }

    #[inline(always)]
    fn can_mark(&self) -> bool {
        false
    }

    #[inline(always)]
    unsafe fn owner(&self, _: *mut u8, _: Layout) -> Owner {
        Owner(self.tracker.id)
    }

    #[inline(always)]
    unsafe fn set_owner(&self, block: *mut u8, _: Layout, _: Owner) {
        block.expose_provenance(); // See `whole_block`.
    }
}

impl<B, P: Platform, S: Seam> Clone for Allocator<'_, B, P, S> {
    fn clone(&self) -> Self {
        Self { backend: self.backend, tracker: self.tracker.clone(), strict: self.strict }
    }
}

impl<B, P: Platform, S: Seam> fmt::Debug for Allocator<'_, B, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tracker = self.tracker.path();
        f.debug_struct("Allocator")
            .field("tracker", &tracker)
            .field("strict", &self.strict)
            .finish()
    }
}

// SAFETY: each method is the inherent one with the same contract.
unsafe impl<B: Backend, P: Platform, S: Seam> GlobalAlloc for Allocator<'_, B, P, S> {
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
