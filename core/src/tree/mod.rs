//! The tracker tree. Each tracker is an independent counter of its whole subtree.
//!
//! Rules, which the layers above cite by number:
//!
//! - **T1.** Locks are taken in this order: the ledger's, one batch's, then trackers' from the
//!   leaf up. A tracker's lock is taken only under one of the other two.
//! - **T2.** A tracker's counters change only through an [`Entry`]. Trackers without locks of
//!   their own belong to a ledger without batches, so the ledger's lock covers them.
//! - **T3.** A slot keeps its name and its parent while it has a handle, a child, a lease or a
//!   charged byte. They change only in [`Tree::occupy`], under the ledger's lock.

mod change;
mod entry;
mod extras;
#[cfg(feature = "testing")]
mod faults;
mod node;
mod slots;
mod table;
mod totals;
pub mod work;

use core::marker::PhantomData;

pub use change::Change;
pub use entry::{Entry, Verdict};
pub use extras::{Extras, Full, Lean};
#[cfg(feature = "testing")]
pub use faults::Faults;
pub use node::{Node, Settings};
pub use slots::Hand;
pub use table::{Absent, Chunks, Rooted, Table};
pub use totals::Totals;

use self::node::Place;
use crate::platform::Platform;
use crate::sync::impl_empty;
use crate::text::Path;

/// How many levels of trackers there can be below the root. It bounds the time under a lock.
pub const MAX_DEPTH: usize = if cfg!(loom) { 3 } else { 15 };

/// The root's slot.
pub const ROOT: u32 = 0;

/// The greatest number of slots. A slot's number shares a word with a depth.
pub const MAX_SLOTS: usize = 1 << 24;

/// The most that a tracker admits, and the limit of one that has none. The rest of the range
/// absorbs forced charges and allowances.
pub const CAPACITY: isize = isize::MAX - isize::MAX / 8;

/// A size as the counters hold it, or `None` if they cannot.
#[inline]
pub fn countable(bytes: usize) -> Option<isize> {
    (bytes <= CAPACITY as usize).then_some(bytes as isize)
}

/// A counter as it is reported. Deferred frees can make one negative for a while (promise 1).
#[inline]
pub fn reported(bytes: isize) -> usize {
    bytes.max(0) as usize
}

/// A hash in which every bit of `value` stirs every bit of the result: SplitMix64's finaliser.
#[inline]
pub fn scatter(value: usize) -> u32 {
    let mut bits = value as u64;
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 32) as u32
}

/// One tracker on a path.
pub struct Level<'t, X: Extras> {
    pub slot: u32,
    pub depth: u32,
    pub node: &'t Node<X>,
}

impl<X: Extras> Clone for Level<'_, X> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<X: Extras> Copy for Level<'_, X> {}

/// The table of trackers.
pub struct Tree<P, T> {
    nodes: T,
    platform: PhantomData<fn() -> P>,
}
impl_empty!([P, T: Table] Tree<P, T> { nodes, platform });

/// The iterator of [`Tree::path`].
pub struct Ascent<'t, P, T> {
    tree: &'t Tree<P, T>,
    slot: u32,
    ended: bool,
}

impl<'t, P: Platform, X: Extras, T: Rooted<Item = Node<X>>> Iterator for Ascent<'t, P, T> {
    type Item = Level<'t, X>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.ended {
            return None;
        }
        let (slot, node) = (self.slot, self.tree.node(self.slot));
        let place = node.place();
        (self.slot, self.ended) = (place.parent, place.depth == 0);
        Some(Level { slot, depth: place.depth, node })
    }
}

impl<P: Platform, X: Extras, T: Rooted<Item = Node<X>>> Tree<P, T> {
    /// The node in `slot`. A number that the ledger never gave out stands for the root, so that
    /// a corrupt tag cannot reach outside the table.
    #[inline(always)]
    pub fn node(&self, slot: u32) -> &Node<X> {
        self.nodes.get(slot as usize).unwrap_or_else(|| self.nodes.root())
    }

    /// `slot`, or the root if it has never held a tracker. A lease on such a slot would take the
    /// root's seat, and be settled with whichever tracker came to be there.
    #[inline]
    pub fn or_root(&self, slot: u32) -> u32 {
        if self.node(slot).place().depth == 0 { ROOT } else { slot }
    }

    /// The parent of a node in a table that does not grow, and its slot.
    #[inline(always)]
    pub fn above(&self, node: &Node<X>) -> Option<(u32, &Node<X>)> {
        let Place { parent, depth } = node.place();
        let above = self.nodes.get(parent as usize).or(T::GROWS.then(|| self.nodes.root()));
        // SAFETY: a place only ever names a slot of the table, all of which exist from the start.
        (depth > 0).then(|| (parent, unsafe { above.unwrap_unchecked() }))
    }

    #[inline(always)]
    pub fn level(&self, slot: u32) -> Level<'_, X> {
        let node = self.node(slot);
        Level { slot, depth: node.place().depth, node }
    }

    /// The same for a tracker that may not be in the cache, and is about to be locked. Reading a
    /// counter now has both of its lines fetched at once.
    #[inline(always)]
    pub fn cold_level(&self, slot: u32) -> Level<'_, X> {
        self.node(slot).held();
        self.level(slot)
    }

    /// The tracker in `slot`, then its ancestors.
    ///
    /// The way up is read before each tracker is yielded, because crediting its last byte frees
    /// its slot for reuse (T3).
    #[inline(always)]
    pub fn path(&self, slot: u32) -> Ascent<'_, P, T> {
        Ascent { tree: self, slot, ended: false }
    }

    /// Adds a handle. The caller already keeps the slot from being reused (T3).
    #[inline(never)]
    pub fn retain(&self, slot: u32) {
        self.node(slot).retain();
    }

    #[inline(never)]
    pub fn release(&self, slot: u32) {
        self.node(slot).release();
    }

    /// Whether `slot` is `ancestor` or lies beneath it.
    pub fn is_within(&self, slot: u32, ancestor: u32) -> bool {
        self.path(slot).any(|level| level.slot == ancestor)
    }

    /// Every slot that has held a tracker, from `first` on. The caller holds the ledger's lock.
    pub fn occupied(&self, first: u32) -> impl Iterator<Item = Level<'_, X>> {
        (first..self.len())
            .map(|slot| self.level(slot))
            .filter(|level| level.slot == ROOT || level.depth > 0)
    }

    pub fn len(&self) -> u32 {
        self.nodes.len().min(MAX_SLOTS) as u32
    }

    /// Makes the table longer than `len`, if it can be.
    pub fn grow(&self, len: u32) -> bool {
        (len as usize) < MAX_SLOTS && self.nodes.grow(len as usize)
    }

    /// Locks one tracker's counters. The caller holds the ledger's lock or a batch's (T1).
    #[inline]
    pub fn lock<'t>(&self, node: &'t Node<X>) -> Entry<'t, X> {
        Entry::lock(node, P::relax)
    }

    /// Whether a global allocator may refuse a request of `size` in the scope of `slot`.
    #[inline(always)]
    pub fn may_refuse(&self, mut slot: u32, size: usize) -> bool {
        while size < self.node(slot).threshold() {
            let Some(parent) = self.node(slot).place().above() else { return false };
            slot = parent;
        }
        true
    }

    /// # Safety
    /// The slot is not reused meanwhile (T3).
    pub unsafe fn name(&self, slot: u32) -> &str {
        // SAFETY: only reuse writes a name, and the caller rules it out.
        if slot == ROOT { "root" } else { unsafe { self.node(slot).extras.name() } }
    }

    /// # Safety
    /// The slot is not reused meanwhile (T3).
    pub unsafe fn path_text(&self, slot: u32) -> Path {
        // SAFETY: the caller keeps the slot, and each slot keeps its parent (T3).
        Path::from_leaf(self.path(slot).map(|level| unsafe { self.name(level.slot) }))
    }
}
