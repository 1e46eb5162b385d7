//! The global allocator, which charges whichever scope is current.
//!
//! Each method has a fast path for small blocks, which touches only the context's counter, and
//! otherwise goes to [`Blocks`]. The slow paths take the allocator last, and a layout in its parts,
//! so that the fast paths need not move their arguments to call them.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use super::blocks::Blocks;
use super::tags::whole_block;
use super::{MEDIUM_BELOW, bytes, obtain};
use crate::batch::SMALL_BELOW;
use crate::charging::{Charging, Heeds};
use crate::hint::unlikely;
use crate::platform::{Backend, Context, Platform, ScopeState};
use crate::tracker::{Ledger, Storage};
use crate::tree::{Change, ROOT};

/// An allocator that takes blocks from a [`Backend`], charges each to the current scope of a
/// [`Ledger`], and credits the same tracker when it is freed.
///
/// Its charges are forced, except under [`Ledger::refusable`] or a tracker's
/// [threshold](crate::Builder::refuse_from). Growing a block into a larger size class moves it to
/// the current scope, and shrinking it does not.
pub struct Tracked<'l, B, L, const TAGGED: bool = true> {
    pub(super) ledger: &'l L,
    pub(super) backend: B,
    /// Whether a wrapper serves its nulls from disk. See [`Self::overflowing`].
    #[cfg(feature = "intercept")]
    pub(super) can_overflow: bool,
}

impl<'l, B, P: Platform, S: Storage> Tracked<'l, B, Ledger<P, S>> {
    /// An allocator that tags each block with its owner.
    pub const fn with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        Self {
            ledger,
            backend,
            #[cfg(feature = "intercept")]
            can_overflow: false,
        }
    }
}

impl<'l, B, P: Platform, S: Storage> Tracked<'l, B, Ledger<P, S>, false> {
    /// An allocator that charges the root in every scope, and so needs no tags.
    pub const fn untagged_with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        Self {
            ledger,
            backend,
            #[cfg(feature = "intercept")]
            can_overflow: false,
        }
    }
}

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// The backend, such as a heap that must be given its memory.
    pub const fn backend(&self) -> &B {
        &self.backend
    }

    /// What the fast paths for small blocks can heed.
    const HEEDS: Heeds = if <Self as Blocks<B, P, S>>::CAN_MARK {
        Heeds::ThresholdsAndSampler
    } else {
        Heeds::Thresholds
    };

    /// The tracker that the current scope charges, if `agrees` does for it.
    #[inline(always)]
    fn payer_if(&self, agrees: impl FnOnce(&Context, u32) -> bool) -> Option<u32> {
        self.ledger.with_context(
            #[inline(always)]
            |context| {
                let (context, level) = (context?, self.ledger.platform().interrupt_level());
                let scope = Some(context.scope.get()).filter(|scope| scope.is_visible_at(level))?;
                // A scope that is asking about a request equals no id, and so is not counted for.
                let owner = if TAGGED {
                    scope.id_and_asking
                } else {
                    scope.id_and_asking & ScopeState::ASKING | ROOT
                };
                agrees(context, owner).then_some(owner)
            },
        )
    }

    /// Counts a small or a medium block for the current scope, if the counter takes it. Returns
    /// the owner.
    #[inline(always)]
    fn count_charge(&self, class: Layout, is_small: bool) -> Option<u32> {
        let (charging, bytes) = (&self.ledger.charging, bytes::<B>(class));
        self.payer_if(
            #[inline(always)]
            |context, id| match is_small {
                true => charging.count_charge(context, id, bytes, Self::HEEDS),
                false => charging.count_medium(context, id, bytes),
            },
        )
    }

    /// A block from the thread's cache, charged and tagged, or else null with nothing done.
    ///
    /// # Safety
    /// `class` is the class of a request. It `is_small`, or else is medium.
    #[inline(always)]
    pub(super) unsafe fn allocate_cached(&self, class: Layout, is_small: bool) -> *mut u8 {
        let mut owner: Option<u32> = None;
        // SAFETY: the class is the backend's, counting does not use the backend, and the block is new.
        unsafe {
            let block: *mut u8 = self.backend.take_cached(
                class,
                #[inline(always)]
                || {
                    owner = self.count_charge(class, is_small);
                    owner.is_some()
                },
            );
            let Some(owner) = owner else { return ptr::null_mut() };
            core::hint::assert_unchecked(!block.is_null());
            self.set_owner(block, class, owner);
            block
        }
    }

    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let Some(class) = self.fast_class(layout, layout.size()) else {
            return match <S::Charging<P>>::HAS_FAST_PATHS {
                true if B::HAS_CACHE && !zeroed => Self::allocate_cached_medium(layout, self),
                true => Self::allocate_medium(layout, zeroed, self),
                false => Self::allocate_slowly(layout, zeroed, self),
            };
        };
        // SAFETY: that is the class of this layout.
        unsafe {
            if zeroed || !B::HAS_CACHE {
                return self.allocate_small(layout, class, zeroed);
            }
            let block: *mut u8 = self.allocate_cached(class, true);
            if block.is_null() {
                unlikely();
                return Self::allocate_after_miss(
                    layout.size(),
                    layout.align(),
                    class.size(),
                    self,
                );
            }
            block
        }
    }

    /// # Safety
    /// As for [`Self::allocate_small`], with the layouts in their parts.
    #[inline(never)]
    unsafe fn allocate_after_miss(size: usize, align: usize, class: usize, heap: &Self) -> *mut u8 {
        // SAFETY: the contracts are the same. Saying that the class is small spares the backend a test.
        unsafe {
            core::hint::assert_unchecked(class < SMALL_BELOW);
            let sized = |size: usize| Layout::from_size_align_unchecked(size, align);
            heap.allocate_small(sized(size), sized(class), false)
        }
    }

    /// A small block is taken first and charged after, so that the counter has nothing to undo.
    ///
    /// # Safety
    /// `class` is the [`Self::fast_class`] of `layout`.
    #[inline(always)]
    unsafe fn allocate_small(&self, layout: Layout, class: Layout, zeroed: bool) -> *mut u8 {
        // SAFETY: the class is the backend's, and the block is new.
        unsafe {
            let block = obtain(&self.backend, class, zeroed);
            if block.is_null() {
                unlikely();
                return Self::allocate_slowly(layout, zeroed, self);
            }
            let Some(owner) = self.count_charge(class, true) else {
                unlikely();
                return Self::charge_slowly(block, layout, self);
            };
            self.set_tag(block, class, owner);
            block
        }
    }

    #[inline(never)]
    fn allocate_cached_medium(layout: Layout, heap: &Self) -> *mut u8 {
        let Some(class) = heap.mapped_class(layout) else {
            return Self::allocate_medium(layout, false, heap);
        };
        // SAFETY: that is the class of this layout.
        let block: *mut u8 = unsafe { heap.allocate_cached(class, false) };
        if block.is_null() { Self::allocate_medium(layout, false, heap) } else { block }
    }

    /// A medium block is taken first too, unless it is likely to be refused.
    #[inline(never)]
    fn allocate_medium(layout: Layout, zeroed: bool, heap: &Self) -> *mut u8 {
        let is_admitted = |class: &Layout| {
            let (charging, bytes) = (&heap.ledger.charging, bytes::<B>(*class));
            heap.payer_if(|context, id| charging.admits_medium(context, id, bytes)).is_some()
        };
        let class = (layout.size() < MEDIUM_BELOW).then(|| heap.class_like(layout, layout.size()));
        let Some(class) = class.flatten().filter(is_admitted) else {
            return Self::allocate_slowly(layout, zeroed, heap);
        };
        let _deferred = heap.ledger.defer_kills();
        // SAFETY: the class is the backend's, and the block is new.
        unsafe {
            let block: *mut u8 = obtain(&heap.backend, class, zeroed);
            if block.is_null() {
                return Self::allocate_slowly(layout, zeroed, heap);
            }
            let Some(owner) = heap.count_charge(class, false) else {
                return Self::charge_slowly(block, layout, heap);
            };
            heap.set_owner(block, class, owner);
            block
        }
    }

    #[inline(never)]
    fn allocate_slowly(layout: Layout, zeroed: bool, heap: &Self) -> *mut u8 {
        let Some(class) = heap.class_like(layout, layout.size()) else { return ptr::null_mut() };
        // SAFETY: the class is the backend's.
        unsafe { heap.allocate_block(layout.size(), class, zeroed) }
            .unwrap_or_else(|refusal| heap.refused_allocation(refusal, layout, zeroed))
    }

    /// # Safety
    /// `block` is a new block with the class of `layout`.
    #[inline(never)]
    unsafe fn charge_slowly(block: *mut u8, layout: Layout, heap: &Self) -> *mut u8 {
        // SAFETY: the block was allocated for this layout.
        unsafe { heap.adopt_block(layout.size(), block, heap.class_of_live(layout)) }
            // Whether the block was to be zeroed is no longer known.
            .unwrap_or_else(|refusal| heap.refused_allocation(refusal, layout, true))
    }

    /// Frees a block if the counter takes its bytes, and returns whether it did.
    ///
    /// # Safety
    /// `block` is a live block of this class and owner.
    #[inline(always)]
    pub(super) unsafe fn free_counted(&self, block: *mut u8, class: Layout, owner: u32) -> bool {
        let charging = &self.ledger.charging;
        let is_counted = self.ledger.with_context(
            #[inline(always)]
            |context| {
                context.is_some_and(|context| {
                    charging.count_free(context, owner, bytes::<B>(class), Self::HEEDS)
                })
            },
        );
        if is_counted {
            // SAFETY: the contracts are the same.
            unsafe { self.backend.free(block, class) };
        }
        is_counted
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn free_medium(block: *mut u8, size: usize, align: usize, heap: &Self) {
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            let class = heap.mapped_class(Layout::from_size_align_unchecked(size, align));
            let Some(class) = class else { return Self::free_slowly(block, size, align, heap) };
            if !heap.free_counted(block, class, heap.owner(block, class)) {
                Self::free_class_slowly(block, class.size(), align, heap);
            }
        }
    }

    /// # Safety
    /// `block` is a live block whose class has this size and alignment.
    #[inline(never)]
    pub(super) unsafe fn free_class_slowly(
        block: *mut u8,
        class: usize,
        align: usize,
        heap: &Self,
    ) {
        // SAFETY: the contracts are the same.
        unsafe { heap.free_block(block, Layout::from_size_align_unchecked(class, align)) }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`].
    #[inline(never)]
    unsafe fn free_slowly(block: *mut u8, size: usize, align: usize, heap: &Self) {
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            heap.free_block(
                block,
                heap.class_of_live(Layout::from_size_align_unchecked(size, align)),
            )
        }
    }

    /// Resizes a small block that keeps its class, or that is the current scope's and grows into
    /// another small one. In any other case it does nothing, and returns `None`.
    ///
    /// # Safety
    /// `block` is the backend's pointer to a live block of this allocator with this layout.
    #[inline(always)]
    unsafe fn grow_small(
        &self,
        block: *mut u8,
        layout: Layout,
        new_size: usize,
    ) -> Option<*mut u8> {
        let old = self.fast_class(layout, layout.size())?;
        // C's `realloc` passes on any size, even one that a tag would overflow.
        let new = self.fast_class(layout, new_size.min(SMALL_BELOW))?;
        if new.size() <= old.size() {
            return (new == old).then_some(block);
        }
        let (size, growth) = (bytes::<B>(new), bytes::<B>(new) - bytes::<B>(old));
        // SAFETY: the block is live, both classes are the backend's, and neither is mapped.
        unsafe {
            let written: u32 = self.owner(block, old);
            let owner: u32 = self.payer_if(|context, id| {
                id == written
                    && self.ledger.charging.admits_growth(context, id, growth, size, Self::HEEDS)
            })?;
            let grown = self.backend.resize(block, old, new.size());
            if !grown.is_null() {
                self.set_tag(grown, new, owner);
                let growth = Change::uniform(owner, growth);
                self.ledger
                    .with_context(|context| self.ledger.charging.commit(context, &growth, false));
            }
            Some(grown)
        }
    }

    /// # Safety
    /// As for [`Self::grow_small`].
    #[inline(never)]
    unsafe fn resize_slowly(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let Some(new) = self.class_like(layout, new_size) else { return ptr::null_mut() };
        // SAFETY: the block is live, this layout gave it its class, and the new one is the backend's.
        unsafe {
            let old = self.class_of_live(layout);
            if old.size() == new.size() {
                return block;
            }
            let resize = || self.backend.resize(block, old, new.size());
            self.resize_block(new_size, block, (old, new), resize)
                .unwrap_or_else(|refusal| self.refused_growth(refusal, new_size, block, (old, new)))
        }
    }
}

/// Without the feature `intercept`, only a request that can take a refusal is refused.
#[cfg(not(feature = "intercept"))]
impl<B, L, const TAGGED: bool> Tracked<'_, B, L, TAGGED> {
    #[inline(always)]
    fn refused_allocation<R>(&self, _refusal: R, _: Layout, _zeroed: bool) -> *mut u8 {
        ptr::null_mut()
    }

    #[inline(always)]
    fn refused_growth<R>(&self, _refusal: R, _: usize, _: *mut u8, _: (Layout, Layout)) -> *mut u8 {
        ptr::null_mut()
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
        let (block, class) = (whole_block(block), self.fast_class(layout, layout.size()));
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            match class {
                Some(class) if self.free_counted(block, class, self.owner(block, class)) => {}
                Some(class) => Self::free_class_slowly(block, class.size(), class.align(), self),
                None if B::HAS_CACHE => {
                    Self::free_medium(block, layout.size(), layout.align(), self)
                }
                None => Self::free_slowly(block, layout.size(), layout.align(), self),
            }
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
