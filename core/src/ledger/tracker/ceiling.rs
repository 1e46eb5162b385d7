//! The ceiling, which bounds a group by arithmetic alone: no clock, no search, and no trust in victims.
//!
//! Between a group's limit and its ceiling lies a band. The further up the band the group is, the
//! less a piece of work may hold and still grow, so the largest growing work fails first:
//!
//! | Usage is up the band by | 0 | 1/4 | 1/2 | 3/4 | 1 |
//! |---|---|---|---|---|---|
//! | Growing work may hold, of the limit | all | 1/8 | 1/64 | 1/512, and none is admitted | nothing passes |
//!
//! No checkpoint passes above the ceiling. So whatever lies above the ceiling was taken in steps
//! that had already begun: one for each thread.

use super::Tracker;
use crate::ledger::port::Platform;
use crate::ledger::seam::{Seam, Verdict};

/// How often the share halves across the band.
const HALVINGS: usize = 12;

/// How full a group is.
#[derive(Clone, Copy)]
pub struct Gauge {
    pub used: usize,
    pub limit: usize,
    pub ceiling: usize,
}

impl Gauge {
    /// A tracker's gauge, whose ceiling is 5/4 of its limit.
    pub fn new(used: usize, limit: usize) -> Self {
        Self { used, limit, ceiling: limit.saturating_add(limit / 4) }
    }

    /// Whether work that has `held` bytes may take another step. `before` is what the work held at
    /// its last checkpoint, or `None` if the work is new.
    pub fn has_room(self, held: usize, before: Option<usize>) -> bool {
        let excess: usize = self.used.saturating_sub(self.limit);
        let halvings: usize = excess / ((self.ceiling - self.limit) / HALVINGS + 1);
        let is_within_share = || halvings == 0 || held <= self.limit >> halvings;
        self.used <= self.ceiling
            && match before {
                // The top of the band is left to work that is under way.
                None => halvings < HALVINGS * 3 / 4 && is_within_share(),
                Some(before) => held <= before || is_within_share(),
            }
    }
}

impl<P: Platform, S: Seam> Tracker<'_, P, S> {
    /// Judges a checkpoint by the tracker's own limit, and by each ancestor's ceiling.
    pub(crate) fn judge_by_ceiling(&self) -> Verdict {
        for group in self.lineage() {
            let Some(used) = group.usage_over_limit() else { continue };
            let gauge: Gauge = Gauge::new(used, group.account().limit() as usize);
            if group.id == self.id || !gauge.has_room(self.used(), None) {
                return Verdict::Stop(group.over_limit(used));
            }
        }
        Verdict::Go
    }
}
