//! A global allocator's forced request that does not fit, where its scope has opted in.
//!
//! The charge sequence tries such a request as a refusable one, unless it fits the counter's
//! window. If it is refused, it comes here with nothing charged, reserved or locked, and the port
//! chooses a [`Remedy`].

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::Tracked;
use super::blocks::{Answer, Blocks};
use super::overflow::DiskTag;
use crate::platform::{Backend, Platform, Remedy};
use crate::tracker::{Ledger, Storage};
use crate::tree::Refusal;
use crate::tree::interception::OptIn;

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// The answer to a request for a new block that the ledger has refused.
    #[cold]
    #[inline(never)]
    pub(super) fn refused_allocation(
        &self,
        refusal: Refusal,
        layout: Layout,
        zeroed: bool,
    ) -> *mut u8 {
        let Some(class) = self.class_like(layout, layout.size()) else { return ptr::null_mut() };
        // SAFETY: the class is the backend's.
        let retry = || unsafe { self.allocate_block(layout.size(), class, zeroed) };
        self.remedy(refusal, &retry, &|tag| self.allocate_on_disk(tag, class, zeroed))
    }

    /// The answer to a request that the ledger has refused, for a block in memory to grow.
    ///
    /// # Safety
    /// `block` is the backend's pointer to a live block of the class `old`, and `new` is the class
    /// of `requested` bytes.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn refused_growth(
        &self,
        refusal: Refusal,
        requested: usize,
        block: *mut u8,
        (old, new): (Layout, Layout),
    ) -> *mut u8 {
        // SAFETY: the block stays as it was until one of these succeeds, which ends the request.
        unsafe {
            let resize = || self.backend.resize(block, old, new.size());
            let retry = || self.resize_block(requested, block, (old, new), resize);
            let overflow = |tag: DiskTag| {
                let moved: NonNull<u8> = self.allocate_on_disk(tag, new, false)?;
                self.move_block(block, old, moved.as_ptr(), requested);
                Some(moved)
            };
            self.remedy(refusal, &retry, &overflow)
        }
    }

    /// Asks the port until the request is served or failed. A request that was refusable in its own
    /// right just gets null.
    pub(super) fn remedy(
        &self,
        mut refusal: Refusal,
        retry: &dyn Fn() -> Answer,
        overflow: &dyn Fn(DiskTag) -> Option<NonNull<u8>>,
    ) -> *mut u8 {
        let (ledger, tree) = (self.ledger, self.ledger.tree());
        // The task's scope keeps the tracker `id` in place, and the refuser is on its path (T3).
        while let Some(id) = ledger.take_overrun() {
            let can_overflow: bool = self.can_overflow() && tree.node_of(id).has(OptIn::Overflow);
            let mut remedy: Remedy = ledger.ask_port(id, refusal, can_overflow, self.is_unsized);
            if remedy == Remedy::Overflow && can_overflow {
                let tag: DiskTag = DiskTag { id, full_depth: tree.node(refusal.id).depth };
                let deferred = ledger.defer_kills();
                if let Some(block) = ledger.forcing(|| overflow(tag)) {
                    ledger.mark_overflowed(tag, refusal);
                    return block.as_ptr();
                }
                drop(deferred);
                remedy = ledger.ask_port(id, refusal, false, self.is_unsized);
            }
            let answer: Answer = match remedy {
                Remedy::Retry => retry(),
                Remedy::Force | Remedy::Overflow => ledger.forcing(retry),
                Remedy::Null => break,
            };
            match answer {
                Ok(block) => return block,
                Err(again) => refusal = again,
            }
        }
        ptr::null_mut()
    }
}
