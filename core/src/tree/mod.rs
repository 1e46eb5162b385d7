//! The tracker tree. Each tracker has a [`Node`], which counts its whole subtree.
//!
//! A tracker is known by its *id*, which is what an owner tag holds. Its node lies in a *slot* of
//! the table. The two are the same number, unless the ledger has [owner records](records).
//!
//! Rules, which the layers above cite by number:
//!
//! - **T1.** Locks are taken in this order: the ledger's, one batch's, nodes' from the leaf up, and
//!   the free records'. The last two are taken only under one of the first two, so a `fork` that
//!   holds those finds no update half made.
//! - **T2.** A node's counters change only through a [`LockedNode`]. In a ledger without batches,
//!   nodes have no locks of their own, and the ledger's covers them.
//! - **T3.** A node keeps its id, name and parent while it has a handle, a child, a lease, a pin or
//!   a walk on it. They change only under the ledger's lock, or in a batch's [spare](spares) slot.
//!   An id keeps its parent while it has a charged byte.

mod change;
mod counters;
mod extras;
#[cfg(feature = "testing")]
mod faults;
pub mod interception;
mod links;
mod node;
#[cfg_attr(not(feature = "arbiter"), allow(dead_code))]
pub mod reclamation;
mod records;
mod slots;
mod spares;
pub mod standing;
mod stops;
mod summary;
mod table;
mod totals;
mod walk;
#[cfg_attr(not(feature = "arbiter"), allow(dead_code))]
pub mod work;

use core::ops::Deref;

pub use change::{Change, OldBlock};
pub use counters::{CAPACITY, Fit, LockedNode, Refusal, countable, reported};
pub use extras::{Extras, Full, Lean};
#[cfg(feature = "testing")]
pub use faults::Faults;
pub use node::{Node, Settings};
pub use records::{NoRecords, Record, Records};
pub use slots::{REVIEWS_FOR_A_DROP, Slots};
pub use spares::Spares;
pub use table::{Chunks, RealTable, Table, Zeroed};
pub use totals::Totals;
pub use walk::Walk;

use self::reclamation::RealMemory;
use self::records::FreeRecords;
use self::summary::Summary;
use crate::platform::{Context, Platform};
use crate::sync::{AtomicUsize, AtomicWord, Guard, Lock, Relaxed, empty, impl_empty};
use crate::text::Path;

/// How many levels of trackers there can be below the root. It bounds the time under a lock.
pub const MAX_DEPTH: usize = if cfg!(loom) { 3 } else { 15 };

/// The root's id, and its slot.
pub const ROOT: u32 = 0;

/// The greatest number of ids, and of slots. Either shares a 32-bit word with a depth.
pub const MAX_IDS: usize = 1 << 24;

/// The tables that hold a tree.
pub trait Tables: Sized + 'static {
    type Extras: Extras;
    type Nodes: RealTable<Item = Node<Self>>;
    type Records: Records;
}

/// A node, with its slot and its depth.
pub struct NodeRef<'t, S: Tables> {
    pub slot: u32,
    pub depth: u32,
    pub node: &'t Node<S>,
}

impl<S: Tables> NodeRef<'_, S> {
    #[inline(always)]
    pub fn id(self) -> u32 {
        self.node.own_id().unwrap_or(self.slot)
    }
}

impl<S: Tables> Deref for NodeRef<'_, S> {
    type Target = Node<S>;

    #[inline(always)]
    fn deref(&self) -> &Node<S> {
        self.node
    }
}

impl<S: Tables> Clone for NodeRef<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Tables> Copy for NodeRef<'_, S> {}

/// The trackers, the ledger's lock and the platform.
#[repr(C)]
pub struct Tree<P, S: Tables> {
    pub platform: P,
    /// The ledger's lock.
    slots: Lock<Slots>,
    /// The slot of the newest tracker that was built in a [spare](spares) and is not yet linked.
    unlinked: <S::Extras as Extras>::IfFull<AtomicUsize>,
    /// Written under the ledger's lock.
    impossible_credits: AtomicWord,
    nodes: S::Nodes,
    summary: <S::Extras as Extras>::IfFull<Summary>,
    records: S::Records,
    free_records: <S::Records as Records>::IfAny<Lock<FreeRecords>>,
    real_memory: <S::Extras as Extras>::IfFull<RealMemory>,
}
impl_empty!([P: Platform, S: Tables] Tree<P, S> = Self {
    platform: P::NEW,
    slots: empty!(),
    unlinked: empty!(),
    impossible_credits: empty!(),
    nodes: empty!(),
    summary: empty!(),
    records: empty!(),
    free_records: empty!(),
    real_memory: empty!(),
});

/// The iterator of [`Tree::path`].
pub struct Ancestors<'t, P, S: Tables> {
    tree: &'t Tree<P, S>,
    next_slot: u32,
    has_ended: bool,
}

impl<'t, P: Platform, S: Tables> Iterator for Ancestors<'t, P, S> {
    type Item = NodeRef<'t, S>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.has_ended {
            return None;
        }
        let (slot, node) = (self.next_slot, self.tree.node_in(self.next_slot));
        let place = node.place();
        (self.next_slot, self.has_ended) = (place.parent, place.depth == 0);
        Some(NodeRef { slot, depth: place.depth, node })
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// The node in `slot`. A number beyond the table stands for the root, so that a damaged tag
    /// cannot reach outside it.
    #[inline(always)]
    pub fn node_in(&self, slot: u32) -> &Node<S> {
        self.nodes.get(slot as usize).unwrap_or_else(|| self.nodes.first())
    }

    #[inline(always)]
    pub fn at_slot(&self, slot: u32) -> NodeRef<'_, S> {
        let node = self.node_in(slot);
        NodeRef { slot, depth: node.place().depth, node }
    }

    /// The node of the tracker `id`, which the caller keeps in place (T3).
    #[inline(always)]
    pub fn node(&self, id: u32) -> NodeRef<'_, S> {
        self.at_slot(self.slot_of(id))
    }

    /// [`Self::node`] without the read of its depth.
    #[inline(always)]
    pub fn node_of(&self, id: u32) -> &Node<S> {
        self.node_in(self.slot_of(id))
    }

    #[inline(always)]
    pub fn root(&self) -> NodeRef<'_, S> {
        NodeRef { slot: ROOT, depth: 0, node: self.nodes.first() }
    }

    #[inline(always)]
    pub fn parent(&self, node: &Node<S>) -> Option<NodeRef<'_, S>> {
        let place = node.place();
        let depth = place.depth.checked_sub(1)?;
        let parent = self.nodes.get(place.parent as usize);
        let parent = parent.or(S::Nodes::GROWS.then(|| self.nodes.first()));
        // SAFETY: a parent's slot is always one of the table's, and a table that does not grow has
        // all of them from the start. Firmware has no flash to spare for the test.
        Some(NodeRef { slot: place.parent, depth, node: unsafe { parent.unwrap_unchecked() } })
    }

    /// The node of the tracker `id`, and then its ancestors'.
    ///
    /// A node's parent is read before the node is yielded, because crediting its last byte lets
    /// its slot be reused.
    #[inline(always)]
    pub fn path(&self, id: u32) -> Ancestors<'_, P, S> {
        self.path_from_slot(self.slot_of(id))
    }

    #[inline(always)]
    pub fn path_from_slot(&self, slot: u32) -> Ancestors<'_, P, S> {
        Ancestors { tree: self, next_slot: slot, has_ended: false }
    }

    /// Whether a global allocator's request of `size` reaches the refusal threshold of the tracker
    /// `id`, or of an ancestor.
    #[inline(never)]
    pub fn reaches_threshold(&self, id: u32, size: usize) -> bool {
        if size < self.least_threshold() {
            return false;
        }
        let mut node = self.node_of(id);
        while size < node.threshold() {
            let Some(parent) = self.parent(node) else { return false };
            node = parent.node;
        }
        true
    }

    /// Whether `node` is `top` or lies beneath it.
    pub fn is_within(&self, node: NodeRef<'_, S>, top: NodeRef<'_, S>) -> bool {
        self.path_from_slot(node.slot).any(|above| above.slot == top.slot)
    }

    pub fn impossible_credits(&self) -> usize {
        self.impossible_credits.load(Relaxed)
    }

    /// The caller holds the ledger's lock.
    #[inline(always)]
    pub fn count_impossible_credit(&self) {
        self.impossible_credits.store(self.impossible_credits().wrapping_add(1), Relaxed);
    }

    /// Takes the ledger's lock. The caller is inside [`Platform::with_context`].
    #[inline]
    pub fn lock_ledger(&self) -> Guard<'_, Slots> {
        if P::IS_EXCLUSIVE { self.slots.lock_uncontended() } else { self.slots.lock(P::relax) }
    }

    /// Takes the ledger's lock if nobody has it. The caller is inside [`Platform::with_context`].
    #[inline]
    pub fn try_lock_ledger(&self) -> Option<Guard<'_, Slots>> {
        self.slots.try_lock()
    }

    /// Runs `f` under the ledger's lock. The caller is inside [`Platform::with_context`].
    #[inline(always)]
    pub fn with_slots<R>(&self, f: impl FnOnce(&mut Slots) -> R) -> R {
        #[cfg(not(loom))]
        if P::IS_EXCLUSIVE && !S::Extras::IS_FULL {
            // SAFETY: the platform has shut everyone else out, and no caller nests the lock. A
            // `Fork` may be holding it, but uses its guard only inside `with_context`, or in a child.
            return f(unsafe { &mut *self.slots.as_ptr() });
        }
        f(&mut self.lock_ledger())
    }

    /// Takes the ledger's lock, unless [`Platform::with_context`] has shut everyone out already.
    #[inline(always)]
    pub fn lock_ledger_if_shared(&self) -> Option<Guard<'_, Slots>> {
        (!P::IS_EXCLUSIVE).then(|| self.lock_ledger())
    }

    #[inline(always)]
    pub fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        self.platform.with_context(f)
    }

    /// # Safety
    /// The node keeps its name meanwhile (T3).
    pub unsafe fn name<'t>(&self, node: NodeRef<'t, S>) -> &'t str {
        // SAFETY: only building a tracker in this slot writes the name, which the caller rules out.
        if node.slot == ROOT { "root" } else { unsafe { node.node.extras.name() } }
    }

    /// The names from the root down to `node`.
    ///
    /// # Safety
    /// The node keeps its name and its parent meanwhile (T3).
    pub unsafe fn path_text(&self, node: NodeRef<'_, S>) -> Path {
        // SAFETY: the caller keeps the node in place, and each node keeps its parent (T3).
        Path::from_leaf(self.path_from_slot(node.slot).map(|above| unsafe { self.name(above) }))
    }
}
