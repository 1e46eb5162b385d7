//! Recall: taking leases back from other contexts' batches, without waiting for their owners.

use super::counter::Counter;
use super::lease::Leases;
use super::registry::Registry;
use super::seat::Seat;
use super::{Books, LevelOf, Tables};
use crate::platform::Platform;
use crate::tree::{Node, Table};

/// How many direct operations follow a recall that a limit forced. It bounds how often a tracker
/// at its limit recalls. Bounding the recalls themselves would refuse charges that fit.
const COOLING: u16 = 1024;

/// What a recall does about a batch whose lock is taken.
#[derive(Clone, Copy)]
pub enum Busy {
    Wait,
    Skip,
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// Publishes the leases on `level`, and lets none be granted until [`Self::thaw`]. Returns
    /// whether that was all of them.
    pub(super) fn freeze_and_recall(
        &self,
        registry: &mut Registry,
        level: LevelOf<'_, S>,
        busy: Busy,
    ) -> bool {
        let leases = self.tree.lock(level.node).lending.map_or(0, |mut lending| {
            #[cfg(feature = "audit")]
            {
                registry.recalls += u64::from(lending.leases > 0 && !lending.frozen);
            }
            lending.frozen = true;
            lending.leases
        });
        self.visit_leases(registry, level, leases, busy, |counter, leases, seat| {
            self.recall(counter, leases, seat);
        })
    }

    /// Visits the leases on a frozen tracker, which has at most `unvisited`. Returns whether it
    /// found them all.
    fn visit_leases(
        &self,
        registry: &Registry,
        level: LevelOf<'_, S>,
        mut unvisited: u32,
        busy: Busy,
        visit: impl Fn(&Counter, &mut Leases, Seat),
    ) -> bool {
        let mut has_skipped = false;
        for batch in self.started(registry) {
            if unvisited == 0 {
                break;
            }
            let leases = match busy {
                Busy::Wait => Some(batch.leases.lock(P::relax)),
                Busy::Skip => batch.leases.try_lock(),
            };
            has_skipped |= leases.is_none();
            if let Some(mut leases) = leases
                && let Some(seat) = leases.find(level)
            {
                visit(&batch.counter, &mut leases, seat);
                unvisited -= 1;
            }
        }
        unvisited == 0 || !has_skipped
    }

    /// Whether nothing has been published for `level` since it had had this many `settlements`.
    ///
    /// A recall can miss a free (B5), while the counters show a charge that came after that free.
    /// Whoever has seen the charge can see the free. So a reading that is too high stands only
    /// if a later recall of every lease found nothing new.
    pub(super) fn is_unchanged(&self, level: LevelOf<'_, S>, settlements: u32) -> bool {
        self.tree.lock(level.node).settlements() == settlements
    }

    /// Takes from a frozen tracker's recalled leases the windows that they kept for unseen frees
    /// (B6). Idle owners would leave them there, and every near miss would recall again.
    pub(super) fn dispel_doubt(&self, registry: &Registry, level: LevelOf<'_, S>) {
        let lending = self.tree.lock(level.node).lending;
        let leases = lending.filter(|it| it.refunds > 0).map_or(0, |it| it.leases);
        if leases == 0 || !self.platform.barrier() {
            return;
        }
        self.visit_leases(registry, level, leases, Busy::Skip, |counter, leases, seat| {
            // Only the holder of the ledger's lock recalls, so this was closed before the barrier.
            if leases.focus.recalled.contains(seat) {
                leases.fold(counter);
                leases.focus.rule_out_unseen_frees();
                self.publish_recalled(leases, seat);
            }
        });
    }

    pub(super) fn thaw(&self, level: LevelOf<'_, S>, near_limit: bool) {
        if let Some(mut lending) = self.tree.lock(level.node).lending {
            lending.frozen = false;
            if near_limit {
                (lending.cooling, lending.cautious) = (COOLING, true);
            }
        }
    }

    fn recall(&self, counter: &Counter, leases: &mut Leases, seat: Seat) {
        if !leases.focus.seats().contains(seat) {
            return self.settle(leases, seat);
        }
        let is_new = !leases.focus.recalled.contains(seat);
        if is_new {
            counter.close();
            leases.focus.recalled.insert(seat);
        }
        leases.fold(counter);
        let lease = leases.at(seat);
        if is_new || lease.pending != 0 || lease.high != 0 {
            self.publish_recalled(leases, seat);
        }
    }

    /// Publishes a lease that has to stay (B5).
    fn publish_recalled(&self, leases: &mut Leases, seat: Seat) {
        let refund = leases.focus.unseen_frees(seat);
        let lease = leases.at_mut(seat);
        lease.publish(&mut self.tree.lock(self.tree.node(lease.ticket.slot())), refund);
    }

    /// Publishes everything that any batch defers.
    pub fn recall_all(&self, registry: &Registry) {
        for batch in self.started(registry) {
            let mut leases = batch.leases.lock(P::relax);
            for seat in leases.taken {
                self.recall(&batch.counter, &mut leases, seat);
            }
            self.withdraw(&mut leases.share);
        }
    }

    /// Changes a setting that leases depend on, and recalls those granted under the old one.
    pub fn reconfigure(&self, level: LevelOf<'_, S>, change: impl FnOnce(&Node<S::Extras>)) {
        self.locked(|registry| {
            change(self.tree.lock(level.node).node);
            self.freeze_and_recall(registry, level, Busy::Wait);
            self.thaw(level, false);
        });
    }

    /// Finds a slot that only leases kept from being vacant, and ends them (promise 8).
    pub fn reclaim_slot(&self, registry: &mut Registry) -> Option<u32> {
        if !S::Batches::EXISTS {
            return None;
        }
        // A slot is tested for handles before its recall, which so sees every charge made to it.
        let mut abandoned = self.tree.occupied(0).filter(|level| level.is_abandoned());
        let found = abandoned.find(|level| {
            self.freeze_and_recall(registry, *level, Busy::Wait);
            if level.node.held() == 0 {
                // No block is left, so no free can be in flight either (B5).
                let leases = self.tree.lock(level.node).leases();
                self.visit_leases(registry, *level, leases, Busy::Wait, |_, leases, seat| {
                    self.settle(leases, seat);
                });
            }
            self.thaw(*level, false);
            self.tree.is_vacant(*level)
        });
        found.map(|level| level.slot)
    }
}
