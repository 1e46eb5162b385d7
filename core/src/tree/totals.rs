//! Counts of events that outlast the trackers they happened to.

use core::ops::AddAssign;

use super::{Extras, Node, Rooted, Tree};
use crate::platform::Platform;
use crate::sync::{AtomicUsize, Relaxed, impl_empty};

/// What has happened to a tracker and its descendants, past and present. The counts only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Charges that were refused.
    pub refusals: usize,
    /// Trackers that were cancelled.
    pub cancellations: usize,
    /// How far forced charges have taken usage past a limit, summed over every occasion and
    /// limit. It is counted as batches publish.
    pub forced_past_limit: usize,
}

/// Each count saturates.
impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.refusals = self.refusals.saturating_add(other.refusals);
        self.cancellations = self.cancellations.saturating_add(other.cancellations);
        self.forced_past_limit = self.forced_past_limit.saturating_add(other.forced_past_limit);
    }
}

impl Totals {
    fn plus(mut self, other: Self) -> Self {
        self += other;
        self
    }
}

/// The totals of the descendants whose slots were reused, under the ledger's lock.
pub struct Inherited([AtomicUsize; 3]);
impl_empty!([] Inherited = Self(crate::sync::empty!()));

impl Inherited {
    fn get(&self) -> Totals {
        let [refusals, cancellations, forced_past_limit] =
            self.0.each_ref().map(|n| n.load(Relaxed));
        Totals { refusals, cancellations, forced_past_limit }
    }

    fn set(&self, totals: Totals) {
        let counts = [totals.refusals, totals.cancellations, totals.forced_past_limit];
        self.0.iter().zip(counts).for_each(|(place, count)| place.store(count, Relaxed));
    }
}

impl<X: Extras> Node<X> {
    /// The events of this slot's tracker, and those that it inherited.
    pub fn totals(&self) -> Totals {
        let full = self.extras.full();
        let own = Totals {
            refusals: self.refusals(),
            cancellations: self.cause().is_some().into(),
            forced_past_limit: full.map_or(0, |full| full.forced_past_limit.load(Relaxed)),
        };
        full.map_or(own, |full| own.plus(full.inherited.get()))
    }

    /// Hands the totals to the parent, before the slot is reused.
    pub(super) fn bequeath(&self, parent: &Self) {
        if let (Some(own), Some(heir)) = (self.extras.full(), parent.extras.full())
            && let totals = self.totals()
            && totals != Totals::default()
        {
            heir.inherited.set(heir.inherited.get().plus(totals));
            own.inherited.set(Totals::default());
        }
    }
}

impl<P: Platform, X: Extras, T: Rooted<Item = Node<X>>> Tree<P, T> {
    /// The totals at and beneath `slot`. The caller holds the ledger's lock.
    pub fn totals(&self, slot: u32) -> Totals {
        let within = self.occupied(0).filter(|level| self.is_within(level.slot, slot));
        within.fold(Totals::default(), |sum, level| sum.plus(level.node.totals()))
    }
}
