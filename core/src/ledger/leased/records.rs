//! Ids, and the records that let a dropped tracker give up its node while its blocks live (promise 8).
//!
//! An id is the index of a record. While the tracker has a node, the record points to that node. Once
//! the tracker is *retired*, the record is all that is left: a parent and a count of bytes. The free
//! that takes the count to 0 frees the id.

use super::node::LockedNode;
use super::peak::Delta;
use super::{Leased, Tables};
use crate::ledger::base::array::{Array, Zeroed};
use crate::ledger::base::sync::{
    AcqRel, Acquire, AtomicIndex, AtomicU8, AtomicUsize, Relaxed, Release, impl_empty,
};
use crate::ledger::form::{MAX_DEPTH, MAX_IDS, ROOT, State};
use crate::ledger::port::Platform;

/// The low bit of a record's `bytes`. It shares that word, so that one subtraction also tells a free
/// whether the tracker was retired at that moment.
const RETIRED: usize = 1;

/// What an id stands for. A free record has no node and is not retired.
pub struct Record {
    /// [`RETIRED`], and twice a number of bytes: what a retired tracker and its descendants own, or
    /// what any other tracker's retired children own.
    bytes: AtomicUsize,
    /// The parent's id. In a free record, the next free id.
    parent: AtomicIndex,
    /// The index of the tracker's node. It is 0 for the root, and for a tracker that has no node.
    node: AtomicIndex,
    retired_children: AtomicIndex,
    depth: AtomicU8,
}
impl_empty!([] Record { bytes, parent, node, retired_children, depth });

// SAFETY: every field is an integer that starts as 0.
unsafe impl Zeroed for Record {}

/// What [`Leased::credit_retired`] did.
pub enum Credited {
    /// The tracker is not retired.
    Nothing,
    /// It credited every tracker beneath this one, which is not retired.
    UpTo(u32),
    /// The tracker owns less than the credit.
    Impossible,
}

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// The record of `id`. A number beyond the table stands for the root, so that a damaged tag
    /// cannot reach outside the table.
    #[inline(always)]
    fn record(&self, id: u32) -> &Record {
        self.records.get(id).unwrap_or_else(|| self.records.first())
    }

    #[inline(always)]
    pub(super) fn node_index(&self, id: u32) -> u32 {
        self.record(id).node.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn place(&self, id: u32) -> (u32, u8) {
        let record: &Record = self.record(id);
        let depth: u8 = record.depth.load(Relaxed);
        (if depth == 0 { ROOT } else { record.parent.load(Relaxed) }, depth)
    }

    /// The index and the locked node of the tracker `id`, unless that tracker has no node.
    #[inline(always)]
    pub(super) fn try_lock_node(&self, id: u32) -> Option<(u32, LockedNode<'_, P, D, T>)> {
        // Acquire: partner of the Release in `retire`. A free that finds no node then finds the
        // record retired.
        let index: u32 =
            Some(self.record(id).node.load(Acquire)).filter(|it| *it != 0 || id == ROOT)?;
        let locked = self.lock_node(self.node_at(index));
        (locked.node.id.load(Relaxed) == id).then_some((index, locked))
    }

    pub(super) fn is_retired(&self, id: u32) -> bool {
        self.record(id).bytes.load(Relaxed) & RETIRED != 0
    }

    /// How many children of a tracker that has a node are retired, and the bytes that they own.
    pub(super) fn retired_beneath(&self, id: u32) -> (usize, usize) {
        let record: &Record = self.record(id);
        (record.retired_children.load(Relaxed) as usize, record.bytes.load(Relaxed) >> 1)
    }

    pub(super) fn has_free_id(&self) -> bool {
        self.free_ids.has_free_index() || self.records.get(self.free_ids.highest() + 1).is_some()
    }

    /// An id for a new tracker that has the node at `index`, if one is free.
    #[inline(always)]
    pub(super) fn take_id(&self, index: u32, parent: u32, depth: u8) -> Option<u32> {
        let link_of =
            |id: u32| Some(&self.records.get_or_grow(id).filter(|_| id < MAX_IDS)?.parent);
        let id: u32 = self.free_ids.pop(link_of)?;
        let record: &Record = self.record(id);
        record.bytes.store(0, Relaxed);
        record.retired_children.store(0, Relaxed);
        record.parent.store(parent, Relaxed);
        record.depth.store(depth, Relaxed);
        record.node.store(index, Relaxed);
        Some(id)
    }

    #[inline]
    pub(super) fn free_id(&self, id: u32) {
        let record: &Record = self.record(id);
        record.bytes.store(0, Relaxed);
        record.depth.store(0, Relaxed);
        record.node.store(0, Relaxed);
        self.free_ids.push(id, &record.parent);
    }

    /// Leaves the `bytes` of the tracker `id` in its record. The caller has locked the tracker's node.
    pub(super) fn retire(&self, id: u32, parent: u32, bytes: usize) {
        let index: u32 = self.node_index(id);
        self.record(parent).retired_children.fetch_add(1, Relaxed);
        self.record(parent).bytes.fetch_add(bytes << 1, Relaxed);
        // Release: partner of the Acquire in `subtract`, whose subtraction from the parent's
        // record so follows the addition above.
        self.record(id).bytes.swap(bytes << 1 | RETIRED, Release);
        // By now the last free may have freed the id, and a new tracker with another node may have it.
        // Release: partner of the Acquire in `try_lock_node`.
        _ = self.record(id).node.compare_exchange(index, 0, Release, Relaxed);
    }

    /// Credits the retired trackers from `id` upwards.
    #[inline(always)]
    pub(super) fn credit_retired(&self, mut id: u32, bytes: isize) -> Credited {
        let word: usize = self.record(id).bytes.load(Relaxed);
        if word & RETIRED == 0 {
            return Credited::Nothing;
        }
        if word >> 1 < bytes as usize {
            return Credited::Impossible;
        }
        // The last turn takes the bytes off what the first live ancestor's retired children own.
        for _ in 0..=MAX_DEPTH {
            let Some(parent) = self.subtract(id, bytes) else { return Credited::UpTo(id) };
            id = parent;
        }
        Credited::UpTo(ROOT)
    }

    /// Takes `bytes` off one record. If its tracker is retired, returns the parent.
    ///
    /// The count stops at 0, so that even among wrong credits only one call frees the id.
    #[inline(always)]
    fn subtract(&self, id: u32, bytes: isize) -> Option<u32> {
        let (record, amount): (&Record, usize) = (self.record(id), (bytes as usize) << 1);
        let parent: u32 = record.parent.load(Relaxed);
        let less = |word: usize| Some(word - amount.min(word & !RETIRED));
        // AcqRel: partner of itself and of the swap in `retire`. Every free has read the parent before
        // the last one frees the id.
        let before: usize = record.bytes.fetch_update(AcqRel, Relaxed, less).unwrap_or(0);
        if before & RETIRED != 0 && (1..=amount).contains(&(before - RETIRED)) {
            let children: &AtomicIndex = &self.record(parent).retired_children;
            _ = children.fetch_update(Relaxed, Relaxed, |count| count.checked_sub(1));
            // `retire` may not have cleared the node yet. A swap is ordered with that exchange.
            record.node.swap(0, Relaxed);
            self.free_id(id);
        }
        (before & RETIRED != 0).then_some(parent)
    }

    /// Credits one tracker alone for a late free in a detached lease, whose parent lease credits the rest.
    #[cold]
    pub(super) fn credit_late_free(&self, id: u32, bytes: isize) {
        if bytes <= 0 {
            return;
        }
        if let Some((index, mut node)) = self.try_lock_node(id) {
            node.add(Delta::step(-bytes));
            self.review(index, node, None);
        } else if let Some(parent) = self.subtract(id, bytes) {
            // A parent that is retired has a detached lease too, which will credit its record.
            let less = |word: usize| {
                (word & RETIRED == 0).then(|| word.saturating_sub((bytes as usize) << 1))
            };
            _ = self.record(parent).bytes.fetch_update(Relaxed, Relaxed, less);
        }
    }
}
