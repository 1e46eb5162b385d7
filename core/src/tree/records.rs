//! Owner records, which let a dropped tracker give up its node while its blocks live (promise 8).
//!
//! A tag holds an id, and the id's record says which slot has its node. When a dropped tracker
//! *shrinks*, its record keeps only its parent and the bytes that are left, and the node goes to
//! the next tracker. A free then takes its bytes off each shrunk record on the way up, and credits
//! the *heir*: the nearest ancestor that still has a node.
//!
//! A free holds no handle, so its owner may shrink under it. The node's lock decides:
//!
//! ```text
//! a free                                  shrinking
//! reads the record: slot 7
//!                                         locks slot 7, and finds no lease or pin
//!                                         marks the record shrunk, gives the node another id
//! locks slot 7, and finds another id
//! reads the record again: shrunk
//! ```
//!
//! Had the free locked the node first, it would have leased or pinned it, and shrinking would wait for
//! another turn. A shrunk record's bytes change under its heir's lock, which shrinking also holds.
//! So no atomic here needs an ordering.

use super::counters::LockedNode;
use super::links::END;
use super::node::Place;
use super::{Chunks, MAX_DEPTH, MAX_IDS, NodeRef, ROOT, Table, Tables, Tree, Zeroed};
use crate::platform::{Pages, Platform};
use crate::sync::{Absent, AtomicIsize, AtomicU32, Empty, Optional, Present, Relaxed, impl_empty};

/// In place of a slot: the tracker has no node.
const SHRUNK: u32 = u32::MAX;

/// What an id stands for: 16 bytes, or 12 on a 32-bit target. A free one reads as the root's.
pub struct Record {
    /// The node's slot, or [`SHRUNK`].
    slot: AtomicU32,
    /// A packed [`Place`]. In a free record, its parent is the next free one, and its depth is 0.
    place: AtomicU32,
    /// Once it has shrunk, the bytes that it and its shrunk descendants still own.
    bytes: AtomicIsize,
}
impl_empty!([] Record { slot, place, bytes });

// SAFETY: every field is an integer that starts as 0.
unsafe impl Zeroed for Record {}

impl Record {
    #[inline]
    fn is_shrunk(&self) -> bool {
        self.slot.load(Relaxed) == SHRUNK
    }

    fn place(&self) -> Place {
        Place::unpack(self.place.load(Relaxed))
    }
}

/// A ledger's table of records, which may be [`NoRecords`].
pub trait Records: Table<Item = Record> {
    const EXIST: bool;
    /// A field that only a ledger with records has.
    type IfAny<T: Empty + Send + Sync>: Optional<T>;
}

/// No records: an id is a slot, and a dropped tracker keeps its node until its last block is freed.
pub type NoRecords = ();

impl Table for NoRecords {
    type Item = Record;
    const GROWS: bool = false;

    fn len(&self) -> usize {
        0
    }

    #[inline(always)]
    fn get(&self, _: usize) -> Option<&Record> {
        None
    }
}

impl Records for NoRecords {
    const EXIST: bool = false;
    type IfAny<T: Empty + Send + Sync> = Absent;
}

impl<const N: usize> Records for [Record; N] {
    const EXIST: bool = true;
    type IfAny<T: Empty + Send + Sync> = Present<T>;
}

impl<M: Pages, const INLINE: usize> Records for Chunks<Record, M, INLINE> {
    const EXIST: bool = true;
    type IfAny<T: Empty + Send + Sync> = Present<T>;
}

/// The records that no node or block refers to.
pub struct FreeRecords {
    /// The one that was freed last, or [`END`].
    first: u32,
    /// The greatest id that was ever used. Those above it have never been touched.
    last_used: u32,
}
impl_empty!([] FreeRecords { first, last_used });

/// A node's children that have shrunk to records, and so have lost their names.
pub struct Unnamed {
    pub bytes: AtomicIsize,
    pub count: AtomicU32,
}
impl_empty!([] Unnamed { bytes, count });

impl Unnamed {
    fn add(&self, count: i32, bytes: isize) {
        self.count.store(self.count.load(Relaxed).saturating_add_signed(count), Relaxed);
        self.bytes.store(self.bytes.load(Relaxed).wrapping_add(bytes), Relaxed);
    }

    pub(super) fn clear(&self) {
        self.count.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    #[inline(always)]
    fn record(&self, id: u32) -> Option<&Record> {
        self.records.get(id as usize)
    }

    /// The slot of the tracker `id`, which has not shrunk.
    #[inline(always)]
    pub fn slot_of(&self, id: u32) -> u32 {
        if !S::Records::EXIST {
            return id;
        }
        self.record(id).map_or(ROOT, |record| record.slot.load(Relaxed))
    }

    /// The depth of the tracker `id` and its parent's id, whether or not it has shrunk.
    #[inline(always)]
    pub(super) fn place_of(&self, id: u32) -> Place {
        if !S::Records::EXIST {
            return self.node_in(id).place();
        }
        self.record(id).map_or(Place::NOWHERE, Record::place)
    }

    /// `tag`, or the root's id if no tracker has that one. Bytes that were credited to a vacant
    /// slot would be taken from whichever tracker came to be there.
    #[inline]
    pub fn known_owner(&self, tag: u32) -> u32 {
        if self.place_of(tag).depth == 0 { ROOT } else { tag }
    }

    /// The id of the tracker `tag` or, if that has shrunk, of its heir. Without the ledger's lock,
    /// that tracker may shrink at any time too.
    #[inline(always)]
    pub fn heir_of(&self, mut tag: u32) -> u32 {
        // Crediting bytes that were never charged could link records in a circle.
        for _ in 0..=MAX_DEPTH {
            match self.record(tag).filter(|record| record.is_shrunk()) {
                Some(shrunk) => tag = shrunk.place().parent,
                None => return tag,
            }
        }
        ROOT
    }

    /// The most that the tracker `tag` can own, as far as the tree knows. The caller keeps its
    /// `heir` in place.
    #[inline(always)]
    pub fn most_owned(&self, tag: u32, heir: NodeRef<'_, S>) -> isize {
        let shrunk: Option<&Record> = self.record(tag).filter(|record| record.is_shrunk());
        // Bytes that have wrapped, as on a 32-bit target, are more than any credit.
        shrunk.map_or(heir.held(), |record| {
            record.bytes.load(Relaxed).cast_unsigned().min(isize::MAX as usize) as isize
        })
    }

    /// Finds the node that a free of `tag` is credited to, and keeps it in place until
    /// [`Self::unpin`]. The caller holds a batch's lock throughout (T1).
    pub fn pin_heir(&self, tag: u32) -> NodeRef<'_, S> {
        loop {
            let id = self.known_owner(self.heir_of(tag));
            let slot = self.slot_of(id);
            let mut locked = self.lock(self.at_slot(if slot == SHRUNK { ROOT } else { slot }));
            // A vacant node keeps its id, which bytes that are credited twice may still carry.
            let is_there = locked.node.id() == id && (id == ROOT || locked.node.place().depth > 0);
            if let Some(leases) = locked.leases.as_mut().filter(|_| is_there) {
                leases.pins += 1;
                return self.at_slot(locked.node.slot);
            }
        }
    }

    pub fn unpin(&self, heir: NodeRef<'_, S>) {
        self.lock(heir).leases.iter_mut().for_each(|leases| leases.pins -= 1);
    }

    /// Takes `bytes` off the shrunk records from `tag` up to `heir`, and frees those that reach 0.
    /// The caller keeps the heir in place (T3), and credits it.
    #[inline(always)]
    pub fn uncharge_records(&self, tag: u32, heir: NodeRef<'_, S>, bytes: isize) {
        if S::Records::EXIST && tag != heir.id() && bytes > 0 {
            self.uncharge_shrunk(tag, self.lock(heir), bytes);
        }
    }

    #[inline(never)]
    fn uncharge_shrunk(&self, mut id: u32, heir: LockedNode<'_, P, S>, bytes: isize) {
        let mut is_child_gone = false;
        for _ in 0..MAX_DEPTH {
            let Some(record) = self.record(id).filter(|record| record.is_shrunk()) else { break };
            let (parent, left) =
                (record.place().parent, record.bytes.load(Relaxed).wrapping_sub(bytes));
            record.bytes.store(left, Relaxed);
            is_child_gone = super::reported(left) == 0;
            if is_child_gone {
                self.free_record(id, record);
            }
            id = parent;
        }
        heir.node.unnamed.get().inspect(|unnamed| unnamed.add(-i32::from(is_child_gone), -bytes));
    }

    fn free_record(&self, id: u32, record: &Record) {
        let Some(mut free) = self.free_records.get().map(|lock| lock.lock(P::relax)) else {
            return;
        };
        // A wrong credit can bring a record here twice, and must not give one id to two trackers.
        if record.is_shrunk() {
            record.slot.store(ROOT, Relaxed);
            record.place.store(Place { parent: free.first, depth: 0 }.pack(), Relaxed);
            free.first = id;
        }
    }

    /// Gives a vacant node an id of its own, if there is a record for one. The caller holds the
    /// ledger's lock.
    #[must_use]
    pub(super) fn give_new_id(&self, node: NodeRef<'_, S>) -> Option<()> {
        let Some(lock) = self.free_records.get() else { return Some(()) };
        let mut free = lock.lock(P::relax);
        let id = if free.first == END { free.last_used + 1 } else { free.first };
        let record = self.records.get_or_grow(id as usize).filter(|_| (id as usize) < MAX_IDS)?;
        (free.first, free.last_used) = (record.place().parent, free.last_used.max(id));
        record.place.store(Place::NOWHERE.pack(), Relaxed);
        record.slot.store(node.slot, Relaxed);
        node.set_id(id);
        Some(())
    }

    /// Has a node's record follow it into the tree, or with `None` out of it.
    #[inline(always)]
    pub(super) fn place_record(&self, node: NodeRef<'_, S>, parent: Option<NodeRef<'_, S>>) {
        if let Some(record) = self.record(node.id()) {
            let place = parent.map(|parent| Place { parent: parent.id(), depth: parent.depth + 1 });
            record.place.store(place.unwrap_or(Place::NOWHERE).pack(), Relaxed);
        }
    }

    /// Leaves a dropped tracker's bytes in its record, and gives its node a new id. It fails if the
    /// table of records is full. The caller holds the ledger's lock.
    #[must_use]
    pub(super) fn shrink(
        &self,
        dropped: &LockedNode<'_, P, S>,
        parent: NodeRef<'_, S>,
    ) -> Option<()> {
        let (record, bytes) =
            (self.record(dropped.node.id())?, dropped.node.usage_with(0) as isize);
        let parent = self.lock(parent);
        self.give_new_id(dropped.node)?;
        record.bytes.store(bytes, Relaxed);
        record.slot.store(SHRUNK, Relaxed);
        parent.node.unnamed.get().inspect(|unnamed| unnamed.add(1, bytes));
        Some(())
    }

    /// The memory that the records in use take outside the ledger's own value. The caller holds
    /// the ledger's lock.
    pub(super) fn mapped_record_bytes(&self) -> usize {
        let last_used = self.free_records.get().map_or(0, |lock| lock.lock(P::relax).last_used);
        self.records.mapped_bytes(last_used as usize + 1)
    }
}
