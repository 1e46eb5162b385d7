//! The samples of live blocks, in a table of fixed size for which nobody ever waits.
//!
//! A block's address picks a bucket, and its sample lies in any of that bucket's slots.
//!
//! - S1. A slot's record is written only while its `users` is [`WRITING`], and read only then or
//!   while `users` counts the reader. Whoever cannot have a slot at once passes over it. So a thread
//!   that is stopped, or lost in a `fork`, costs one slot and blocks nobody.
//! - S2. A slot gets an address only while it is being written, after its record. So a user who
//!   sees an address sees that block's record. A free takes the address away, and needs no turn.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use heapledger_core::{Pages, Sample};

use super::stack::CallStack;
use crate::os;

const BUCKETS: usize = 512;
const SLOTS_PER_BUCKET: usize = 64;

const VACANT: usize = 0;
const WRITING: u32 = u32::MAX;

/// A sampled block, and the stack that allocated it.
#[derive(Clone, Copy)]
pub struct Record {
    pub sample: Sample,
    pub stack: CallStack,
    /// How many samples the process had taken before this one.
    pub number: u64,
}

/// All zero bits are an empty table, so only the pages that get used become resident.
pub struct Table {
    /// The sampling interval that the table has room for, or 0 before its first use. Samples that
    /// it would not pick are as good as gone.
    interval: AtomicUsize,
    addresses: [[AtomicUsize; SLOTS_PER_BUCKET]; BUCKETS],
    users: [[AtomicU32; SLOTS_PER_BUCKET]; BUCKETS],
    /// Buckets fill from their first slot, so this order keeps the used pages together.
    records: [[UnsafeCell<MaybeUninit<Record>>; BUCKETS]; SLOTS_PER_BUCKET],
}

// SAFETY: the records are shared by S1, and the rest is atomic.
unsafe impl Sync for Table {}

impl Table {
    /// A new table that lasts as long as the process, if there is memory for it.
    pub fn map() -> Option<&'static Self> {
        // SAFETY: the pages are null, or zeroed and never unmapped.
        unsafe { os::Pages::map(Layout::new::<Self>()).cast::<Self>().as_ref() }
    }

    // Relaxed, here and wherever it is set: the interval publishes nothing else.
    pub fn interval(&self) -> usize {
        self.interval.load(Relaxed)
    }

    pub fn reset(&self, interval: usize) {
        self.slots().for_each(|slot| slot.vacate());
        self.interval.store(interval, Relaxed);
    }

    /// Adds a record. While its bucket is full the interval doubles, which halves the samples
    /// everywhere and leaves the estimates unbiased.
    pub fn insert(&self, record: &Record) {
        // The address is still here if its last block was freed unobserved.
        self.remove(record.sample.address);
        loop {
            let interval = self.interval();
            let is_gone = |held: &Record| held.sample.weight_at(interval).is_none();
            if is_gone(record)
                || self.bucket(record.sample.address).any(|slot| slot.write(record, is_gone))
                || interval > usize::MAX / 2
            {
                return;
            }
            self.interval.fetch_max(2 * interval, Relaxed);
        }
    }

    pub fn remove(&self, address: usize) {
        // Relaxed: a block's allocation happens before its free, and no record is touched.
        if let Some(slot) = self.bucket(address).find(|slot| slot.address.load(Relaxed) == address)
        {
            _ = slot.address.compare_exchange(address, VACANT, Relaxed, Relaxed);
        }
    }

    /// Visits each record. One that is being written is an operation in flight, and is left out.
    pub fn for_each(&self, mut visit: impl FnMut(&Record)) {
        self.slots().for_each(|slot| _ = slot.read(&mut visit));
    }

    /// Makes this table a copy of `source`.
    pub fn copy_from(&self, source: &Self) {
        for (to, from) in self.slots().zip(source.slots()) {
            if from.read(|record| to.write(record, |_| true)) != Some(true) {
                to.vacate();
            }
        }
        self.interval.store(source.interval(), Relaxed);
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        (0..BUCKETS).flat_map(|bucket| self.slots_of(bucket))
    }

    fn bucket(&self, address: usize) -> impl Iterator<Item = Slot<'_>> {
        // It must be unrelated to the sampler's hash, which is small for most samples.
        let folded = (address as u64 ^ (address as u64 >> 17)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.slots_of((folded >> (u64::BITS - BUCKETS.ilog2())) as usize)
    }

    fn slots_of(&self, bucket: usize) -> impl Iterator<Item = Slot<'_>> {
        (0..SLOTS_PER_BUCKET).map(move |index| Slot {
            address: &self.addresses[bucket][index],
            users: &self.users[bucket][index],
            record: &self.records[index][bucket],
        })
    }
}

struct Slot<'t> {
    address: &'t AtomicUsize,
    /// The number of readers, or [`WRITING`]. Each turn starts with an Acquire, whose partner is
    /// the Release that ended the turn before. That orders the record, and the address with it.
    users: &'t AtomicU32,
    record: &'t UnsafeCell<MaybeUninit<Record>>,
}

impl Slot<'_> {
    fn is_vacant(&self) -> bool {
        self.address.load(Relaxed) == VACANT
    }

    fn vacate(&self) {
        if !self.is_vacant() {
            self.address.store(VACANT, Relaxed);
        }
    }

    /// Stores `record` if the slot is vacant or holds one that `may_go`. Returns whether it did.
    fn write(&self, record: &Record, may_go: impl Fn(&Record) -> bool) -> bool {
        if self.users.compare_exchange(0, WRITING, Acquire, Relaxed).is_err() {
            return false;
        }
        // SAFETY: this is the only user (S1).
        let held = unsafe { &mut *self.record.get() };
        // SAFETY: a slot with an address has a record (S2).
        let has_room = self.is_vacant() || may_go(unsafe { held.assume_init_ref() });
        if has_room {
            held.write(*record);
            self.address.store(record.sample.address, Relaxed);
        }
        self.users.store(0, Release);
        has_room
    }

    fn read<R>(&self, f: impl FnOnce(&Record) -> R) -> Option<R> {
        if self.is_vacant() {
            return None;
        }
        let join = |users| (users < WRITING - 1).then(|| users + 1);
        self.users.fetch_update(Acquire, Relaxed, join).ok()?;
        // SAFETY: nobody is writing (S1), and a slot that has had an address has a record (S2).
        let result = f(unsafe { (*self.record.get()).assume_init_ref() });
        self.users.fetch_sub(1, Release);
        Some(result)
    }
}
