//! A memory pool that answers from the real heap.
//!
//! Reservations are never charged: the allocator counts the bytes that they stand for. A request
//! asks whether there is room for that much more, and [`grants`] holds the room until it is used.

use std::fmt;
use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use heapledger::{Bytes, Tracker, pressure};

use crate::error::to_datafusion;
use crate::grants::{self, Outstanding};

#[derive(Debug)]
pub(crate) struct HeapPool {
    tracker: Tracker,
    /// The pool that the runtime had. It sees every reservation, so its own limit still holds.
    inner: Arc<dyn MemoryPool>,
    /// How many copies of an operator run side by side.
    partitions: usize,
    // These two order nothing, so they are relaxed.
    reserved: AtomicUsize,
    /// The part of `reserved` that belongs to operators that can spill.
    spillable: AtomicUsize,
}

/// The trackers from `tracker` up to the root that have a limit, each with that limit.
fn limits(tracker: &Tracker) -> impl Iterator<Item = (usize, Tracker)> {
    successors(Some(tracker.clone()), Tracker::parent)
        .filter_map(|level| Some((level.limit()?, level)))
}

impl HeapPool {
    pub(crate) fn new(tracker: Tracker, inner: Arc<dyn MemoryPool>, partitions: usize) -> Self {
        let (reserved, spillable) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Self { tracker, inner, partitions, reserved, spillable }
    }

    fn count(&self, reservation: &MemoryReservation, additional: usize) {
        self.reserved.fetch_add(additional, Relaxed);
        if reservation.consumer().can_spill() {
            self.spillable.fetch_add(additional, Relaxed);
        }
    }

    /// The room to keep free, so that the owner of `reservation` can still spill.
    ///
    /// A hash table doubles before its operator asks, and a spill starts with a sorted copy, so
    /// each partition may need as much again as it holds. An operator that holds nothing has
    /// nothing to spill and would fail, so it may go up to the limit.
    fn room_to_spill(&self, reservation: &MemoryReservation) -> usize {
        if !reservation.consumer().can_spill() {
            return 0;
        }
        reservation.size().saturating_mul(self.partitions).min(self.spillable.load(Relaxed))
    }

    fn admit(
        &self,
        reservation: &MemoryReservation,
        additional: usize,
        outstanding: &Outstanding,
    ) -> Result<()> {
        let (name, room) = (reservation.consumer().name(), self.room_to_spill(reservation));
        let ask = |tracker: &Tracker, bytes: usize| match tracker.try_charge(bytes) {
            Ok(_charge) => Ok(()),
            Err(error) => Err(to_datafusion(error).context(format!("{name} could not grow"))),
        };
        for (limit, level) in limits(&self.tracker) {
            let used = level.used_exact();
            if used.saturating_add(additional) > limit {
                // The ledger words and counts the refusal.
                ask(&self.tracker, additional)?;
            }
            // A merge reserves for one run after another before it reads any, and stops when it
            // is refused. The heap does not show that yet.
            let granted = outstanding.beneath(&level);
            let held = used.saturating_add(granted).max(reservation.size());
            if held.saturating_add(additional).saturating_add(room) > limit {
                return resources_err!(
                    "{name} has reserved {} and cannot have {} more with {} free for spilling \
                     and {} granted to others: {} holds {} and its limit is {}",
                    Bytes(reservation.size()),
                    Bytes(additional),
                    Bytes(room),
                    Bytes(granted),
                    level.path(),
                    Bytes(used),
                    Bytes(limit)
                );
            }
        }
        if pressure::status().is_none() {
            return Ok(());
        }
        // The monitor bounds the root, so a trial charge there asks about real memory, and keeps
        // bytes that never existed out of the query's peak.
        let root = heapledger::root();
        ask(&root, outstanding.beneath(&root).saturating_add(additional).saturating_add(room))
    }
}

impl MemoryPool for HeapPool {
    fn name(&self) -> &str {
        "heapledger"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.inner.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.inner.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.inner.grow(reservation, additional);
        self.count(reservation, additional);
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        grants::give_back(reservation.consumer().id(), shrink);
        self.inner.shrink(reservation, shrink);
        self.reserved.fetch_sub(shrink, Relaxed);
        if reservation.consumer().can_spill() {
            self.spillable.fetch_sub(shrink, Relaxed);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if additional == 0 {
            return Ok(());
        }
        if self.tracker.is_cancelled() {
            self.tracker.scope(heapledger::checkpoint).map_err(to_datafusion)?;
        }
        let consumer = reservation.consumer().id();
        grants::request(&self.tracker, consumer, additional, |outstanding| {
            self.admit(reservation, additional, outstanding)
        })?;
        self.inner
            .try_grow(reservation, additional)
            .inspect_err(|_| grants::give_back(consumer, additional))?;
        self.count(reservation, additional);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        let inner = match self.inner.memory_limit() {
            MemoryLimit::Finite(limit) => Some(limit),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        };
        let least = limits(&self.tracker).map(|(limit, _)| limit).chain(inner).min();
        least.map_or_else(|| self.inner.memory_limit(), MemoryLimit::Finite)
    }
}

impl fmt::Display for HeapPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "heapledger({} holds {})", self.tracker.path(), Bytes(self.tracker.used()))
    }
}
