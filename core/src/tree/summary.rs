//! What holds for the whole tree, which spares a fast path the walk up to the root.

use super::{NodeRef, Tables, Tree};
use crate::platform::Platform;
use crate::sync::{Acquire, AtomicSum, AtomicWord, Optional, Relaxed, Release, impl_empty};

/// Each field repeats what the nodes say. A reader may be behind, as it may with their flags.
pub struct Summary {
    /// How many nodes are overdrawn. Each adds and removes itself under its own lock.
    overdrawn: AtomicSum,
    /// Twice the number of times that a node has become overdrawn. It wraps.
    overdrafts: AtomicSum,
    /// The least threshold that any tracker has ever had, inverted. The ledger's lock guards writes.
    least_threshold: AtomicWord,
}
impl_empty!([] Summary { overdrawn, overdrafts, least_threshold });

impl<P: Platform, S: Tables> Tree<P, S> {
    /// False proves that no node is overdrawn.
    #[inline(always)]
    pub fn may_be_overdrawn(&self) -> bool {
        self.summary.get().is_none_or(|summary| summary.overdrawn.load(Relaxed) != 0)
    }

    /// An even number that changes whenever a node becomes overdrawn.
    #[inline(always)]
    pub fn overdrafts(&self) -> u32 {
        // Acquire: partner of the Release in `count_overdrawn`, so the flags are as new as this.
        self.summary.get().map_or(0, |summary| summary.overdrafts.load(Acquire) as u32)
    }

    /// The [`Self::overdrafts`] at which no node on the path of `id` is overdrawn, if none is now.
    #[inline(never)]
    pub fn clear_at(&self, id: u32) -> Option<u32> {
        Some(self.overdrafts()).filter(|_| !self.path(id).any(|node| node.is_overdrawn()))
    }

    /// Follows a change to a node's flag.
    #[cold]
    pub(super) fn count_overdrawn(&self, is_overdrawn: bool) {
        let Some(summary) = self.summary.get() else { return };
        summary.overdrawn.fetch_add(if is_overdrawn { 1 } else { -1 }, Relaxed);
        if is_overdrawn {
            // Release: partner of the Acquire in `overdrafts`.
            summary.overdrafts.fetch_add(2, Release);
        }
    }

    /// No smaller request reaches a threshold.
    #[inline(always)]
    pub fn least_threshold(&self) -> usize {
        self.summary.get().map_or(0, |summary| !summary.least_threshold.load(Relaxed))
    }

    /// The caller holds the ledger's lock.
    #[inline(always)]
    pub fn set_threshold(&self, node: NodeRef<'_, S>, threshold: Option<usize>) {
        node.store_threshold(threshold);
        self.lower_least_threshold(threshold);
    }

    /// The caller holds the ledger's lock.
    #[inline(always)]
    pub(super) fn lower_least_threshold(&self, threshold: Option<usize>) {
        if let Some(summary) = self.summary.get()
            && let Some(least) = threshold.filter(|size| *size < self.least_threshold())
        {
            summary.least_threshold.store(!least, Relaxed);
        }
    }
}
