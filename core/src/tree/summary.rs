//! What holds for the whole tree, which spares a fast path the walk up to the root.

use super::{NodeRef, Tables, Tree};
use crate::platform::Platform;
use crate::sync::{AtomicSum, AtomicWord, Optional, Relaxed, impl_empty};

/// Each field repeats what the nodes say, and is read as their flags are, with no ordering.
pub struct Summary {
    /// How many nodes are overdrawn. Each adds and removes itself under its own lock.
    overdrawn: AtomicSum,
    /// The least threshold that any tracker has ever had, inverted. The ledger's lock guards writes.
    least_threshold: AtomicWord,
}
impl_empty!([] Summary { overdrawn, least_threshold });

impl<P: Platform, S: Tables> Tree<P, S> {
    /// False proves that no node is overdrawn.
    #[inline(always)]
    pub fn may_be_overdrawn(&self) -> bool {
        self.summary.get().is_none_or(|summary| summary.overdrawn.load(Relaxed) != 0)
    }

    #[cold]
    pub(super) fn count_overdrawn(&self, by: isize) {
        self.summary.get().inspect(|summary| _ = summary.overdrawn.fetch_add(by, Relaxed));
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
