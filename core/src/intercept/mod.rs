//! A hook for forced requests that do not fit, and the count of those that a port serves from disk.

mod disk;
mod overrun;

pub use disk::{Disk, OnDisk};
pub use overrun::{Overflow, Overrun};

use crate::ledger::port::ScopeState;
use crate::{Builder, FullStorage, Ledger, Platform, Storage, Tracked};

/// [`Fixed`](crate::Fixed) storage has no room for these, and uses [`Ledger::intercepting`].
impl<P: Platform, S: FullStorage> Builder<'_, '_, P, S> {
    /// Sends a global allocator's forced requests to [`Hooks::overrun`](crate::Hooks::overrun) when they
    /// do not fit, in the scope of this tracker or a descendant. It is for a kernel's own use.
    pub fn intercept(mut self) -> Self {
        self.settings.is_intercepted = true;
        self
    }

    /// Holds code that never checks to its limit, in the scope of this tracker or a descendant. A
    /// forced request that does not fit is served from disk, and the work's next checkpoint fails.
    /// **That writes the heap's contents to disk.**
    ///
    /// Under an OS, call `heapledger::overflow::enable` first. A port wraps its allocator: see
    /// [`Overrun::overflow`].
    pub fn overflow(mut self) -> Self {
        self.features.may_overflow = true;
        self.intercept()
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Runs `f`, and sends the forced requests that it makes of a global allocator to
    /// [`Hooks::overrun`](crate::Hooks::overrun) when they do not fit, in whichever scope it makes them.
    pub fn intercepting<R>(&self, f: impl FnOnce() -> R) -> R {
        self.in_scope(None, ScopeState::INTERCEPTED, f)
    }
}

impl<B, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// Says that a wrapper serves this allocator's nulls from disk, and frees those blocks itself.
    /// Only then does an [`Overrun`] offer its `overflow`.
    pub const fn overflowing(mut self) -> Self {
        self.is_wrapped = true;
        self
    }
}
