//! Giving a node to a new tracker, and taking one back. The caller of every method holds the
//! ledger's lock, and each takes constant time.

use super::{Direct, Node, Record};
use crate::ledger::base::array::Array;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::State;
use crate::ledger::port::Platform;

impl<D> Node<D> {
    /// Forgotten handles must not wrap the count, so at its greatest value the count sticks.
    #[inline(always)]
    pub(super) fn add_handle(&self) {
        self.handles.store(self.handles.load(Relaxed).saturating_add(1), Relaxed);
    }

    #[inline(always)]
    pub(super) fn remove_handle(&self) {
        match self.handles.load(Relaxed) {
            usize::MAX => {}
            handles => self.handles.store(handles.wrapping_sub(1), Relaxed),
        }
        if self.handles.load(Relaxed) == 0 {
            self.account.is_dropped.store(true, Relaxed);
        }
    }
}

impl<P: Platform, D: State, R: Array<Record>, const N: usize> Direct<P, D, R, N> {
    /// Puts a vacant node first among the children of `parent`, with one handle.
    #[inline(always)]
    pub(super) fn add_child(&self, parent: u32) -> Option<(u32, &Node<D>)> {
        let vacant: u16 = self.first_vacant.load(Relaxed);
        let slot: u16 =
            if vacant != 0 { vacant } else { self.last_used.load(Relaxed).checked_add(1)? };
        let node: &Node<D> = Array::get(&self.nodes, slot.into())?;
        let id: u32 = self.records.take_id(slot)?;
        self.last_used.store(self.last_used.load(Relaxed).max(slot), Relaxed);
        self.first_vacant.store(node.next.load(Relaxed), Relaxed);

        let first_child = &self.node(parent).first_child;
        node.next.store(first_child.load(Relaxed), Relaxed);
        node.previous.store(0, Relaxed);
        // With no sibling this writes the root's link, which nothing reads.
        self.node_in(first_child.load(Relaxed).into()).previous.store(slot, Relaxed);
        first_child.store(slot, Relaxed);

        node.id.store(id, Relaxed);
        node.held.store(0, Relaxed);
        node.handles.store(1, Relaxed);
        node.cancellations.store(0, Relaxed);
        node.failed_checkpoints.store(0, Relaxed);
        Some((id, node))
    }

    /// Vacates the next slot in turn, if its tracker needs no node. With `may_retire`, a tracker that
    /// has only bytes is retired, provided that there is an id for a new tracker.
    #[inline(always)]
    pub(super) fn try_vacate_next(&self, may_retire: bool) {
        let last: u16 = self.last_tried.load(Relaxed);
        let slot: u16 = if last < self.last_used.load(Relaxed) { last + 1 } else { 1 };
        self.last_tried.store(slot, Relaxed);
        let node: &Node<D> = self.node_in(slot.into());
        let is_needed: bool =
            node.handles.load(Relaxed) != 0 || node.first_child.load(Relaxed) != 0;
        if node.account.depth() == 0 || is_needed {
            return;
        }
        let (id, parent): (u32, u32) = (node.id.load(Relaxed), node.account.parent());
        let bytes: isize = node.account.count();
        if node.held() <= 0 {
            self.records.free_id(id);
        } else if may_retire && node.held() == bytes && self.records.has_free_id() {
            self.records.retire(id, parent, node.account.depth(), bytes);
        } else {
            return;
        }
        let (newer, older): (u16, u16) = (node.previous.load(Relaxed), node.next.load(Relaxed));
        self.node_in(older.into()).previous.store(newer, Relaxed);
        match newer {
            0 => self.node(parent).first_child.store(older, Relaxed),
            _ => self.node_in(newer.into()).next.store(older, Relaxed),
        }
        node.account.vacate();
        node.next.store(self.first_vacant.load(Relaxed), Relaxed);
        self.first_vacant.store(slot, Relaxed);
    }
}
