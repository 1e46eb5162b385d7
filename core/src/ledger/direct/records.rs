//! Records, which let a dropped tracker give up its node while its blocks live (promise 8).
//!
//! An id is the index of a record, which says where the tracker's node is. Once the tracker is
//! *retired*, the record is all that is left: a parent and a count of bytes. In a ledger with no
//! records an id is a slot, and all of this compiles to nothing. Writers hold the ledger's lock.

use crate::ledger::base::array::Array;
use crate::ledger::base::bytes::reported;
use crate::ledger::base::sync::{AtomicIsize, AtomicU8, AtomicU16, AtomicU32, Relaxed, impl_empty};
use crate::ledger::form::{MAX_DEPTH, ROOT};

/// What an id stands for. A free record reads as the root's.
pub struct Record {
    /// What a retired tracker and its descendants own. For any other tracker, what its retired
    /// children own.
    bytes: AtomicIsize,
    retired_children: AtomicU32,
    /// A retired tracker's parent. In a free record, the next free id or 0.
    parent: AtomicU32,
    slot: AtomicU16,
    /// A retired tracker's depth, and otherwise 0.
    depth: AtomicU8,
}
impl_empty!([] Record { bytes, retired_children, parent, slot, depth });

impl Record {
    fn add(&self, children: i32, bytes: isize) {
        let count: u32 = self.retired_children.load(Relaxed).saturating_add_signed(children);
        self.retired_children.store(count, Relaxed);
        self.bytes.store(self.bytes.load(Relaxed).wrapping_add(bytes), Relaxed);
    }
}

/// The array of records. The root's record is never free, so it keeps the list of those that are:
/// its `parent` is the id that was freed last, and `last_used` is the greatest that was ever taken.
pub struct Records<R> {
    records: R,
    last_used: AtomicU32,
}
impl_empty!([R: Array<Record>] Records<R> { records, last_used });

impl<R: Array<Record>> Records<R> {
    pub const EXIST: bool = size_of::<R>() > 0;

    #[inline(always)]
    fn get(&self, id: u32) -> Option<&Record> {
        self.records.get(id)
    }

    #[inline(always)]
    fn retired(&self, id: u32) -> Option<&Record> {
        self.get(id).filter(|record| record.depth.load(Relaxed) > 0)
    }

    /// The slot of the tracker `id`, or the root's if that tracker has none.
    #[inline(always)]
    pub fn slot_of(&self, id: u32) -> u32 {
        if Self::EXIST { self.get(id).map_or(0, |it| it.slot.load(Relaxed).into()) } else { id }
    }

    #[inline(always)]
    pub fn place_of_retired(&self, id: u32) -> Option<(u32, u8)> {
        self.retired(id).map(|record| (record.parent.load(Relaxed), record.depth.load(Relaxed)))
    }

    #[inline(always)]
    pub fn bytes_of_retired(&self, id: u32) -> Option<isize> {
        self.retired(id).map(|record| record.bytes.load(Relaxed))
    }

    pub fn retired_children(&self, id: u32) -> (usize, usize) {
        self.get(id).map_or((0, 0), |record| {
            (record.retired_children.load(Relaxed) as usize, reported(record.bytes.load(Relaxed)))
        })
    }

    /// Ids have 16 bits, since the links between nodes hold them.
    #[inline(always)]
    fn next_free(&self) -> Option<(u16, &Record)> {
        let freed: u32 = self.get(ROOT)?.parent.load(Relaxed);
        let id: u32 = if freed != 0 { freed } else { self.last_used.load(Relaxed) + 1 };
        Some((id.try_into().ok()?, self.get(id)?))
    }

    #[inline(always)]
    pub fn has_free_id(&self) -> bool {
        self.next_free().is_some()
    }

    /// An id for a new tracker in `slot`, if one is free.
    #[inline(always)]
    pub fn take_id(&self, slot: u16) -> Option<u16> {
        let Some(root) = self.get(ROOT) else { return Some(slot) };
        let (id, record) = self.next_free()?;
        root.parent.store(record.parent.load(Relaxed), Relaxed);
        self.last_used.store(self.last_used.load(Relaxed).max(id.into()), Relaxed);
        record.slot.store(slot, Relaxed);
        record.bytes.store(0, Relaxed);
        record.retired_children.store(0, Relaxed);
        Some(id)
    }

    #[inline(always)]
    pub fn free_id(&self, id: u32) {
        if let Some((root, record)) = self.get(ROOT).zip(self.get(id)) {
            record.slot.store(0, Relaxed);
            record.depth.store(0, Relaxed);
            record.parent.store(root.parent.load(Relaxed), Relaxed);
            root.parent.store(id, Relaxed);
        }
    }

    /// Leaves the `bytes` of the tracker `id` in its record.
    #[inline(always)]
    pub fn retire(&self, id: u32, parent: u32, depth: u8, bytes: isize) {
        if let Some((record, above)) = self.get(id).zip(self.get(parent)) {
            record.slot.store(0, Relaxed);
            record.bytes.store(bytes, Relaxed);
            record.parent.store(parent, Relaxed);
            record.depth.store(depth, Relaxed);
            above.add(1, bytes);
        }
    }

    /// Credits the retired trackers from `id` upwards, and frees the ids of those that own nothing
    /// more. Returns the first tracker on the path that is not retired.
    #[inline(always)]
    pub fn credit_retired(&self, mut id: u32, bytes: isize) -> u32 {
        let Some(mut record) = self.retired(id) else { return id };
        record.add(0, -bytes);
        // The count ends the loop even if wrong credits have linked records in a circle.
        for _ in 0..MAX_DEPTH {
            let (parent, is_empty) = (record.parent.load(Relaxed), record.bytes.load(Relaxed) <= 0);
            if is_empty {
                self.free_id(id);
            }
            self.get(parent).inspect(|above| above.add(-i32::from(is_empty), -bytes));
            let Some(above) = self.retired(parent) else { return parent };
            (id, record) = (parent, above);
        }
        ROOT
    }
}
