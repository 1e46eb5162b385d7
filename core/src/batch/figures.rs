//! Exact readings, which add what the batches defer.

use super::lease::Movement;
use super::recall::Busy;
use super::registry::Registry;
use super::{Books, LevelOf, Tables};
use crate::platform::Platform;
use crate::tree::{Table, Verdict};

/// A tracker's published usage, and what the batches add to it.
pub struct Sum {
    pub used: isize,
    pub pending: isize,
    /// The most that any one of them had pending.
    high: isize,
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// It leaves the batches alone, unless one publishes while they are being added up.
    pub fn sum(&self, level: LevelOf<'_, S>) -> Sum {
        let published = || Sum { used: level.node.used(), pending: 0, high: 0 };
        if !S::Batches::EXISTS {
            return published();
        }
        self.locked(|registry| {
            let before = match self.tree.lock(level.node).lending {
                Some(lending) if lending.leases > 0 => lending.settlements,
                _ => return published(),
            };
            let (mut pending, mut high): (isize, isize) = (0, 0);
            for batch in self.started(registry) {
                let leases = batch.leases.lock(P::relax);
                let Some(seat) = leases.find(level) else { continue };
                let Movement { net, top } = leases.focus.unfolded(seat, batch.counter.read());
                let lease = leases.at(seat);
                pending = pending.wrapping_add(lease.pending + net);
                high = high.max(lease.high).max(lease.pending + top);
            }
            let entry = self.tree.lock(level.node);
            if entry.settlements() == before {
                return Sum { pending, high, ..published() };
            }
            drop(entry);
            Sum { used: self.recalled_usage(registry, level), pending: 0, high: 0 }
        })
    }

    /// The batches are read at different moments, so their sum may never have been true. It only
    /// says whether they must be recalled to bring the peak up to date (promise 6).
    pub fn peak(&self, level: LevelOf<'_, S>) -> isize {
        let Sum { used, pending, high } = self.sum(level);
        if S::Batches::EXISTS && used.wrapping_add(high.max(pending)) > level.node.peak() {
            self.locked(|registry| self.recalled_usage(registry, level));
        }
        level.node.peak()
    }

    fn recalled_usage(&self, registry: &mut Registry, level: LevelOf<'_, S>) -> isize {
        self.freeze_and_recall(registry, level, Busy::Wait);
        let used = level.node.used();
        self.thaw(level, false);
        used
    }

    /// The same where a limit hangs on the answer, so that one over the limit must be certain.
    fn usage_near_limit(&self, registry: &mut Registry, level: LevelOf<'_, S>) -> isize {
        let used = loop {
            let entry = self.tree.lock(level.node);
            let (before, settlements) = (entry.node.used(), entry.settlements());
            drop(entry);
            self.freeze_and_recall(registry, level, Busy::Wait);
            let used = level.node.used();
            if used <= level.node.limit() {
                break used;
            }
            if self.is_unchanged(level, settlements) {
                self.dispel_doubt(registry, level);
                break before;
            }
        };
        self.thaw(level, true);
        used
    }

    /// The usage of `level`, if that is more than its limit.
    #[inline]
    pub fn over_limit(&self, level: LevelOf<'_, S>) -> Option<isize> {
        if level.node.held() > level.node.limit() { self.confirm_over_limit(level) } else { None }
    }

    #[cold]
    fn confirm_over_limit(&self, level: LevelOf<'_, S>) -> Option<isize> {
        let (verdict, mut used) = self.with_settled(level, |entry| {
            (entry.verdict(0, level.node.limit(), false), entry.node.used())
        });
        if verdict == Verdict::Unsure {
            used = self.locked(|registry| self.usage_near_limit(registry, level));
        }
        (verdict != Verdict::Fits && used > level.node.limit()).then_some(used)
    }
}
