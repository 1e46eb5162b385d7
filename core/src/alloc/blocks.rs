//! Allocate, resize and free, written once for every allocator and every kind of ledger.

use core::alloc::Layout;

use super::{bytes, obtain};
use crate::platform::{Backend, Platform};
use crate::tracker::{Growth, Ledger, Payer, Storage};
use crate::tree::{OldBlock, Refusal};

/// The backend's answer, which may be null, unless the ledger refused the request.
pub type Answer = Result<*mut u8, Refusal>;

/// An allocator that charges a ledger. It says who pays for a block, and where the block's owner is
/// written down. A `class` is always a size class of its backend, and a `block` the backend's pointer.
pub trait Blocks<B: Backend, P: Platform, S: Storage> {
    fn ledger(&self) -> &Ledger<P, S>;

    fn source(&self) -> &B;

    fn payer(&self) -> impl Payer;

    /// # Safety
    /// `block` is a live block of this allocator and class.
    unsafe fn owner(&self, block: *mut u8, class: Layout) -> u32;

    /// Records that `owner` was charged for a block.
    ///
    /// # Safety
    /// `block` is a live block of this class.
    unsafe fn set_owner(&self, block: *mut u8, class: Layout, owner: u32);

    /// A new block. It is decided on before it is taken, so a refused request takes no memory.
    ///
    /// # Safety
    /// `class` is a size class.
    #[inline(always)]
    unsafe fn allocate_block(&self, requested: usize, class: Layout, zeroed: bool) -> Answer {
        let growth = Growth::new(requested, bytes::<B>(class), OldBlock::NONE);
        // SAFETY: the contracts are the same, and the backend gives a block of this class or null.
        unsafe { self.grow_block(growth, class, || obtain(self.source(), class, zeroed)) }
    }

    /// Charges for a small block that was taken first, which needs one step and not two. If the
    /// charge is refused, the block is freed.
    ///
    /// # Safety
    /// `block` is a new block of this class.
    #[inline(always)]
    unsafe fn adopt_block(&self, requested: usize, block: *mut u8, class: Layout) -> Answer {
        let growth = Growth::new(requested, bytes::<B>(class), OldBlock::NONE);
        // SAFETY: the block is live, and has this class.
        unsafe {
            let charged = self.ledger().charge_at_once(self.payer(), growth);
            let owner = charged.inspect_err(|_| self.source().free(block, class))?;
            self.set_owner(block, class, owner);
            self.ledger().note_allocated(owner, block, class.size());
        }
        Ok(block)
    }

    /// Gives a block another class. Growth moves it to the payer, and a shrink leaves it with its
    /// owner (promise 2). `resize` is the backend's call.
    ///
    /// # Safety
    /// `block` is a live block of this allocator with the class `old`. `resize` gives it the class
    /// `new`, or returns null and leaves it as it was.
    #[inline(always)]
    unsafe fn resize_block(
        &self,
        requested: usize,
        block: *mut u8,
        (old, new): (Layout, Layout),
        resize: impl FnOnce() -> *mut u8,
    ) -> Answer {
        let (ledger, _deferred) = (self.ledger(), self.ledger().defer_kills());
        // SAFETY: the block is live. Its tag is read first, since resizing may cut it off.
        let owner = unsafe { self.owner(block, old) };
        // To a sampler the block is freed, and is live again if the backend fails.
        let resize = || {
            ledger.note_freed(block, old.size());
            let resized = resize();
            if resized.is_null() {
                ledger.note_live(owner, block, old.size());
            }
            resized
        };
        let growth = bytes::<B>(new) - bytes::<B>(old);
        if growth > 0 {
            let old = OldBlock { owner, bytes: bytes::<B>(old) };
            // SAFETY: the contracts are the same.
            return unsafe { self.grow_block(Growth::new(requested, growth, old), new, resize) };
        }
        let shrunk = resize();
        if !shrunk.is_null() {
            ledger.uncharge(owner, -growth);
            // SAFETY: the backend has just given the block this class.
            unsafe { self.set_owner(shrunk, new, owner) };
            ledger.note_live(owner, shrunk, new.size());
        }
        Ok(shrunk)
    }

    /// Charges the payer for the block that `obtain` gives, and makes the payer its owner.
    ///
    /// # Safety
    /// `obtain` gives null, or a live block of this class.
    #[inline(always)]
    unsafe fn grow_block(
        &self,
        growth: Growth,
        class: Layout,
        obtain: impl FnOnce() -> *mut u8,
    ) -> Answer {
        let _deferred = self.ledger().defer_kills();
        let (block, owner) = self.ledger().charge_around(self.payer(), growth, obtain)?;
        if !block.is_null() {
            // SAFETY: the block is live, and has this class.
            unsafe { self.set_owner(block, class, owner) };
            self.ledger().note_allocated(owner, block, class.size());
        }
        Ok(block)
    }

    /// Frees a block, and credits its owner.
    ///
    /// # Safety
    /// `block` is a live block of this allocator and class.
    #[inline(always)]
    unsafe fn free_block(&self, block: *mut u8, class: Layout) {
        let _deferred = self.ledger().defer_kills();
        // SAFETY: the contracts are the same.
        unsafe {
            let owner = self.owner(block, class);
            #[cfg(feature = "intercept")]
            if self.ledger().free_if_on_disk(block, class, owner) {
                return;
            }
            self.ledger().note_freed(block, class.size());
            self.ledger().uncharge(owner, bytes::<B>(class));
            self.source().free(block, class);
        }
    }
}

/// Without the feature `sample`, nothing hears of a block.
#[cfg(not(feature = "sample"))]
impl<P: Platform, S: Storage> Ledger<P, S> {
    #[inline(always)]
    fn note_allocated(&self, _owner: u32, _block: *mut u8, _size: usize) {}

    #[inline(always)]
    fn note_live(&self, _owner: u32, _block: *mut u8, _size: usize) {}

    #[inline(always)]
    fn note_freed(&self, _block: *mut u8, _size: usize) {}
}
