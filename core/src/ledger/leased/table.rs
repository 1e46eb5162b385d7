//! One thread's table of leases, and all that the thread does there without a lock.

use core::borrow::Borrow;

use super::Tables;
use super::budget::Shares;
use super::counter::Counter;
use super::peak::Delta;
use super::window::Window;
use crate::ledger::base::array::Zeroed;
use crate::ledger::base::sync::{
    AtomicBool, AtomicIndex, AtomicU16, Lock, Relaxed, SeqCst, fence, impl_empty,
};
use crate::ledger::form::Caution;

/// Where a lease is in its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slot(pub u16);
impl_empty!([] Slot = Self::NONE);

impl Slot {
    /// No lease is ever opened in this slot, so its counter's range is empty.
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }

    /// Every slot is in range. The mask lets the compiler leave out the bounds check.
    #[inline(always)]
    pub fn index<T: Tables>(self) -> usize {
        usize::from(self.0) & (T::SLOTS - 1)
    }
}

/// All zeros is an empty table. A table touches only the pages that its slots need.
#[repr(C)]
pub struct Table<T: Tables> {
    /// Whether the table has recalled leases to end, or [`TableState::has_overdrawn`] is set.
    pub needs_attention: AtomicBool,
    /// The only lease that may have charges that are not yet propagated (invariant 8).
    active: AtomicU16,
    /// The first in the queue of leases that have frees that are not yet propagated.
    queued: AtomicU16,
    /// While the table is free, the number of the next free one.
    pub next_free: AtomicIndex,
    pub state: Lock<TableState<T>>,
    /// By an id's low bits, the first of a chain of leases. Without the lock, only that one is tried.
    buckets: T::PerSlot<[AtomicU16; 2]>,
    counters: T::PerSlot<Counter>,
}
impl_empty!([T: Tables] Table<T> { needs_attention, active, queued, next_free, state, buckets, counters });

// SAFETY: every field is an integer, a flag or an unlocked spin lock, and starts as 0.
unsafe impl<T: Tables> Zeroed for Table<T> {}

/// What the table's lock guards.
#[repr(C)]
pub struct TableState<T: Tables> {
    /// The table's place among the ledger's tables, from 1.
    pub number: u32,
    /// The first of the nodes that this thread has [put off](super::lifetime) retiring.
    pub postponed: u32,
    /// How many slots the table has grown by, and the greatest slot that it has used.
    pub grown: u16,
    pub last_used: Slot,
    pub first_free: Slot,
    /// The first of the leases that were recalled, and that the thread has yet to end.
    pub first_recalled: Slot,
    /// The slot that was last considered for eviction.
    pub clock_hand: Slot,
    /// A lease that could not lend enough, since its other children have the rest of its window.
    pub exhausted: Slot,
    /// The lease that was opened last, until the table is unlocked.
    pub newest: Slot,
    /// Each exhausted lease halves the widest range, and a generous budget doubles that again.
    pub backoff: u8,
    /// Counts the frees that found no lease and no free slot.
    pub misses: u8,
    /// Whether a late update has taken some tracker past its limit, and the recall for that is still due.
    pub has_overdrawn: bool,
    pub shares: Shares,
    pub leases: T::PerSlot<Lease>,
}
impl_empty!([T: Tables] TableState<T> {
    number, postponed, grown, last_used, first_free, first_recalled, clock_hand, exhausted, newest,
    backoff, misses, has_overdrawn, shares, leases
});

/// The half of a lease that is under the table's lock.
#[derive(Clone, Copy)]
pub struct Lease {
    /// The counter's range, plus the child leases' windows.
    pub window: Window,
    /// The range to ask for at a renewal.
    pub demand: Window,
    /// The propagated counts here and beneath, and their sum's high point since the last flush.
    pub subtree: Delta,
    /// If the lease is recalled: the sum of the counts here and beneath that the node includes.
    pub reported: isize,
    /// The index of the tracker's node.
    pub node: u32,
    pub standing: Standing,
    pub parent: Slot,
    pub first_child: Slot,
    pub next_sibling: Slot,
    pub previous_sibling: Slot,
    /// The next lease in the bucket, or the next free slot.
    pub next_in_chain: Slot,
    pub next_recalled: Slot,
}
impl_empty!([] Lease = Self::FREE);

impl Lease {
    pub const FREE: Self = Self {
        window: Window::NONE,
        demand: Window::NONE,
        subtree: Delta { net: 0, high: 0 },
        reported: 0,
        node: 0,
        standing: Standing::Free,
        parent: Slot::NONE,
        first_child: Slot::NONE,
        next_sibling: Slot::NONE,
        previous_sibling: Slot::NONE,
        next_in_chain: Slot::NONE,
        next_recalled: Slot::NONE,
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Standing {
    /// The slot has no lease.
    Free = 0,
    Open,
    /// The range is closed, and the node includes the count. The thread has yet to end the lease.
    Recalled,
    /// The lease is recalled, and no longer keeps the node of its dropped tracker.
    Detached,
}

impl<T: Tables> Table<T> {
    #[inline(always)]
    pub fn counter(&self, slot: Slot) -> &Counter {
        &self.counters.borrow()[slot.index::<T>()]
    }

    #[inline(always)]
    fn bucket(&self, id: u32) -> &AtomicU16 {
        &self.buckets.borrow().as_flattened()[id as usize % (2 * T::SLOTS)]
    }

    #[inline(always)]
    pub fn first_for(&self, id: u32) -> Slot {
        Slot(self.bucket(id).load(Relaxed))
    }

    #[inline(always)]
    pub fn set_first_for(&self, id: u32, slot: Slot) {
        self.bucket(id).store(slot.0, Relaxed);
    }

    #[inline(always)]
    pub fn active(&self) -> Slot {
        Slot(self.active.load(Relaxed))
    }

    #[inline(always)]
    pub fn set_active(&self, slot: Slot) {
        self.active.store(slot.0, Relaxed);
    }
}

/// Only the table's thread calls these methods.
impl<T: Tables> Table<T> {
    /// The lease on `id`, if that is the first in its bucket. For the root it may be [`Slot::NONE`].
    #[inline(always)]
    fn peek(&self, id: u32) -> Option<(Slot, &Counter)> {
        let slot: Slot = self.first_for(id);
        Some((slot, self.counter(slot))).filter(|(_, counter)| counter.id() == id)
    }

    /// Charges the tracker `id`, if its lease has room and no other lease has charges (invariant 8).
    #[inline(always)]
    pub fn defer_charge(&self, id: u32, bytes: isize, caution: Caution) -> Option<()> {
        let (slot, counter) = self.peek(id)?;
        // The lock keeps a recall out, so a charge that must be exact is never a late update.
        let guard = if counter.allows(caution) { None } else { Some(self.state.try_lock()?) };
        if guard.is_some() && (!counter.is_validated() || self.needs_attention.load(Relaxed)) {
            return None;
        }
        let update = counter.prepare_charge(bytes)?;
        if let Some(active) = self.active().some().filter(|active| *active != slot) {
            (!self.counter(active).has_charge()).then_some(())?;
            if self.counter(active).has_delta() {
                self.enqueue(active);
            }
        }
        self.set_active(slot);
        update.store_charge();
        Some(())
    }

    #[inline(always)]
    pub fn defer_credit(&self, owner: u32, bytes: isize) -> Option<()> {
        let (slot, counter) = self.peek(owner)?;
        counter.prepare_free(bytes)?.store_free();
        self.enqueue(slot);
        Some(())
    }

    /// Whether a checkpoint of the tracker `id` passes, by invariant 5.
    #[inline(always)]
    pub fn is_validated(&self, id: u32) -> bool {
        // SeqCst: partner of the fence in `Leases::recall`. Either this thread sees the recall, or
        // the recall sees this thread's charges.
        fence(SeqCst);
        !self.needs_attention.load(Relaxed)
            && self.peek(id).is_some_and(|(_, counter)| counter.is_validated())
    }

    /// Whether the lease on `id` may have something that its node has not seen.
    #[inline(always)]
    pub fn needs_flush(&self, id: u32) -> bool {
        let first: Option<&Counter> = self.first_for(id).some().map(|slot| self.counter(slot));
        first.is_some_and(|counter| counter.id() != id || counter.needs_flush())
    }

    #[inline(always)]
    fn enqueue(&self, slot: Slot) {
        let counter: &Counter = self.counter(slot);
        if !counter.is_queued.load(Relaxed) {
            counter.is_queued.store(true, Relaxed);
            counter.next_queued.store(self.queued.load(Relaxed), Relaxed);
            self.queued.store(slot.0, Relaxed);
        }
    }

    #[inline(always)]
    pub fn dequeue(&self) -> Option<Slot> {
        let slot: Slot = Slot(self.queued.load(Relaxed)).some()?;
        self.queued.store(self.counter(slot).next_queued.load(Relaxed), Relaxed);
        self.counter(slot).is_queued.store(false, Relaxed);
        Some(slot)
    }
}
