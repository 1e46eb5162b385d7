//! One node's counters, and the test of whether a charge fits.
//!
//! A batch may defer bytes for a tracker only within the window of its lease, and the node knows
//! the sum of those windows. So without visiting any batch, the true usage is known to lie in
//!
//! ```text
//! used - free_windows  <=  truth  <=  held = used + charge windows + reservations
//! ```
//!
//! A charge that fits above `held` fits, and one that does not fit above the lower end does not.
//! Only a charge in between needs a recall.

use super::{Extras, Node, NodeRef, Tables, Tree};
use crate::hint::unlikely;
use crate::platform::Platform;
use crate::sync::{AtomicIsize, AtomicUsize, Guard, Lock, Optional, Relaxed, impl_empty};

/// The most that a tracker admits, and the limit of one that has none. The rest of the range
/// absorbs forced charges and leases' windows.
pub const CAPACITY: isize = isize::MAX - isize::MAX / 8;

/// Deferred frees never take a counter below this. So a lower value has wrapped, as forced charges
/// of more than 2 GiB make it do on a 32-bit target, and is read as unsigned.
const LOWEST: isize = CAPACITY - isize::MAX;

/// A size as the counters hold it, or `None` if they cannot.
#[inline]
pub fn countable(bytes: usize) -> Option<isize> {
    (bytes <= CAPACITY as usize).then_some(bytes as isize)
}

/// A counter as it is reported. Deferred frees can make one negative for a while (promise 1).
#[inline]
pub fn reported(bytes: isize) -> usize {
    if (LOWEST..0).contains(&bytes) { 0 } else { bytes as usize }
}

/// A counter as it is compared with a limit: one that has wrapped is above every limit.
#[inline(always)]
fn saturated(bytes: isize) -> isize {
    if bytes < LOWEST { isize::MAX } else { bytes }
}

/// The part of a node that charges write.
#[repr(C)]
pub struct Counters<X: Extras> {
    align: [X::CountersAlign; 0],
    /// The node's lock, in a ledger with batches.
    leases: X::IfFull<Lock<LeaseTotals>>,
    held: AtomicIsize,
    /// The bytes that have been flushed to the node. Negative while frees are ahead of charges.
    used: AtomicIsize,
    peak: AtomicIsize,
    pub(super) handles: AtomicUsize,
}
impl_empty!([X: Extras] Counters<X> { align, leases, held, used, peak, handles });

/// What a node knows of the leases on it.
pub struct LeaseTotals {
    /// The sum of what each lease may defer of frees.
    pub free_windows: isize,
    pub count: u32,
    /// How often a lease has been flushed, so that a reader can tell that it raced with a flush.
    pub flushes: u32,
    /// How many frees are keeping the node in place without a lease. See [`Tree::pin_heir`].
    pub(super) pins: u32,
    /// How many more charges and frees must come directly before leases are granted again.
    pub direct_operations: u16,
    /// While it is set, no lease may be granted or widened.
    pub is_being_recalled: bool,
    /// The limit has forced a recall before, so windows start small.
    pub has_been_near_limit: bool,
    /// How often the node's lock was taken, which writes its cache line.
    #[cfg_attr(not(feature = "audit"), allow(dead_code))]
    pub visits: Visits,
}
impl_empty!([] LeaseTotals {
    free_windows, count, flushes, pins, direct_operations, is_being_recalled, has_been_near_limit,
    visits
});

#[cfg(feature = "audit")]
type Visits = u32;
#[cfg(not(feature = "audit"))]
type Visits = ();

impl<S: Tables> Node<S> {
    #[inline]
    pub fn used(&self) -> isize {
        saturated(self.counters.used.load(Relaxed))
    }

    /// The usage to report, once `deferred` bytes are added.
    #[inline]
    pub fn usage_with(&self, deferred: isize) -> usize {
        reported(self.counters.used.load(Relaxed).wrapping_add(deferred))
    }

    #[inline]
    pub fn held(&self) -> isize {
        saturated(self.counters.held.load(Relaxed))
    }

    /// What leases' charge windows and reservations add to `used`.
    #[inline]
    pub fn set_aside(&self) -> isize {
        self.counters.held.load(Relaxed).wrapping_sub(self.counters.used.load(Relaxed))
    }

    #[inline]
    pub fn peak(&self) -> usize {
        self.counters.peak.load(Relaxed) as usize
    }

    pub fn refusals(&self) -> usize {
        self.refusals.load(Relaxed)
    }

    /// What is left under the bound if every lease spends its whole window.
    #[inline]
    pub fn room(&self) -> isize {
        self.bound().wrapping_sub(self.held())
    }

    /// Whether forced charges or a lower limit have taken `held` past the bound. A lease's window
    /// then no longer proves that a charge fits.
    #[inline]
    pub fn is_overdrawn(&self) -> bool {
        let flag = self.extras.full().map(|full| full.is_overdrawn.load(Relaxed));
        flag.unwrap_or_else(|| self.held() > self.bound())
    }
}

/// Whether more bytes fit under a bound.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Yes,
    /// They do not, and the tracker holds about this much.
    No(isize),
    /// It depends on what the batches have deferred.
    Unknown,
}

/// The facts of a refusal.
#[derive(Clone, Copy)]
pub struct Refusal {
    /// The tracker that refused.
    pub id: u32,
    pub requested: isize,
    pub used: isize,
    pub limit: isize,
}

/// Exclusive access to one node's counters (T2).
///
/// The arithmetic wraps, since nothing here may panic (promise 7).
pub struct LockedNode<'t, P, S: Tables> {
    pub tree: &'t Tree<P, S>,
    pub node: NodeRef<'t, S>,
    /// `None` in a ledger without batches.
    pub leases: Option<Guard<'t, LeaseTotals>>,
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// Locks one node's counters. The caller holds the ledger's lock or a batch's (T1).
    #[inline(always)]
    pub fn lock<'t>(&'t self, node: NodeRef<'t, S>) -> LockedNode<'t, P, S> {
        let leases = node.node.counters.leases.get().map(|lock| lock.lock(P::relax));
        #[cfg(feature = "audit")]
        let leases = leases.map(|mut leases| {
            leases.visits = leases.visits.wrapping_add(1);
            leases
        });
        LockedNode { tree: self, node, leases }
    }
}

impl<P: Platform, S: Tables> LockedNode<'_, P, S> {
    #[inline]
    pub fn lease_count(&self) -> u32 {
        self.leases.as_ref().map_or(0, |leases| leases.count)
    }

    pub fn flushes(&self) -> u32 {
        self.leases.as_ref().map_or(0, |leases| leases.flushes)
    }

    /// Whether `bytes` more fit under `bound`. With `is_recalled`, the caller has taken all that it
    /// can from the leases and is keeping them closed, so `held` stands for the truth.
    #[inline]
    pub fn fit(&self, bytes: isize, bound: isize, is_recalled: bool) -> Fit {
        let node = self.node;
        if bytes <= bound.wrapping_sub(node.held()) {
            return Fit::Yes;
        }
        match &self.leases {
            Some(leases) if leases.count > 0 && !is_recalled => {
                let least = node.used().wrapping_sub(leases.free_windows).max(0);
                if bytes <= bound - least { Fit::Unknown } else { Fit::No(node.used().max(0)) }
            }
            _ => Fit::No(node.held()),
        }
    }

    /// Sets room aside if there is that much under the bound, in a ledger without batches.
    #[inline(always)]
    pub fn try_hold(&mut self, bytes: isize) -> bool {
        let held = self.node.counters.held.load(Relaxed);
        let fits = held >= LOWEST && bytes <= self.node.bound().wrapping_sub(held);
        if fits {
            self.node.counters.held.store(held.wrapping_add(bytes), Relaxed);
        }
        fits
    }

    /// Sets room aside, or gives it back if `bytes` is negative.
    #[inline(always)]
    pub fn add_held(&mut self, bytes: isize) {
        let held = &self.node.counters.held;
        held.store(held.load(Relaxed).wrapping_add(bytes), Relaxed);
        self.update_overdrawn();
    }

    pub fn set_limit(&mut self, limit: Option<usize>) {
        self.node.store_limit(limit);
        self.update_overdrawn();
    }

    /// Sets a second bound, which only refusable charges heed. Only an arbiter has a use for it.
    pub fn set_ceiling(&mut self, ceiling: Option<usize>) {
        self.node.store_ceiling(ceiling);
        self.update_overdrawn();
    }

    /// Follows a change to `held` or the bound.
    #[inline]
    fn update_overdrawn(&self) {
        if let Some(full) = self.node.extras.full()
            && let is_overdrawn = self.node.held() > self.node.bound()
            && is_overdrawn != full.is_overdrawn.load(Relaxed)
        {
            full.is_overdrawn.store(is_overdrawn, Relaxed);
            self.tree.count_overdrawn(is_overdrawn);
        }
    }

    /// Adds `bytes` to the usage. On the way there it was as much as `high` above where it started.
    /// This is the only step that raises a peak (promise 6).
    #[inline(always)]
    pub fn add_used(&mut self, bytes: isize, high: isize) {
        let Counters { used, peak, .. } = &self.node.counters;
        let before = used.load(Relaxed);
        used.store(before.wrapping_add(bytes), Relaxed);
        let top = before.wrapping_add(high);
        if top as usize > self.node.peak() {
            unlikely();
            if reported(top) > 0 {
                peak.store(top, Relaxed);
            }
        }
        if S::Extras::IS_FULL && saturated(top) > self.node.limit() {
            let past_limit =
                reported(top).saturating_sub(reported(before).max(self.node.limit() as usize));
            self.tree.count_events(self.node.slot, |totals| &totals.forced_past_limit, past_limit);
        }
    }

    /// Adds to both counters, for an operation that went through no lease.
    #[inline(always)]
    pub fn add_directly(&mut self, held: isize, used: isize) {
        self.add_held(held);
        self.add_used(used, used);
        if let Some(leases) = &mut self.leases {
            leases.direct_operations = leases.direct_operations.saturating_sub(1);
        }
    }

    /// Starts the peak again from the usage.
    pub fn reset_peak(&mut self) {
        self.node.counters.peak.store(self.node.usage_with(0) as isize, Relaxed);
        self.node.watch().inspect(|watch| watch.reported_peak.store(0, Relaxed));
    }

    /// Counts and describes this tracker's refusal of `requested` bytes, while it holds `used`.
    #[inline(always)]
    pub fn refuse(&mut self, requested: isize, used: isize) -> Refusal {
        // With no bound, the request is bad input that the counters cannot hold, and is not counted.
        if self.node.bound() < CAPACITY {
            self.count_refusal();
        }
        Refusal { id: self.node.id(), requested, used, limit: self.node.limit() }
    }

    #[inline(always)]
    pub fn count_refusal(&mut self) {
        self.node.refusals.store(self.node.refusals().saturating_add(1), Relaxed);
        self.tree.count_events(self.node.slot, |totals| &totals.refusals, 1);
    }

    /// Forgets the figures of a tracker that is leaving its slot.
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        let Counters { held, used, peak, .. } = &self.node.counters;
        held.store(0, Relaxed);
        used.store(0, Relaxed);
        peak.store(0, Relaxed);
        self.node.refusals.store(0, Relaxed);
        self.update_overdrawn();
        if let Some(leases) = &mut self.leases {
            (leases.direct_operations, leases.has_been_near_limit) = (0, false);
        }
    }
}
