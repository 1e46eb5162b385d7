//! One tracker's counters, under its lock.
//!
//! Batches hold *leases* on a tracker, each a window within which it may defer bytes. So true
//! usage lies between `used - refunds` and `held`, and most decisions need only those two.

use super::{Extras, Node, Table};
use crate::sync::{AtomicIsize, Guard, Relaxed, impl_empty};

/// What a tracker knows of the leases on it.
pub struct Lending {
    /// The sum of what each lease may defer of frees.
    pub refunds: isize,
    pub leases: u32,
    /// Counts settlements, so that a reader of the batches can tell that it raced with one.
    pub settlements: u32,
    /// How many more direct charges and credits must pass before leases are granted again.
    pub cooling: u16,
    /// A recall is under way, and no lease may be granted or widened.
    pub frozen: bool,
    /// The limit has forced a recall before, so windows start small.
    pub cautious: bool,
    /// How often the tracker's lock was taken, which writes its cache line.
    #[cfg_attr(not(feature = "audit"), allow(dead_code))]
    pub visits: Visits,
}
impl_empty!([] Lending { refunds, leases, settlements, cooling, frozen, cautious, visits });

#[cfg(feature = "audit")]
type Visits = u32;
#[cfg(not(feature = "audit"))]
type Visits = ();

/// Whether more bytes fit under a tracker's limit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Fits,
    /// They do not, and the tracker holds about this much.
    Exceeds(isize),
    /// It depends on what the batches hold.
    Unsure,
}

/// Exclusive access to one tracker's counters (T2).
///
/// The arithmetic wraps, since nothing here may panic (promise 7).
pub struct Entry<'t, X: Extras> {
    pub node: &'t Node<X>,
    /// `None` in a ledger without batches.
    pub lending: Option<Guard<'t, Lending>>,
}

#[inline]
fn add(counter: &AtomicIsize, bytes: isize) -> isize {
    let sum = counter.load(Relaxed).wrapping_add(bytes);
    counter.store(sum, Relaxed);
    sum
}

impl<'t, X: Extras> Entry<'t, X> {
    #[inline]
    pub(super) fn lock(node: &'t Node<X>, relax: impl Fn(u32)) -> Self {
        let lending = node.lending.get(0).map(|lending| lending.lock(relax));
        #[cfg(feature = "audit")]
        let lending = lending.map(|mut lending| {
            lending.visits = lending.visits.wrapping_add(1);
            lending
        });
        Self { node, lending }
    }

    #[inline]
    pub fn leases(&self) -> u32 {
        self.lending.as_ref().map_or(0, |lending| lending.leases)
    }

    pub fn settlements(&self) -> u32 {
        self.lending.as_ref().map_or(0, |lending| lending.settlements)
    }

    /// Whether `bytes` more fit under `bound`. `recalled` says that the caller has frozen the
    /// tracker and taken what it can from the leases, so that `held` stands for the truth.
    #[inline]
    pub fn verdict(&self, bytes: isize, bound: isize, recalled: bool) -> Verdict {
        let node = self.node;
        if bytes <= bound.saturating_sub(node.held()) {
            return Verdict::Fits;
        }
        match &self.lending {
            Some(lending) if lending.leases > 0 && !recalled => {
                let least = node.used().wrapping_sub(lending.refunds).max(0);
                if bytes <= bound.saturating_sub(least) {
                    Verdict::Unsure
                } else {
                    Verdict::Exceeds(node.used().max(0))
                }
            }
            _ => Verdict::Exceeds(node.held()),
        }
    }

    /// Sets room aside, or gives it back if `bytes` is negative.
    #[inline]
    pub fn hold(&mut self, bytes: isize) {
        add(&self.node.held, bytes);
        self.node.update_overdrawn();
    }

    /// The same if there is room for them. Returns whether there was.
    #[inline(always)]
    pub fn try_hold(&mut self, bytes: isize) -> bool {
        let held = self.node.held();
        let fits = bytes <= self.node.bound().wrapping_sub(held);
        if fits {
            self.node.held.store(held.wrapping_add(bytes), Relaxed);
        }
        fits
    }

    /// Publishes `bytes`, for which room is already held. On the way they were as much as `high`.
    #[inline]
    pub fn spend(&mut self, bytes: isize, high: isize) {
        let before = self.node.used();
        let top = before.wrapping_add(high);
        self.node.used.store(before.wrapping_add(bytes), Relaxed);
        self.raise_peak(top);
        if let Some(full) = self.node.extras.full()
            && let excess @ 1.. = top.saturating_sub(self.node.limit().max(before))
        {
            let excess = excess as usize;
            let total = &full.forced_past_limit;
            total.store(total.load(Relaxed).saturating_add(excess), Relaxed);
        }
    }

    /// Publishes `bytes` that went through no lease.
    #[inline]
    pub fn post(&mut self, bytes: isize, reserved: bool) {
        if !reserved {
            self.hold(bytes);
        }
        self.spend(bytes, bytes);
        if let Some(lending) = &mut self.lending {
            lending.cooling = lending.cooling.saturating_sub(1);
        }
    }

    #[inline]
    fn raise_peak(&mut self, bytes: isize) {
        if bytes > self.node.peak() {
            self.node.peak.store(bytes, Relaxed);
        }
    }

    pub fn count_refusal(&mut self) {
        self.node.refusals.store(self.node.refusals().saturating_add(1), Relaxed);
    }

    /// Forgets the history of the slot's last tracker.
    pub(super) fn reset(&mut self) {
        self.node.peak.store(0, Relaxed);
        self.node.refusals.store(0, Relaxed);
        if let Some(lending) = &mut self.lending {
            (lending.cooling, lending.cautious) = (0, false);
        }
    }
}
