//! Allocate, resize and free, written once for every allocator and both forms of the ledger.

use core::alloc::Layout;

use super::owners::Owner;
use super::{bytes, obtain};
use crate::ledger::port::{Backend, Platform};
use crate::ledger::seam::{Block, Heard, Seam};
use crate::ledger::tracker::Ledger;
use crate::ledger::tracker::payer::Payer;
use crate::ledger::tracker::sequence::{Denial, Growth, OldBlock};

/// With leases, a block below this size is taken first and charged after, which needs one step and
/// not two. A refusal then costs the backend little. Firmware always reserves first, since there a
/// few KiB can be the whole heap.
pub const TAKEN_FIRST_BELOW: usize = 128 << 10;

/// The backend's answer, which may be null, unless the ledger refused the request.
pub type Answer = Result<*mut u8, Denial>;

/// An allocator that charges a ledger. It says who pays for a block, and where the block's owner is
/// kept. A `class` is always a size class of its backend, and a `block` the backend's own pointer.
pub trait Blocks<B: Backend, P: Platform, S: Seam> {
    fn ledger(&self) -> &Ledger<P, S>;

    fn source(&self) -> &B;

    fn payer(&self) -> impl Payer;

    /// Whether the owners that it keeps have room for a mark.
    fn can_mark(&self) -> bool;

    /// # Safety
    /// `block` is a live block of this allocator and class.
    unsafe fn owner(&self, block: *mut u8, class: Layout) -> Owner;

    /// # Safety
    /// `block` is a live block of this class.
    unsafe fn set_owner(&self, block: *mut u8, class: Layout, owner: Owner);

    /// Acts on the seam's answer about a new block of this class.
    #[inline(always)]
    fn heed(&self, _: Heard, _class: Layout) {}

    /// Shows the seam a block that has added `growth` bytes to the tracker `id`, and stores the owner.
    ///
    /// # Safety
    /// `block` is a live block of this class.
    #[inline(always)]
    unsafe fn give_to(&self, id: u32, block: *mut u8, class: Layout, growth: isize) {
        let (address, size, can_mark) = (block.addr(), class.size(), self.can_mark());
        let shown: Block = Block { owner: id, address, size, growth: growth as usize, can_mark };
        let heard: Heard = S::allocated(self.ledger(), &shown);
        // SAFETY: the contracts are the same.
        unsafe { self.set_owner(block, class, Owner::new(id, can_mark && heard.marks_block)) };
        self.heed(heard, class);
    }

    /// Tells the seam that a block is about to be freed or resized, if the seam may want to know.
    #[inline(always)]
    fn before_free(&self, block: *mut u8, class: Layout, owner: Owner) {
        if S::HEARS_OF_BLOCKS && (owner.is_marked() || !self.can_mark()) {
            S::freed(self.ledger(), block.addr(), class.size(), self.can_mark());
        }
    }

    /// A new block for a request of `requested` bytes.
    ///
    /// # Safety
    /// `class` is a size class.
    #[inline(always)]
    unsafe fn allocate_block(&self, requested: usize, class: Layout, zeroed: bool) -> Answer {
        let _deferred = self.ledger().defer_kills();
        // SAFETY: the contracts are the same, and the backend gives a new block of this class or null.
        unsafe {
            if Ledger::<P, S>::HAS_LEASES
                && class.size() < TAKEN_FIRST_BELOW
                && let block = obtain(self.source(), class, zeroed)
                && !block.is_null()
            {
                return self.adopt_block(requested, block, class, OldBlock::NONE);
            }
            self.grow_block(requested, class, OldBlock::NONE, || {
                obtain(self.source(), class, zeroed)
            })
        }
    }

    /// Charges for a block that was taken first, in place of `old`. A refused block is freed.
    ///
    /// # Safety
    /// `block` is a new block of this class.
    #[inline(always)]
    unsafe fn adopt_block(
        &self,
        requested: usize,
        block: *mut u8,
        class: Layout,
        old: OldBlock,
    ) -> Answer {
        let growth: isize = bytes::<B>(class) - old.bytes;
        let charged =
            self.ledger().charge_at_once(self.payer(), Growth::new(requested, growth, old));
        // SAFETY: the block is live, and has this class.
        unsafe {
            let id: u32 = charged.inspect_err(|_| self.source().free(block, class))?;
            self.give_to(id, block, class, growth);
        }
        Ok(block)
    }

    /// Charges the payer for the block that `obtain` gives in place of `old`, unless that is refused.
    ///
    /// # Safety
    /// `obtain` gives null, or a live block of this class.
    #[inline(always)]
    unsafe fn grow_block(
        &self,
        requested: usize,
        class: Layout,
        old: OldBlock,
        obtain: impl FnOnce() -> *mut u8,
    ) -> Answer {
        let growth: isize = bytes::<B>(class) - old.bytes;
        let (block, id) = self.ledger().charge_around(
            self.payer(),
            Growth::new(requested, growth, old),
            obtain,
        )?;
        if !block.is_null() {
            // SAFETY: the block is live, and has this class.
            unsafe { self.give_to(id, block, class, growth) };
        }
        Ok(block)
    }

    /// Gives a block another class. Growth moves the block to the payer, and a shrink leaves the block
    /// with its owner (promise 2). `resize` is the backend's call.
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
        let _deferred = self.ledger().defer_kills();
        // SAFETY: the block is live. Its owner is read first, since resizing may cut a tag off.
        let owner: Owner = unsafe { self.owner(block, old) };
        // To the seam the block is freed, and is live again if the backend fails.
        let resize = || {
            self.before_free(block, old, owner);
            let resized: *mut u8 = resize();
            if resized.is_null() && S::HEARS_OF_BLOCKS {
                // SAFETY: the block is as it was.
                unsafe { self.give_to(owner.id(), block, old, 0) };
            }
            resized
        };
        if new.size() > old.size() {
            let old: OldBlock = OldBlock { owner: owner.id(), bytes: bytes::<B>(old) };
            // SAFETY: the contracts are the same.
            return unsafe { self.grow_block(requested, new, old, resize) };
        }
        let shrunk: *mut u8 = resize();
        if !shrunk.is_null() {
            self.ledger().uncharge(owner.id(), bytes::<B>(old) - bytes::<B>(new));
            // SAFETY: the block is live, and has the new class.
            unsafe { self.give_to(owner.id(), shrunk, new, 0) };
        }
        Ok(shrunk)
    }

    /// Frees a block, and credits its owner.
    ///
    /// # Safety
    /// `block` is a live block of this allocator, class and owner.
    #[inline(always)]
    unsafe fn free_block(&self, block: *mut u8, class: Layout, owner: Owner) {
        let _deferred = self.ledger().defer_kills();
        self.before_free(block, class, owner);
        self.ledger().uncharge(owner.id(), bytes::<B>(class));
        // SAFETY: the contracts are the same.
        unsafe { self.source().free(block, class) };
    }
}
