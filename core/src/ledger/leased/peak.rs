//! Exact peaks: replaying one thread's charges and frees, in their order, for every ancestor.
//!
//! Each lease keeps a `subtree` delta: how far this thread has moved the tracker's usage, and the
//! highest point on the way. *Propagation* appends a counter's delta to the `subtree` of its lease
//! and of each ancestor lease, and touches no node. Invariant 8 gives the order of the deltas. A free
//! that really came after a charge can so make an ancestor's peak low, but never high (promise 6).

use super::Tables;
use super::leases::Leases;
use super::table::Slot;
use crate::ledger::form::State;
use crate::ledger::port::Platform;

/// The high point of a delta that has no charge. It is far below any count that a window allows.
pub const NO_CHARGE: isize = isize::MIN / 4;

/// How far a figure has moved: by now, and at its highest.
#[derive(Clone, Copy)]
pub struct Delta {
    pub net: isize,
    pub high: isize,
}

impl Delta {
    pub const ZERO: Self = Self::without_charge(0);

    #[inline(always)]
    pub const fn without_charge(net: isize) -> Self {
        Self { net, high: NO_CHARGE }
    }

    /// One charge, or one free if `bytes` is negative.
    #[inline(always)]
    pub fn step(bytes: isize) -> Self {
        Self { net: bytes, high: if bytes > 0 { bytes } else { NO_CHARGE } }
    }

    #[inline(always)]
    pub fn has_charge(self) -> bool {
        self.high > NO_CHARGE / 2
    }

    #[inline(always)]
    pub fn then(self, next: Self) -> Self {
        Self { net: self.net + next.net, high: self.high.max(self.net + next.high) }
    }
}

impl<P: Platform, D: State, T: Tables> Leases<'_, P, D, T> {
    /// Propagates a lease's delta, after any frees that count as coming before the lease's charges.
    #[inline(always)]
    pub fn propagate(&mut self, slot: Slot) {
        let counter = self.counter(slot);
        if counter.has_charge() {
            self.propagate_frees();
        }
        if counter.has_delta() {
            self.append(slot, counter.delta());
        }
    }

    /// Propagates every delta, as must be done before a change that is made under the lock.
    #[inline(always)]
    pub fn propagate_all(&mut self) {
        self.propagate_frees();
        if let Some(active) = self.table.active().some() {
            self.propagate(active);
        }
    }

    #[inline(always)]
    pub fn propagate_frees(&mut self) {
        while let Some(slot) = self.table.dequeue() {
            let counter = self.counter(slot);
            if !counter.has_charge() && counter.has_delta() {
                self.append(slot, counter.delta());
            }
        }
    }

    /// Appends `delta`, which includes the counter's own, at `slot` and above.
    #[inline(always)]
    pub fn append(&mut self, mut slot: Slot, delta: Delta) {
        self.counter(slot).mark_propagated();
        while slot != Slot::NONE {
            let lease = &mut self[slot];
            (lease.subtree, slot) = (lease.subtree.then(delta), lease.parent);
        }
    }
}
