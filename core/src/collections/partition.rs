//! One hashbrown table, made to grow on our schedule and to say why it could not.

use core::alloc::Layout;
use core::cell::{Cell, RefCell};
use core::mem;
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator as AnyAllocator};
use hashbrown::HashTable;

use super::source::Source;
use crate::Error;

/// When each partition of a [`PartitionedTable`](super::PartitionedTable) grows, and by how much.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Growth {
    /// hashbrown's schedule: twofold when 7/8 of the buckets are full.
    #[default]
    Doubling,
    /// Apache Doris's schedule, which rehashes less often and takes more memory: fourfold below
    /// 2^23 buckets and twofold from there, when half are full, or 3/4 from 2^31 buckets.
    Quadrupling,
}

impl Growth {
    /// How many entries this schedule puts in so many buckets, where hashbrown allows it.
    fn most_entries(self, buckets: usize) -> usize {
        match self {
            Self::Doubling => usize::MAX,
            Self::Quadrupling if buckets < 1 << 31 => buckets / 2,
            Self::Quadrupling => buckets / 4 * 3,
        }
    }

    /// The capacity to ask hashbrown for, when a table of `buckets` is to hold `entries`.
    fn capacity(self, buckets: usize, entries: usize) -> usize {
        let mut grown = buckets;
        while self.most_entries(grown) < entries {
            let factor = if grown < 1 << 23 { 4 } else { 2 };
            let Some(next) = grown.checked_mul(factor) else { return entries };
            grown = next;
        }
        if grown == buckets { entries } else { entries.max(grown / 8 * 7) }
    }
}

/// A source as hashbrown's allocator. hashbrown lends that out only as a shared reference, so
/// what changes is in cells.
pub struct Relay<A> {
    source: RefCell<A>,
    /// What the live blocks count as.
    counted: Cell<usize>,
    /// Why the last allocation failed.
    failure: Cell<Option<Error>>,
}

// SAFETY: the blocks are the source's, and stay valid when it moves.
unsafe impl<A: Source> AnyAllocator for Relay<A> {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let source = self.source.borrow();
        let obtained = source.size_class(layout).and_then(|class| {
            let block = source.obtain(layout)?;
            self.counted.set(self.counted.get() + class.size());
            Ok(NonNull::slice_from_raw_parts(block, layout.size()))
        });
        obtained.map_err(|error| {
            self.failure.set(Some(error));
            AllocError
        })
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        let source = self.source.borrow();
        let class = source.size_class(layout).unwrap_or(layout);
        self.counted.set(self.counted.get() - class.size());
        // SAFETY: the contracts are the same.
        unsafe { source.release(block, layout) }
    }
}

/// A table that allocates only in [`Self::make_room`] and [`Self::follow`].
pub struct Partition<T, A: Source> {
    /// An insertion needs [`Self::room`]: without it, hashbrown would grow and abort if refused.
    pub table: HashTable<T, Relay<A>>,
    /// The most entries that the schedule allows at this size.
    most_entries: usize,
}

// SAFETY: the relay's cells are written, and its source is borrowed, only while the partition is
// borrowed exclusively. hashbrown's lookups and iterators never use their allocator.
unsafe impl<T: Sync, A: Source> Sync for Partition<T, A> {}

impl<T, A: Source> Partition<T, A> {
    pub fn new_in(source: A) -> Self {
        let relay = Relay { source: source.into(), counted: 0.into(), failure: None.into() };
        Self { table: HashTable::new_in(relay), most_entries: 0 }
    }

    /// How many more entries fit without growing.
    #[inline]
    pub fn room(&self) -> usize {
        self.table.capacity().min(self.most_entries).saturating_sub(self.table.len())
    }

    pub fn allocated_bytes(&self) -> usize {
        self.table.allocator().counted.get()
    }

    /// Uses `source` from now on. It must be able to free what the old one allocated.
    pub fn rebind(&mut self, source: A) {
        self.table.allocator().source.replace(source);
    }

    /// Takes the entries and their memory out.
    pub fn take(&mut self) -> HashTable<T, Relay<A>> {
        let source = self.table.allocator().source.borrow().clone();
        mem::replace(self, Self::new_in(source)).table
    }

    /// Makes room for `additional` entries by the schedule, or failing that, in the least memory.
    #[cold]
    pub fn make_room(
        &mut self,
        additional: usize,
        growth: Growth,
        hash: impl Fn(&T) -> u64,
    ) -> Result<(), Error> {
        match self.follow(growth, additional, &hash) {
            Err(_) if growth != Growth::Doubling => self.follow(Growth::Doubling, additional, hash),
            outcome => outcome,
        }
    }

    /// Makes room for `additional` entries by the schedule.
    pub fn follow(
        &mut self,
        growth: Growth,
        additional: usize,
        hash: impl Fn(&T) -> u64,
    ) -> Result<(), Error> {
        let table = &mut self.table;
        let entries = table.len().checked_add(additional).ok_or(Error::TooLarge)?;
        let capacity = growth.capacity(table.num_buckets(), entries);
        if table.try_reserve(capacity - table.len(), hash).is_err() {
            return Err(table.allocator().failure.take().unwrap_or(Error::TooLarge));
        }
        self.most_entries = growth.most_entries(table.num_buckets()).max(entries);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Growth::Quadrupling;

    #[test]
    fn quadrupling_slows_at_sizes_that_no_test_can_fill() {
        let after = |buckets: usize| {
            Quadrupling.capacity(buckets, Quadrupling.most_entries(buckets) + 1) / 7 * 8
        };
        assert_eq!([1 << 22, 1 << 23, 1 << 30].map(after), [1 << 24, 1 << 24, 1 << 31]);
        assert_eq!(Quadrupling.most_entries(1 << 30), 1 << 29);
        assert_eq!(Quadrupling.most_entries(1 << 31), 3 << 29);
        assert_eq!(Quadrupling.capacity(1, usize::MAX), usize::MAX);
    }
}
