//! Giving a node to a new tracker, and taking one back. The caller of every method holds the
//! ledger's lock, and each takes constant time.

use super::{Direct, Node, Record};
use crate::ledger::base::array::Array;
use crate::ledger::base::sync::{AtomicU16, Relaxed};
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
        let handles: usize = self.handles.load(Relaxed);
        if handles != usize::MAX {
            self.handles.store(handles.wrapping_sub(1), Relaxed);
        }
        if handles == 1 {
            self.account.is_dropped.store(true, Relaxed);
        }
    }
}

impl<P: Platform, D: State, R: Array<Record>, const N: usize> Direct<P, D, R, N> {
    /// The slot whose turn is next. The root's never has one.
    #[inline(always)]
    pub(super) fn next_slot(&self) -> u16 {
        let next: usize = usize::from(self.last_tried.load(Relaxed)) + 1;
        if next < N { next as u16 } else { 1 }
    }

    /// Looks at the next slot in turn. If no tracker needs that node, it becomes the first child of
    /// `parent`, with one handle.
    #[inline(always)]
    pub(super) fn add_child(&self, parent: u32) -> Option<(u32, &Node<D>)> {
        let slot: u16 = self.next_slot();
        self.last_tried.store(slot, Relaxed);
        let node: &Node<D> = Array::get(&self.nodes, slot.into())?;
        self.try_vacate(node, false).then_some(())?;
        let id: u16 = self.records.take_id(slot)?;

        let first_child: &AtomicU16 = &self.node(parent).first_child;
        let older: u16 = first_child.load(Relaxed);
        first_child.store(id, Relaxed);
        node.next.store(older, Relaxed);
        node.previous.store(0, Relaxed);
        // With no sibling this writes the root's link, which nothing reads.
        self.node(older.into()).previous.store(id, Relaxed);

        node.reserved.store(0, Relaxed);
        node.handles.store(1, Relaxed);
        node.cancellations.store(0, Relaxed);
        node.failed_checkpoints.store(0, Relaxed);
        Some((id.into(), node))
    }

    /// Takes a node out of the tree unless its tracker needs it, and returns whether the node is vacant.
    /// With `may_retire`, a tracker that has only bytes is retired, if there is an id for a new tracker.
    #[inline(always)]
    pub(super) fn try_vacate(&self, node: &Node<D>, may_retire: bool) -> bool {
        let (parent, depth): (u32, u8) = (node.account.parent(), node.account.depth());
        if depth == 0 {
            return true;
        }
        if node.handles.load(Relaxed) != 0 || node.first_child.load(Relaxed) != 0 {
            return false;
        }
        let (newer, older): (u16, u16) = (node.previous.load(Relaxed), node.next.load(Relaxed));
        let link_to_node: &AtomicU16 = match newer {
            0 => &self.node(parent).first_child,
            _ => &self.node(newer.into()).next,
        };
        let id: u32 = link_to_node.load(Relaxed).into();
        if node.held() <= 0 {
            self.records.free_id(id);
        } else if may_retire && node.reserved.load(Relaxed) == 0 && self.records.has_free_id() {
            self.records.retire(id, parent, depth, node.account.count());
        } else {
            return false;
        }
        link_to_node.store(older, Relaxed);
        self.node(older.into()).previous.store(newer, Relaxed);
        node.account.vacate();
        true
    }
}
