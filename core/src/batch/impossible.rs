//! Telling an impossible credit from one whose charge a batch has yet to flush.
//!
//! `held` is never less than the truth, but for a forced charge that slipped past a recall (B5). So
//! a credit of more than `held` is only suspect, until a recall finds no such charge. Credits that
//! fit a lease's free window are not looked at, so wrong ones can add up to that window.

use super::{BatchTables, Batching};
use crate::platform::Platform;
use crate::tree::NodeRef;

impl<P: Platform, S: BatchTables> Batching<P, S> {
    /// Whether `owner` seems to hold less than `bytes`. Nothing keeps its node in place meanwhile, so
    /// the answer may be wrong, which [`Self::is_impossible`] then finds.
    #[inline(always)]
    pub(super) fn is_suspect(&self, owner: u32, bytes: isize) -> bool {
        let tree = &self.tree;
        bytes > tree.most_owned(owner, tree.node(tree.known_owner(tree.heir_of(owner))))
    }

    /// Whether `owner` is certain to hold less than `bytes`, which is then counted. No lock is held.
    #[cold]
    pub(super) fn is_impossible(&self, owner: u32, bytes: isize) -> bool {
        let (tree, ledger_lock) = (&self.tree, self.tree.lock_ledger());
        let heir: NodeRef<'_, S> = tree.node(tree.known_owner(tree.heir_of(owner)));
        // As in `recall_until_stable`, a reading is true if a further recall flushes nothing new.
        let is_impossible: bool = self.recall_once(&ledger_lock, heir, || {
            let locked = tree.lock(heir);
            let (is_suspect, flushes) = (bytes > tree.most_owned(owner, heir), locked.flushes());
            drop(locked);
            is_suspect
                && self.recall_once(&ledger_lock, heir, || tree.lock(heir).flushes()) == flushes
        });
        if is_impossible {
            tree.count_impossible_credit();
        }
        is_impossible
    }
}
