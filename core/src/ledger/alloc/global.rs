//! The global allocator, which charges whichever scope is current.
//!
//! Each method has a fast path for small blocks, which moves only the counter of the scope's lease,
//! and otherwise goes to [`Blocks`]. The slow paths take the allocator last, and a layout in its parts,
//! so that the fast paths need not move their arguments to call them.

use core::alloc::{GlobalAlloc, Layout};
use core::hint::assert_unchecked;
use core::ptr;

use super::blocks::{Answer, Blocks};
use super::owners::{Owner, whole_block};
use super::{bytes, obtain};
use crate::ledger::base::hint::unlikely;
use crate::ledger::form::{Deferring, ROOT, SMALL_BELOW};
use crate::ledger::port::{Backend, Context, OwnerStore, Platform, ScopeState};
use crate::ledger::seam::{Heard, Remedy, Seam};
use crate::ledger::tracker::Ledger;
use crate::ledger::tracker::payer::{CurrentScope, Payer};
use crate::ledger::tracker::sequence::{Denial, OldBlock};

/// An allocator that takes blocks from a [`Backend`], charges each to the current scope of a
/// [`Ledger`], and credits the same tracker when the block is freed.
///
/// Its charges are forced, except under [`Ledger::refusable`] or a tracker's
/// [threshold](crate::Builder::refuse_from). Growing a block into a larger size class moves the block
/// to the current scope, and shrinking does not.
pub struct Tracked<'l, B, L, const TAGGED: bool = true> {
    pub(crate) ledger: &'l L,
    pub(crate) backend: B,
    /// Whether a wrapper can serve a request that this allocator answers with null.
    pub(crate) is_wrapped: bool,
}

impl<'l, B, P: Platform, S: Seam> Tracked<'l, B, Ledger<P, S>> {
    /// An allocator that tags each block with its owner.
    pub const fn with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        Self { ledger, backend, is_wrapped: false }
    }
}

impl<'l, B, P: Platform, S: Seam> Tracked<'l, B, Ledger<P, S>, false> {
    /// An allocator that charges the root in every scope, and so needs no tags.
    pub const fn untagged_with(ledger: &'l Ledger<P, S>, backend: B) -> Self {
        Self { ledger, backend, is_wrapped: false }
    }
}

impl<B: Backend, P: Platform, S: Seam, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// The backend, such as a heap that must be given its memory.
    pub const fn backend(&self) -> &B {
        &self.backend
    }

    #[inline(always)]
    fn scope_id(&self) -> u32 {
        self.ledger.with_context(|context| context.map_or(ROOT, |it| it.scope.get().id))
    }

    /// The fast path's charge of `bytes`, for a block of this class, if the scope's id `is_payer`.
    #[inline(always)]
    pub(super) fn count_charge(
        &self,
        class: Layout,
        bytes: isize,
        is_payer: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        self.ledger.with_context(
            #[inline(always)]
            |context| {
                let (context, level): (&Context, u8) =
                    (context?, self.ledger.platform().interrupt_level());
                context.scope.get().is_visible_at(level).then_some(())?;
                let counts_down = || {
                    let left: isize = context.countdown.get() - class.size() as isize;
                    (left >= 0).then(|| context.countdown.set(left)).is_some()
                };
                let admit = |id: u32| {
                    (TAGGED || id == ROOT) && is_payer(id) && (!S::HEARS_OF_BLOCKS || counts_down())
                };
                self.ledger.form.charge_scope(context, bytes, admit)
            },
        )
    }

    /// A block from the thread's cache, charged and with its owner, or else null with nothing done.
    ///
    /// # Safety
    /// `class` is the [`Self::fast_class`] of a request.
    #[inline(always)]
    pub(crate) unsafe fn allocate_cached(&self, class: Layout) -> *mut u8 {
        let mut payer: Option<u32> = None;
        // A store is asked before the block is taken, since it may decline. A tag must wait, since the
        // cache's link is in its place.
        let store = self.backend.owners().filter(|_| TAGGED);
        // SAFETY: the class is the backend's, counting does not use the backend, and the block is new.
        unsafe {
            let block: *mut u8 = self.backend.take_cached(
                class,
                #[inline(always)]
                |block| {
                    // The fast path charges only the scope. Storing that owner before the charge, and
                    // not in the middle, leaves `malloc` enough registers to need no stack frame.
                    if let Some(store) = store
                        && !store.set_owner_inline(block, class, self.scope_id())
                    {
                        return false;
                    }
                    payer = self.count_charge(class, bytes::<B>(class), |_| true);
                    debug_assert!(payer.is_none_or(|id| id == self.scope_id()));
                    payer.is_some()
                },
            );
            let Some(id) = payer else { return ptr::null_mut() };
            assert_unchecked(!block.is_null());
            match store {
                Some(_) => _ = block.expose_provenance(), // See `whole_block`.
                None => self.write_owner(block, class, Owner(id)),
            }
            block
        }
    }

    #[inline(always)]
    fn allocate(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let Some(class) = self.fast_class(layout, layout.size()) else {
            return Self::allocate_slowly(layout, zeroed, self);
        };
        // SAFETY: that is the class of this layout.
        unsafe {
            if zeroed {
                return self.allocate_small(layout, class, true);
            }
            let block: *mut u8 = self.allocate_cached(class);
            if block.is_null() {
                unlikely();
                return Self::allocate_uncached(layout.size(), layout.align(), class.size(), self);
            }
            block
        }
    }

    /// # Safety
    /// As for [`Self::allocate_small`], with the layouts in their parts.
    #[inline(never)]
    unsafe fn allocate_uncached(size: usize, align: usize, class: usize, heap: &Self) -> *mut u8 {
        // SAFETY: the contracts are the same. Saying that the class is small spares the backend a test.
        unsafe {
            assert_unchecked(class < SMALL_BELOW);
            let sized = |size: usize| Layout::from_size_align_unchecked(size, align);
            heap.allocate_small(sized(size), sized(class), false)
        }
    }

    /// A small block is taken first and charged after, so that the counter has nothing to undo.
    ///
    /// # Safety
    /// `class` is the [`Self::fast_class`] of `layout`.
    #[inline(always)]
    pub(crate) unsafe fn allocate_small(
        &self,
        layout: Layout,
        class: Layout,
        zeroed: bool,
    ) -> *mut u8 {
        // SAFETY: the class is the backend's, and the block is new.
        unsafe {
            let block: *mut u8 = obtain(&self.backend, class, zeroed);
            if block.is_null() {
                unlikely();
                return Self::allocate_slowly(layout, zeroed, self);
            }
            if let Some(id) = self.count_charge(class, bytes::<B>(class), |_| true) {
                self.write_owner(block, class, Owner(id));
                return block;
            }
            let _deferred = self.ledger.defer_kills();
            self.adopt_block(layout.size(), block, class, OldBlock::NONE)
                .unwrap_or_else(|denial| self.allocate_again(denial, layout.size(), class, zeroed))
        }
    }

    #[inline(never)]
    fn allocate_slowly(layout: Layout, zeroed: bool, heap: &Self) -> *mut u8 {
        let Some(class) = heap.class_like(layout, layout.size()) else { return ptr::null_mut() };
        // SAFETY: the class is the backend's.
        unsafe {
            heap.allocate_block(layout.size(), class, zeroed)
                .unwrap_or_else(|denial| heap.allocate_again(denial, layout.size(), class, zeroed))
        }
    }

    /// # Safety
    /// `class` is a size class.
    #[inline(always)]
    unsafe fn allocate_again(
        &self,
        denial: Denial,
        requested: usize,
        class: Layout,
        zeroed: bool,
    ) -> *mut u8 {
        // SAFETY: the contracts are the same.
        self.remedy(denial, move || unsafe { self.allocate_block(requested, class, zeroed) })
    }

    /// The answer to a request that the ledger has denied. One that was refusable in its own right gets
    /// null. About an intercepted one the seam is asked, until the request is served or failed.
    #[inline(always)]
    pub(super) fn remedy(&self, denial: Denial, retry: impl Fn() -> Answer) -> *mut u8 {
        if S::INTERCEPTS && denial.is_intercepted {
            self.intercept(denial, retry)
        } else {
            ptr::null_mut()
        }
    }

    #[cold]
    #[inline(never)]
    fn intercept(&self, mut denial: Denial, retry: impl Fn() -> Answer) -> *mut u8 {
        let ledger: &Ledger<P, S> = self.ledger;
        while denial.is_intercepted {
            let ask = || S::overrun(ledger, denial.id, denial.refusal, self.is_wrapped);
            let answer: Answer = match ledger.without_refusals(ask) {
                Remedy::Retry => retry(),
                Remedy::Force => ledger.without_refusals(&retry),
                Remedy::Null => break,
            };
            match answer {
                Ok(block) => return block,
                Err(again) => denial = again,
            }
        }
        ptr::null_mut()
    }

    /// Frees a small block if `credit` takes its bytes without a lock. Returns whether it did.
    ///
    /// # Safety
    /// `block` is a live block of this allocator and class.
    #[inline(always)]
    unsafe fn free_if(
        &self,
        block: *mut u8,
        class: Layout,
        credit: impl FnOnce(&Context, isize) -> bool,
    ) -> bool {
        let must_be_heard_of: bool =
            S::HEARS_OF_BLOCKS && !self.can_mark() && S::hears_frees(self.ledger);
        let is_credited: bool = !must_be_heard_of
            && self.ledger.with_context(
                #[inline(always)]
                |context| context.is_some_and(|context| credit(context, bytes::<B>(class))),
            );
        if is_credited {
            // SAFETY: the contracts are the same.
            unsafe { self.backend.free(block, class) };
        }
        is_credited
    }

    /// The fast path of a free: frees a block of the current scope's. If it returns false, it did nothing.
    ///
    /// # Safety
    /// `block` is a live block of this allocator, class and owner.
    #[inline(always)]
    pub(crate) unsafe fn free_own(&self, block: *mut u8, class: Layout, owner: Owner) -> bool {
        // SAFETY: the contracts are the same.
        unsafe {
            self.free_if(block, class, |it, bytes| {
                self.ledger.form.credit_scope(it, owner.0, bytes)
            })
        }
    }

    /// Frees a block of any owner's.
    ///
    /// # Safety
    /// `block` is a live block of this allocator, class and owner.
    #[inline(always)]
    pub(crate) unsafe fn free_known(&self, block: *mut u8, class: Layout, owner: Owner) {
        let credit = |it: &Context, bytes: isize| self.ledger.form.defer_credit(it, owner.0, bytes);
        // SAFETY: the contracts are the same.
        unsafe {
            if !self.free_if(block, class, credit) {
                Self::free_slowly(block, class.size(), class.align(), owner, self);
            }
        }
    }

    /// Out of line, it spares the fast path a stack frame.
    ///
    /// # Safety
    /// As for [`Self::free_known`], with the class in its parts.
    #[inline(never)]
    unsafe fn free_foreign(block: *mut u8, size: usize, align: usize, owner: Owner, heap: &Self) {
        // SAFETY: the contracts are the same.
        unsafe { heap.free_known(block, Layout::from_size_align_unchecked(size, align), owner) }
    }

    /// # Safety
    /// As for [`Self::free_foreign`].
    #[inline(never)]
    unsafe fn free_slowly(block: *mut u8, size: usize, align: usize, owner: Owner, heap: &Self) {
        // SAFETY: the contracts are the same.
        unsafe { heap.free_block(block, Layout::from_size_align_unchecked(size, align), owner) }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`], with a pointer from [`whole_block`].
    #[inline(never)]
    unsafe fn free_any(block: *mut u8, size: usize, align: usize, heap: &Self) {
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            let class: Layout = heap.class_of_live(Layout::from_size_align_unchecked(size, align));
            heap.free_block(block, class, heap.read_owner(block, class));
        }
    }
}

impl<B: Backend, P: Platform, S: Seam, const TAGGED: bool> Blocks<B, P, S>
    for Tracked<'_, B, Ledger<P, S>, TAGGED>
{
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
    fn can_mark(&self) -> bool {
        S::HEARS_OF_BLOCKS && self.keeps_all_bits()
    }

    #[inline(always)]
    unsafe fn owner(&self, block: *mut u8, class: Layout) -> Owner {
        // SAFETY: the contracts are the same.
        unsafe { self.read_owner(block, class) }
    }

    #[inline(always)]
    unsafe fn set_owner(&self, block: *mut u8, class: Layout, owner: Owner) {
        // SAFETY: the contracts are the same.
        unsafe { self.write_owner(block, class, owner) }
    }

    /// Opens the fast path, which nothing else does. A recall closes the fast path, so the seam hears of
    /// each context's first block after a recall.
    #[inline(always)]
    fn heed(&self, heard: Heard, class: Layout) {
        if !Ledger::<P, S>::HAS_LEASES || heard.wants_next || class.size() >= SMALL_BELOW {
            return;
        }
        self.ledger.with_context(|context| {
            let Some(context) = context else { return };
            let scope: ScopeState = context.scope.get();
            if let Some((_, caution)) = CurrentScope::<true>.deferrable(scope, SMALL_BELOW - 1) {
                if S::HEARS_OF_BLOCKS && !heard.counts_down {
                    context.countdown.set(isize::MAX);
                }
                self.ledger.form.open_fast_path(context, caution);
            }
        });
    }
}

// SAFETY: each block is the backend's, of a class that holds the layout and then the tag. The
// class follows from the layout, so the backend always gets its own layout back.
unsafe impl<B: Backend, P: Platform, S: Seam, const TAGGED: bool> GlobalAlloc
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
        let block: *mut u8 = whole_block(block);
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            let Some(class) = self.fast_class(layout, layout.size()) else {
                return Self::free_any(block, layout.size(), layout.align(), self);
            };
            let owner: Owner = self.read_owner(block, class);
            if !self.free_own(block, class, owner) {
                Self::free_foreign(block, class.size(), class.align(), owner, self);
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        let block: *mut u8 = whole_block(block);
        // SAFETY: the block is live, and has this layout.
        unsafe {
            let grown: Option<*mut u8> = self.grow_small(block, layout, new_size);
            grown.unwrap_or_else(|| self.resize_slowly(block, layout, new_size))
        }
    }
}
