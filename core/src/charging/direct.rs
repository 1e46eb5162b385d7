//! Charging the tree at once, under the ledger's lock.
//!
//! That lock covers every node (T2), so a limit is exact for the plainest of reasons: one request
//! is decided at a time. A context that has no batch credits and commits with these loops too.
//! Figures are read without the lock, so no step takes one below both its old and its new value.

use super::{Charging, Deferring};
use crate::platform::{Context, Platform};
use crate::sync::impl_empty;
use crate::tree::{Change, Extras, NodeRef, Refusal, Tables, Tree};

/// A tree with no batches.
pub struct Direct<P, S: Tables> {
    tree: Tree<P, S>,
}
impl_empty!([P: Platform, S: Tables] Direct<P, S> { tree });

impl<P: Platform, S: Tables> Deferring<P, S> for Direct<P, S> {
    #[inline(always)]
    fn tree(&self) -> &Tree<P, S> {
        &self.tree
    }

    #[cfg(feature = "audit")]
    fn audited(&self) -> &dyn crate::batch::Audited {
        self
    }
}

impl<P: Platform, S: Tables> Charging<P, S> for Direct<P, S> {
    #[inline(always)]
    fn reserve(&self, _: Option<&Context>, change: &Change) -> Result<(), Refusal> {
        let (tree, _ledger) = (&self.tree, self.tree.lock_ledger_if_shared());
        let mut node = tree.node(change.id);
        while tree.lock(node).try_hold(change.at(node.depth)) {
            let Some(parent) = tree.parent(&node) else { return Ok(()) };
            node = parent;
        }
        // A move adds nothing to the ancestors that it shares, so they do not refuse it.
        let requested @ 1.. = change.at(node.depth) else { return Ok(()) };
        for below in tree.path(change.id).take_while(|below| below.depth > node.depth) {
            tree.lock(below).add_held(-change.at(below.depth));
        }
        Err(tree.lock(node).refuse(requested, node.held()))
    }

    #[inline(always)]
    fn commit(&self, _: Option<&Context>, change: &Change, was_reserved: bool) {
        self.tree.commit_directly(change, was_reserved);
    }

    #[inline(always)]
    fn cancel(&self, _: Option<&Context>, change: &Change) {
        let _ledger = self.tree.lock_ledger_if_shared();
        self.tree.add_change(change, -1, 0);
    }

    #[inline(always)]
    fn uncharge(&self, _: Option<&Context>, owner: u32, bytes: isize, from_depth: u32) {
        self.tree.uncharge_directly(owner, bytes, from_depth);
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// [`Charging::commit`] without a batch.
    #[inline(always)]
    pub fn commit_directly(&self, change: &Change, was_reserved: bool) {
        let _ledger = self.lock_ledger_if_shared();
        self.add_change(change, isize::from(!was_reserved), 1);
    }

    /// [`Charging::uncharge`] without a batch. No tracker shrinks under the ledger's lock. It is out of
    /// line, so that firmware has one copy for frees, shrinks and moves.
    #[inline(never)]
    pub fn uncharge_directly(&self, owner: u32, bytes: isize, from_depth: u32) {
        let _ledger = self.lock_ledger_if_shared();
        let heir = self.heir_of(owner);
        // With batches, only a recall can tell, and the caller has seen to that.
        if !S::Extras::IS_FULL && bytes > self.most_owned(owner, self.node(heir)) {
            return self.count_impossible_credit();
        }
        self.uncharge_records(owner, self.node(heir), bytes);
        match from_depth {
            0 => self.add_upwards(heir, -bytes, -bytes),
            _ => self.add_below(heir, from_depth, -bytes, -bytes),
        }
    }

    /// Adds `change` to the trackers on its path. `held` and `used` are multipliers for those two
    /// counters: -1, 0 or 1.
    #[inline(never)]
    fn add_change(&self, change: &Change, held: isize, used: isize) {
        self.add_upwards(change.id, held * change.bytes, used * change.bytes);
        if change.moved != 0 {
            self.add_below(
                change.id,
                change.moved_from_depth,
                held * change.moved,
                used * change.moved,
            );
        }
    }

    /// Adds to the counters of the tracker `id`, and of all its ancestors.
    #[inline(never)]
    fn add_upwards(&self, id: u32, held: isize, used: isize) {
        let mut next: Option<NodeRef<'_, S>> = Some(self.node(id));
        while let Some(node) = next {
            self.lock(node).add_directly(held, used);
            next = self.parent(&node);
        }
    }

    /// Adds to the counters of the tracker `id` and its ancestors that are at `from_depth` or deeper.
    #[inline(never)]
    fn add_below(&self, id: u32, from_depth: u32, held: isize, used: isize) {
        for node in self.path(id).take_while(|node| node.depth >= from_depth) {
            self.lock(node).add_directly(held, used);
        }
    }
}
