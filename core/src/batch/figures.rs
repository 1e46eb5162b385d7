//! Exact readings, which add what the batches defer.

use super::{Books, LevelOf, Tables};
use crate::platform::Platform;
use crate::tree::{Table, Verdict};

impl<P: Platform, S: Tables> Books<P, S> {
    /// The published usage of `level`, and what the batches defer for it. Also brings its peak up
    /// to date.
    ///
    /// It leaves the batches alone, unless one publishes while they are being added up.
    pub fn sum(&self, level: LevelOf<'_, S>) -> (isize, isize) {
        if !S::Batches::EXISTS {
            return (level.node.used(), 0);
        }
        self.locked(|registry| {
            let before = match self.tree.lock(level.node).lending {
                Some(lending) if lending.leases > 0 => lending.settlements,
                _ => return (level.node.used(), 0),
            };
            let (mut pending, mut high): (isize, isize) = (0, 0);
            for batch in self.started(registry) {
                let leases = batch.leases.lock(P::relax);
                let Some(seat) = leases.find(level) else { continue };
                let (moved, top) = if leases.focus.path.contains(seat) {
                    leases.focus.unfolded(batch.counter.count(), batch.counter.mark())
                } else {
                    (0, 0)
                };
                let lease = leases.at(seat);
                pending = pending.wrapping_add(lease.pending + moved);
                high = high.max(lease.high).max(lease.pending + top);
            }
            let mut entry = self.tree.lock(level.node);
            if entry.lending.as_ref().is_some_and(|lending| lending.settlements == before) {
                let used = level.node.used();
                entry.raise_peak(used.wrapping_add(high.max(pending)));
                return (used, pending);
            }
            drop(entry);
            self.freeze_and_recall(registry, level);
            let used = level.node.used();
            self.thaw(level, false);
            (used, 0)
        })
    }

    pub fn used_exact(&self, level: LevelOf<'_, S>) -> isize {
        let (used, deferred) = self.sum(level);
        used.wrapping_add(deferred)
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
            used = self.locked(|registry| {
                self.freeze_and_recall(registry, level);
                let used = level.node.used();
                self.thaw(level, true);
                used
            });
        }
        (verdict != Verdict::Fits && used > level.node.limit()).then_some(used)
    }
}
