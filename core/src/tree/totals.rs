//! Counts of events, which outlast the trackers that they happened to.

use core::ops::AddAssign;

use super::{Extras, NodeRef, Tables, Tree};
use crate::platform::Platform;
use crate::sync::{AtomicUsize, Relaxed, impl_empty};

/// What has happened to a tracker and its descendants, past and present. The counts only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Charges that were refused.
    pub refusals: usize,
    /// How often a tracker was cancelled, or stopped for a shortage. Finishing one does not count.
    pub cancellations: usize,
    /// How often a checkpoint found that a tracker had gone over its limit, or a tracker began to
    /// overflow.
    pub overruns: usize,
    /// Checkpoints that failed with [`OverLimit`](crate::Error::OverLimit), for a limit in here.
    pub failed_checkpoints: usize,
    /// How far forced charges have taken usage past a limit, summed over every occasion and
    /// limit. It is counted as batches are flushed.
    pub forced_past_limit: usize,
}

/// Each count saturates.
impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.refusals = self.refusals.saturating_add(other.refusals);
        self.cancellations = self.cancellations.saturating_add(other.cancellations);
        self.overruns = self.overruns.saturating_add(other.overruns);
        self.failed_checkpoints = self.failed_checkpoints.saturating_add(other.failed_checkpoints);
        self.forced_past_limit = self.forced_past_limit.saturating_add(other.forced_past_limit);
    }
}

/// A node's [`Totals`]. An event is added to every ancestor as it happens, so that reading them
/// visits no descendant. They guard nothing else, so they need no ordering.
pub struct AtomicTotals {
    pub refusals: AtomicUsize,
    pub cancellations: AtomicUsize,
    pub overruns: AtomicUsize,
    pub failed_checkpoints: AtomicUsize,
    pub forced_past_limit: AtomicUsize,
}
impl_empty!([] AtomicTotals { refusals, cancellations, overruns, failed_checkpoints, forced_past_limit });

impl AtomicTotals {
    fn counts(&self) -> [&AtomicUsize; 5] {
        [
            &self.refusals,
            &self.cancellations,
            &self.overruns,
            &self.failed_checkpoints,
            &self.forced_past_limit,
        ]
    }

    pub(super) fn reset(&self) {
        self.counts().iter().for_each(|count| count.store(0, Relaxed));
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// Adds `events` to one of the totals of the node in `slot`, and of its ancestors.
    #[inline(always)]
    pub(super) fn count_events(
        &self,
        slot: u32,
        which: fn(&AtomicTotals) -> &AtomicUsize,
        events: usize,
    ) {
        if S::Extras::IS_FULL && events > 0 {
            self.add_to_totals(slot, which, events);
        }
    }

    #[cold]
    fn add_to_totals(&self, slot: u32, which: fn(&AtomicTotals) -> &AtomicUsize, events: usize) {
        for full in self.path_from_slot(slot).filter_map(|at| at.node.extras.full()) {
            _ = which(&full.totals)
                .fetch_update(Relaxed, Relaxed, |sum| Some(sum.saturating_add(events)));
        }
    }

    /// The events at and beneath `top`. Firmware stores no totals, and adds up its present trackers.
    pub fn totals(&self, top: NodeRef<'_, S>) -> Totals {
        if let Some(full) = top.extras.full() {
            let [refusals, cancellations, overruns, failed_checkpoints, forced_past_limit] =
                full.totals.counts().map(|count| count.load(Relaxed));
            return Totals {
                refusals,
                cancellations,
                overruns,
                failed_checkpoints,
                forced_past_limit,
            };
        }
        self.subtree(top).fold(Totals::default(), |mut sum, node| {
            let [cancellations, overruns, failed_checkpoints] = node.standing.counts();
            sum += Totals {
                refusals: node.refusals(),
                cancellations,
                overruns,
                failed_checkpoints,
                forced_past_limit: 0,
            };
            sum
        })
    }
}
