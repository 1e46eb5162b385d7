//! Allocate, resize and free, written once for every allocator and every kind of ledger.

use core::alloc::Layout;

use super::{bytes, obtain};
use crate::platform::{Backend, Platform};
use crate::tracker::{Growth, Ledger, Payer, Storage};
use crate::tree::{OldBlock, Refusal};

/// The backend's answer, which may be null, unless the ledger refused the request.
pub type Answer = Result<*mut u8, Refusal>;

/// Added to the owner of a block that a sampler has picked. No id reaches its top byte. The tag of a
/// block on disk has this bit too, and so is looked for first.
pub const MARK: u32 = 1 << 28;

/// An allocator that charges a ledger. It says who pays for a block, and where the block's owner is
/// written down. A `class` is always a size class of its backend, and a `block` the backend's pointer.
pub trait Blocks<B: Backend, P: Platform, S: Storage> {
    /// Whether the owners that it writes down have room for the [`MARK`].
    const CAN_MARK: bool = false;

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

    /// Records the owner of a block, with the mark if the block `is_picked`.
    ///
    /// # Safety
    /// `block` is a live block of this class.
    #[inline(always)]
    unsafe fn set_marked_owner(&self, block: *mut u8, class: Layout, owner: u32, is_picked: bool) {
        let mark: u32 = if Self::CAN_MARK && is_picked { MARK } else { 0 };
        // SAFETY: the contracts are the same.
        unsafe { self.set_owner(block, class, owner | mark) };
    }

    /// Shows a sampler a block that `owner` has just been charged for, and records the owner.
    ///
    /// # Safety
    /// `block` is a live block of this class.
    #[inline(always)]
    unsafe fn give_to(&self, owner: u32, block: *mut u8, class: Layout) {
        let is_picked = self.ledger().note_allocated(owner, block, class.size(), Self::CAN_MARK);
        // SAFETY: the contracts are the same.
        unsafe { self.set_marked_owner(block, class, owner, is_picked) };
    }

    /// The owner in what [`Self::owner`] gave, and whether it had the mark if it can have one.
    #[inline(always)]
    fn unmarked(written: u32) -> (u32, Option<bool>) {
        if Self::CAN_MARK { (written & !MARK, Some(written & MARK != 0)) } else { (written, None) }
    }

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

    /// Charges for a block that was taken first, which needs one step and not two. If the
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
            self.give_to(owner, block, class);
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
        let (owner, is_marked) = Self::unmarked(unsafe { self.owner(block, old) });
        // SAFETY: it is called for a live block, with that block's class.
        let stays = |block: *mut u8, class: Layout| unsafe {
            let is_picked = ledger.note_live(owner, block, class.size(), Self::CAN_MARK);
            self.set_marked_owner(block, class, owner, is_picked);
        };
        // To a sampler the block is freed, and is live again if the backend fails.
        let resize = || {
            ledger.note_freed(block, old.size(), is_marked);
            let resized = resize();
            if resized.is_null() && cfg!(feature = "sample") {
                stays(block, old);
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
            stays(shrunk, new);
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
            unsafe { self.give_to(owner, block, class) };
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
            let written: u32 = self.owner(block, class);
            let (owner, is_marked) = Self::unmarked(written);
            self.ledger().note_freed(block, class.size(), is_marked);
            self.ledger().uncharge(owner, bytes::<B>(class));
            self.source().free(block, class);
        }
    }
}

/// Without the feature `sample`, nothing hears of a block.
#[cfg(not(feature = "sample"))]
impl<P: Platform, S: Storage> Ledger<P, S> {
    #[inline(always)]
    fn note_allocated(&self, _owner: u32, _: *mut u8, _size: usize, _can_mark: bool) -> bool {
        false
    }

    #[inline(always)]
    fn note_live(&self, _owner: u32, _: *mut u8, _size: usize, _can_mark: bool) -> bool {
        false
    }

    #[inline(always)]
    fn note_freed(&self, _block: *mut u8, _size: usize, _is_marked: Option<bool>) {}
}
