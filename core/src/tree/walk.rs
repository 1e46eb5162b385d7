//! Visiting a subtree by its child links. The ledger's lock is held for one step at a time, so a
//! walk holds nobody up for longer than it takes to climb the tree once.

use super::links::{END, LinkWord};
use super::{Extras, NodeRef, Tables, Tree};
use crate::platform::Platform;

/// The descendants of a node: each before its children, and the newest sibling first.
///
/// It keeps the node that it yielded last in place (T3), until it is advanced or dropped. It yields
/// every tracker that exists throughout, and perhaps some that are built meanwhile.
pub struct Walk<'t, P: Platform, S: Tables> {
    tree: &'t Tree<P, S>,
    top_depth: u32,
    deepest: u32,
    /// The top at first, and `None` at the end.
    at: Option<NodeRef<'t, S>>,
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// The descendants of `top`, down to `levels` beneath it. The caller keeps `top` in place.
    pub fn descendants<'t>(&'t self, top: NodeRef<'t, S>, levels: usize) -> Walk<'t, P, S> {
        let deepest = top.depth + levels.min(super::MAX_DEPTH) as u32;
        // A top that has never had a child is common, and is spared the lock.
        let at = Some(top).filter(|top| levels > 0 && top.standing.has_had_child());
        Walk { tree: self, top_depth: top.depth, deepest, at }
    }

    /// `top` and all its descendants.
    pub fn subtree<'t>(&'t self, top: NodeRef<'t, S>) -> impl Iterator<Item = NodeRef<'t, S>> {
        core::iter::once(top).chain(self.descendants(top, usize::MAX))
    }
}

impl<'t, P: Platform, S: Tables> Walk<'t, P, S> {
    /// The node that follows `node`, under the ledger's lock.
    fn after(&self, node: NodeRef<'t, S>) -> Option<NodeRef<'t, S>> {
        if node.depth < self.deepest && node.has_children() {
            return Some(self.tree.at_slot(node.links.first_child.get()));
        }
        let upwards = self.tree.path_from_slot(node.slot);
        let mut siblings =
            upwards.take_while(|at| at.depth > self.top_depth).map(|at| at.links.next.get());
        siblings.find(|slot| *slot != END).map(|slot| self.tree.at_slot(slot))
    }

    /// Moves to the node that `choose` gives, under the ledger's lock.
    fn step(&mut self, choose: impl FnOnce(&Self, NodeRef<'t, S>) -> Option<NodeRef<'t, S>>) {
        let Some(left) = self.at else { return };
        self.at = self.tree.with_context(|_| {
            let ledger_lock = self.tree.lock_ledger();
            self.tree.link_unlinked(&ledger_lock);
            let next = choose(self, left);
            next.inspect(|next| Self::count_walk(*next, 1));
            if left.depth > self.top_depth {
                Self::count_walk(left, -1);
            }
            next
        });
    }

    /// Forgotten walks must not wrap the count, so at its greatest value it sticks.
    fn count_walk(node: NodeRef<'t, S>, change: i32) {
        let walks = node.links.walks.get();
        if walks < <S::Extras as Extras>::Link::MAX {
            node.links.walks.set(walks.wrapping_add_signed(change));
        }
    }
}

impl<'t, P: Platform, S: Tables> Iterator for Walk<'t, P, S> {
    type Item = NodeRef<'t, S>;

    fn next(&mut self) -> Option<NodeRef<'t, S>> {
        self.step(Self::after);
        self.at
    }
}

impl<P: Platform, S: Tables> Drop for Walk<'_, P, S> {
    fn drop(&mut self) {
        self.step(|_, _| None);
    }
}
