//! A memory pool that answers from the real heap.
//!
//! Reservations are never charged: the allocator counts the bytes that they stand for. A request
//! only asks whether there is room for that much more.

use std::fmt;
use std::iter::successors;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};
use heapledger::{Bytes, Tracker};

use crate::error::to_datafusion;

#[derive(Debug)]
pub(crate) struct HeapPool {
    tracker: Tracker,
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

/// The least limit from `tracker` up to the root.
pub(crate) fn least_limit(tracker: &Tracker) -> Option<usize> {
    limits(tracker).map(|(limit, _)| limit).min()
}

impl HeapPool {
    pub(crate) fn new(tracker: Tracker, partitions: usize) -> Self {
        Self { tracker, partitions, reserved: AtomicUsize::new(0), spillable: AtomicUsize::new(0) }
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

    fn admit(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if self.tracker.is_cancelled() {
            self.tracker.scope(heapledger::checkpoint).map_err(to_datafusion)?;
        }
        let (name, room) = (reservation.consumer().name(), self.room_to_spill(reservation));
        let ask_ledger = |bytes: usize| match self.tracker.try_charge(bytes) {
            Ok(_charge) => Ok(()),
            Err(error) => Err(to_datafusion(error).context(format!("{name} could not grow"))),
        };
        for (limit, level) in limits(&self.tracker) {
            let used = level.used_exact();
            if used.saturating_add(additional) > limit {
                return ask_ledger(additional);
            }
            // A merge reserves for one run after another before it reads any, and stops when it
            // is refused. The heap does not show that yet.
            let held = used.max(reservation.size());
            if held.saturating_add(additional).saturating_add(room) > limit {
                return resources_err!(
                    "{name} has reserved {} and cannot have {} more with {} free for spilling: \
                     {} holds {} and its limit is {}",
                    Bytes(reservation.size()),
                    Bytes(additional),
                    Bytes(room),
                    level.path(),
                    Bytes(used),
                    Bytes(limit)
                );
            }
        }
        // A trial charge of the whole request would put bytes that never existed into the peak.
        // One byte finds out whether real memory is short.
        ask_ledger(1)
    }
}

impl MemoryPool for HeapPool {
    fn name(&self) -> &str {
        "heapledger"
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.reserved.fetch_add(additional, Relaxed);
        if reservation.consumer().can_spill() {
            self.spillable.fetch_add(additional, Relaxed);
        }
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.reserved.fetch_sub(shrink, Relaxed);
        if reservation.consumer().can_spill() {
            self.spillable.fetch_sub(shrink, Relaxed);
        }
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if additional > 0 {
            self.admit(reservation, additional)?;
            self.grow(reservation, additional);
        }
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    fn memory_limit(&self) -> MemoryLimit {
        least_limit(&self.tracker).map_or(MemoryLimit::Infinite, MemoryLimit::Finite)
    }
}

impl fmt::Display for HeapPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "heapledger({} holds {})", self.tracker.path(), Bytes(self.tracker.used()))
    }
}
