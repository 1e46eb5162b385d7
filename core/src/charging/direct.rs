//! Charging the tree at once, under the ledger's lock.
//!
//! That lock covers every node (T2), so a limit is exact for the plainest of reasons: one request
//! is decided at a time. A context that has no batch credits and commits with these loops too.
//! Figures are read without the lock, so no step takes one below both its old and its new value.

use super::{Charging, Deferring};
use crate::platform::{Context, Platform};
use crate::sync::impl_empty;
use crate::tree::{Change, Fit, NodeRef, Refusal, Tables, Tree};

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
        loop {
            let (bytes, mut locked) = (change.at(node.depth), tree.lock(node));
            // A move adds nothing to the ancestors that it shares, so they do not refuse it.
            if let Fit::No(used) = locked.fit(bytes, node.bound(), true)
                && bytes != 0
            {
                tree.add_change(change, node.depth + 1, -1, 0);
                return Err(locked.refuse(bytes, used));
            }
            locked.add_held(bytes);
            let Some(parent) = tree.parent(&node) else { return Ok(()) };
            node = parent;
        }
    }

    #[inline(always)]
    fn commit(&self, _: Option<&Context>, change: &Change, was_reserved: bool) {
        self.tree.commit_directly(change, was_reserved);
    }

    #[inline(always)]
    fn cancel(&self, _: Option<&Context>, change: &Change) {
        let _ledger = self.tree.lock_ledger_if_shared();
        self.tree.add_change(change, 0, -1, 0);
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
        self.add_change(change, 0, isize::from(!was_reserved), 1);
    }

    /// [`Charging::uncharge`] without a batch. No tracker shrinks under the ledger's lock.
    #[inline(always)]
    pub fn uncharge_directly(&self, owner: u32, bytes: isize, from_depth: u32) {
        let _ledger = self.lock_ledger_if_shared();
        let heir = self.known_owner(self.heir_of(owner));
        self.uncharge_records(owner, self.node(heir), bytes);
        self.add_upwards(heir, from_depth, -bytes, -bytes);
    }

    /// Adds `change` to the trackers at `from_depth` and deeper: `held` times to the one counter,
    /// and `used` times to the other.
    #[inline(never)]
    fn add_change(&self, change: &Change, from_depth: u32, held: isize, used: isize) {
        let &Change { id, bytes, moved, moved_from_depth } = change;
        if moved != 0 {
            self.add_upwards(id, from_depth.max(moved_from_depth), held * moved, used * moved);
        }
        self.add_upwards(id, from_depth, held * bytes, used * bytes);
    }

    /// Adds to the counters of the tracker `id`, and of its ancestors up to `from_depth`.
    #[inline(never)]
    fn add_upwards(&self, id: u32, from_depth: u32, held: isize, used: isize) {
        let mut next: Option<NodeRef<'_, S>> = Some(self.node(id));
        while let Some(node) = next.filter(|node| node.depth >= from_depth) {
            self.lock(node).add_directly(held, used);
            next = self.parent(&node);
        }
    }
}
