//! Giving a global allocator's block to another tracker.

use core::alloc::Layout;

use crate::ledger::alloc::owners::{Owner, whole_block};
use crate::ledger::tracker::payer::NamedTracker;
use crate::ledger::tracker::sequence::{Growth, OldBlock};
use crate::{Backend, Error, Ledger, Platform, Storage, Tracked, Tracker};

impl<B: Backend, P: Platform, S: Storage> Tracked<'_, B, Ledger<P, S>> {
    /// Makes `tracker` the owner of a block if the block fits there, as when a message crosses a queue.
    /// Ancestors that the old and the new owner share see no change, so they never refuse.
    ///
    /// # Errors
    /// [`Error::Refused`]. The block then keeps its owner.
    ///
    /// # Safety
    /// `block` is a live block of this allocator with this layout, which nothing else frees, resizes or
    /// hands over meanwhile. `tracker` is of this allocator's ledger.
    pub unsafe fn hand_over(
        &self,
        block: *mut u8,
        layout: Layout,
        tracker: &Tracker<'_, P, S>,
    ) -> Result<(), Error> {
        let class: Layout = self.class(layout.size(), layout.align()).ok_or(Error::TooLarge)?;
        let (block, bytes): (*mut u8, usize) = (whole_block(block), class.size() + B::HEADER_BYTES);
        let _deferred = self.ledger.defer_kills();
        // SAFETY: the block is live, and its layout gave it this class.
        let owner: Owner = unsafe { self.read_owner(block, class) };
        if owner.id() != tracker.id {
            let old: OldBlock = OldBlock { owner: owner.id(), bytes: bytes as isize };
            let payer: NamedTracker = NamedTracker { id: tracker.id, is_refusable: true };
            let charged = self.ledger.charge_at_once(payer, Growth::new(bytes, 0, old));
            charged.map_err(|denial| tracker.refusal_error(denial.refusal))?;
            // SAFETY: as above.
            unsafe { self.write_owner(block, class, Owner::new(tracker.id, owner.is_marked())) };
        }
        Ok(())
    }
}
