//! A map that is split by hash into tables that grow, and merge, one by one.

use core::hash::{BuildHasher, Hash};
use core::{array, fmt, iter, mem};

use hashbrown::{DefaultHashBuilder, Equivalent};

use super::partition::{Growth, Partition};
use super::source::Source;
use crate::{Allocator, Backend, Error, Platform, Storage, Tracker};

const PARTITIONS: usize = 16;

/// hashbrown takes a bucket from a hash's low bits and a tag from its high ones. A product draws
/// on all of them, so the keys of one partition still differ in both.
#[inline]
fn partition_of(hash: u64) -> usize {
    (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PARTITIONS.ilog2())) as usize
}

/// A hash map made of 16 hashbrown tables.
///
/// A table that grows holds its old and its new buckets at once. Here only a sixteenth does so at
/// a time, which lowers the peak and shortens the pause.
///
/// The default hasher is hashbrown's. For keys that an adversary picks, pass a stronger one to
/// [`with_hasher_in`](Self::with_hasher_in).
///
/// ```
/// use allocator_api2::alloc::Global;
/// use heapledger_core::collections::{PartitionedTable, Untracked};
///
/// let mut totals = PartitionedTable::new_in(Untracked(Global));
/// let mut more = totals.empty_like();
/// totals.try_insert("acme", 1)?;
/// more.try_insert("acme", 2)?;
/// for merge in totals.merges(&mut more) {
///     merge.run(|total, other| *total += other)?; // Each may run on a thread of its own.
/// }
/// assert_eq!((totals.get("acme"), more.len()), (Some(&3), 0));
/// # Ok::<(), heapledger_core::Error>(())
/// ```
pub struct PartitionedTable<K, V, A: Source, H = DefaultHashBuilder> {
    partitions: [Partition<(K, V), A>; PARTITIONS],
    growth: Growth,
    hasher: H,
    source: A,
}

impl<K, V, A: Source> PartitionedTable<K, V, A> {
    /// An empty table, which has allocated nothing.
    pub fn new_in(source: A) -> Self {
        Self::with_hasher_in(DefaultHashBuilder::default(), source)
    }
}

impl<K, V, A: Source, H> PartitionedTable<K, V, A, H> {
    /// An empty table with this hasher.
    pub fn with_hasher_in(hasher: H, source: A) -> Self {
        let partitions = array::from_fn(|_| Partition::new_in(source.clone()));
        Self { partitions, growth: Growth::default(), hasher, source }
    }

    /// Sets the schedule for growth from now on.
    #[must_use]
    pub fn with_growth(self, growth: Growth) -> Self {
        Self { growth, ..self }
    }

    /// An empty table with this one's hasher, schedule and source, so that the two can be merged.
    pub fn empty_like(&self) -> Self
    where
        H: Clone,
    {
        Self::with_hasher_in(self.hasher.clone(), self.source.clone()).with_growth(self.growth)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.partitions.iter().map(|partition| partition.table.len()).sum()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The size of all the partitions' blocks, which is what the table counts as.
    pub fn allocated_bytes(&self) -> usize {
        self.partitions.iter().map(Partition::allocated_bytes).sum()
    }

    /// The entries, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let entries = self.partitions.iter().flat_map(|partition| &partition.table);
        entries.map(|(key, value)| (key, value))
    }

    /// Drops every entry, and keeps the memory.
    pub fn clear(&mut self) {
        self.partitions.iter_mut().for_each(|partition| partition.table.clear());
    }
}

impl<K: Hash + Eq, V, A: Source, H: BuildHasher> PartitionedTable<K, V, A, H> {
    /// The value of `key`.
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&V> {
        let hash = self.hasher.hash_one(key);
        let table = &self.partitions[partition_of(hash)].table;
        table.find(hash, has_key(key)).map(|(_, value)| value)
    }

    /// The value of `key`, to change.
    #[inline]
    pub fn get_mut<Q: Hash + Equivalent<K> + ?Sized>(&mut self, key: &Q) -> Option<&mut V> {
        let hash = self.hasher.hash_one(key);
        let table = &mut self.partitions[partition_of(hash)].table;
        table.find_mut(hash, has_key(key)).map(|(_, value)| value)
    }

    /// Takes the value of `key` out.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&mut self, key: &Q) -> Option<V> {
        let hash = self.hasher.hash_one(key);
        let table = &mut self.partitions[partition_of(hash)].table;
        let ((_, value), _) = table.find_entry(hash, has_key(key)).ok()?.remove();
        Some(value)
    }

    /// Sets the value of `key`, and returns the one that it had.
    ///
    /// # Errors
    /// The source's, if the key is new and its partition cannot grow. The arguments are dropped.
    /// To keep them, use [`try_get_or_insert_with`](Self::try_get_or_insert_with).
    #[inline]
    pub fn try_insert(&mut self, key: K, value: V) -> Result<Option<V>, Error> {
        let hash = self.hasher.hash_one(&key);
        let table = &mut self.partitions[partition_of(hash)].table;
        match table.find_mut(hash, has_key(&key)) {
            Some((_, old)) => Ok(Some(mem::replace(old, value))),
            None => self.insert_new(hash, || Ok((key, value))).map(|_| None),
        }
    }

    /// The value of `key`. If there is none, this makes room, and then inserts the entry from
    /// `make`, whose key must equal `key`. So a key is copied, as into an arena, only if it is new.
    ///
    /// # Errors
    /// The source's, and then `make` was not called. Or that of `make`, and then the room stays.
    #[inline]
    pub fn try_get_or_insert_with<Q: Hash + Equivalent<K> + ?Sized>(
        &mut self,
        key: &Q,
        make: impl FnOnce() -> Result<(K, V), Error>,
    ) -> Result<&mut V, Error> {
        let hash = self.hasher.hash_one(key);
        let at = partition_of(hash);
        let Some(bucket) = self.partitions[at].table.find_bucket_index(hash, has_key(key)) else {
            return self.insert_new(hash, make);
        };
        // SAFETY: the bucket was found full just now.
        Ok(unsafe { &mut self.partitions[at].table.get_bucket_unchecked_mut(bucket).1 })
    }

    /// Makes room for `additional` more keys in advance. Each partition gets its share and a
    /// margin for chance, so it is unlikely to grow again.
    ///
    /// # Errors
    /// The source's. No partition has grown, though blocks that were had and given back again
    /// count in the peak.
    pub fn try_reserve(&mut self, additional: usize) -> Result<(), Error> {
        let share = additional.div_ceil(PARTITIONS);
        let share = additional.min(share + 5 * share.isqrt());
        let larger = match self.larger_partitions(share, self.growth) {
            Err(_) if self.growth != Growth::Doubling => {
                self.larger_partitions(share, Growth::Doubling)
            }
            outcome => outcome,
        }?;
        let hash = by_key(&self.hasher);
        for (partition, larger) in iter::zip(&mut self.partitions, larger) {
            let Some(larger) = larger else { continue };
            for entry in mem::replace(partition, larger).table {
                partition.table.insert_unique(hash(&entry), entry, &hash);
            }
        }
        Ok(())
    }

    /// Splits the work of moving the entries of `other` into this table into 16 parts, which may
    /// run on different threads. An entry is always in one of the two tables, so the parts that
    /// were refused or not run can be done by calling this again.
    ///
    /// # Panics
    /// If the tables hash differently. Make one from the other with
    /// [`empty_like`](Self::empty_like).
    pub fn merges<'t>(
        &'t mut self,
        other: &'t mut Self,
    ) -> impl ExactSizeIterator<Item = Merge<'t, K, V, A, H>> {
        let (hasher, growth) = (&self.hasher, self.growth);
        assert!(
            hasher.hash_one(PARTITIONS) == other.hasher.hash_one(PARTITIONS),
            "tables with different hashers cannot be merged: make one with `empty_like`"
        );
        let pairs = iter::zip(&mut self.partitions, &mut other.partitions);
        pairs.map(move |(into, from)| Merge { into, from, hasher, growth })
    }

    #[inline]
    fn insert_new(
        &mut self,
        hash: u64,
        make: impl FnOnce() -> Result<(K, V), Error>,
    ) -> Result<&mut V, Error> {
        let (partition, rehash) = (&mut self.partitions[partition_of(hash)], by_key(&self.hasher));
        if partition.room() == 0 {
            partition.make_room(1, self.growth, &rehash)?;
        }
        Ok(&mut partition.table.insert_unique(hash, make()?, rehash).into_mut().1)
    }

    /// An empty replacement for each partition that has no room for `share` more entries.
    fn larger_partitions(&self, share: usize, growth: Growth) -> Result<Larger<(K, V), A>, Error> {
        let mut larger = [const { None }; PARTITIONS];
        for (partition, larger) in iter::zip(&self.partitions, &mut larger) {
            if partition.room() < share {
                let larger = larger.insert(Partition::new_in(self.source.clone()));
                let entries = partition.table.len().saturating_add(share);
                larger.follow(growth, entries, by_key(&self.hasher))?;
            }
        }
        Ok(larger)
    }
}

type Larger<T, A> = [Option<Partition<T, A>>; PARTITIONS];

#[inline]
fn has_key<K, V, Q: Equivalent<K> + ?Sized>(key: &Q) -> impl Fn(&(K, V)) -> bool {
    |(other, _)| key.equivalent(other)
}

#[inline]
fn by_key<K: Hash, V>(hasher: &impl BuildHasher) -> impl Fn(&(K, V)) -> u64 {
    |(key, _)| hasher.hash_one(key)
}

impl<'l, K, V, B: Backend, P: Platform, S: Storage, H>
    PartitionedTable<K, V, Allocator<'l, B, P, S>, H>
{
    /// Charges the partitions, and their growth from now on, to `tracker` instead. Memory that the
    /// keys and values point to stays with its owner.
    ///
    /// # Errors
    /// As for [`Charge::move_to`](crate::Charge::move_to). Nothing has moved.
    pub fn move_to(&mut self, tracker: &Tracker<'l, P, S>) -> Result<(), Error> {
        let blocks: usize = self.partitions.iter().filter(|it| it.allocated_bytes() > 0).count();
        self.source.hand_over((self.allocated_bytes(), blocks), tracker)?;
        self.partitions.iter_mut().for_each(|partition| partition.rebind(self.source.clone()));
        Ok(())
    }
}

impl<K: fmt::Debug, V: fmt::Debug, A: Source, H> fmt::Debug for PartitionedTable<K, V, A, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// One partition's part of a merge. See [`PartitionedTable::merges`].
#[must_use = "nothing is merged until this is run"]
pub struct Merge<'t, K, V, A: Source, H> {
    into: &'t mut Partition<(K, V), A>,
    from: &'t mut Partition<(K, V), A>,
    hasher: &'t H,
    growth: Growth,
}

impl<K: Hash + Eq, V, A: Source, H: BuildHasher> Merge<'_, K, V, A, H> {
    /// Moves the partition's entries across, and frees the memory that they were in. Where both
    /// tables have a key, `combine` is given the value that stays and the one that goes.
    ///
    /// # Errors
    /// The source's. Both partitions are as they were.
    pub fn run(self, mut combine: impl FnMut(&mut V, V)) -> Result<(), Error> {
        let Self { into, from, hasher, growth } = self;
        let rehash = by_key(hasher);
        // Room for the keys that both have might be refused, and would be wasted.
        let is_new = |entry: &&(K, V)| into.table.find(rehash(entry), has_key(&entry.0)).is_none();
        let surely_fit = from.table.len() <= into.room();
        let new_keys = if surely_fit { 0 } else { from.table.iter().filter(is_new).count() };
        if new_keys > into.room() {
            into.make_room(new_keys, growth, &rehash)?;
        }
        for entry in from.take() {
            let hash = rehash(&entry);
            match into.table.find_mut(hash, has_key(&entry.0)) {
                Some((_, value)) => combine(value, entry.1),
                None => _ = into.table.insert_unique(hash, entry, &rehash),
            }
        }
        Ok(())
    }
}

impl<K, V, A: Source, H> fmt::Debug for Merge<'_, K, V, A, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Merge").field("entries", &self.from.table.len()).finish()
    }
}
