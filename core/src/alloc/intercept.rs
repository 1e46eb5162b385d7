//! A global allocator's forced request that does not fit, where its scope has opted in.
//!
//! The charge sequence tries such a request as a refusable one, unless it fits the counter's
//! window. If it is refused, it comes here with nothing charged, reserved or locked, and the port
//! chooses a [`Remedy`].

use core::alloc::Layout;
use core::ptr;

use super::Tracked;
use super::blocks::{Answer, Blocks};
use crate::platform::{Backend, Platform, Remedy};
use crate::tracker::{Ledger, Storage};
use crate::tree::Refusal;

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// Says that a wrapper serves this allocator's nulls from disk, and frees those blocks itself.
    /// Only then does an [`Overrun`](crate::Overrun) offer its `overflow`.
    pub const fn overflowing(mut self) -> Self {
        self.can_overflow = true;
        self
    }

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
        self.remedy(refusal, &retry)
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
            self.remedy(refusal, &retry)
        }
    }

    /// Asks the port until the request is served or failed. A request that was refusable in its own
    /// right just gets null.
    fn remedy(&self, mut refusal: Refusal, retry: &dyn Fn() -> Answer) -> *mut u8 {
        // The task's scope keeps the tracker `id` in place, and the refuser is on its path (T3).
        while let Some(id) = self.ledger.take_overrun() {
            let answer: Answer = match self.ledger.ask_port(id, refusal, self.can_overflow) {
                Remedy::Retry => retry(),
                Remedy::Force => self.ledger.forcing(retry),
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
