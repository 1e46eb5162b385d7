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
const COOLING: u32 = 1024;

impl<P: Platform, S: Tables> Books<P, S> {
    /// Publishes every lease on `level`, and lets none be granted until [`Self::thaw`].
    pub(super) fn freeze_and_recall(&self, registry: &mut Registry, level: LevelOf<'_, S>) {
        let mut unvisited = self.tree.lock(level.node).lending.map_or(0, |mut lending| {
            lending.frozen = true;
            lending.leases
        });
        #[cfg(feature = "audit")]
        {
            registry.recalls += u64::from(unvisited > 0);
        }
        for batch in self.started(registry) {
            if unvisited == 0 {
                break;
            }
            let mut leases = batch.leases.lock(P::relax);
            if let Some(seat) = leases.find(level) {
                self.recall(&batch.counter, &mut leases, seat);
                unvisited -= 1;
            }
        }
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
        if !leases.focus.path.contains(seat) {
            return self.settle(leases, seat);
        }
        counter.close();
        let unseen_free = leases.fold(counter) - leases.focus.lowest; // B5
        leases.focus.recalled.insert(seat);
        let lease = leases.at_mut(seat);
        lease.publish(&mut self.tree.lock(self.tree.node(lease.ticket.slot())), unseen_free);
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
            self.freeze_and_recall(registry, level);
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
            self.freeze_and_recall(registry, *level);
            if level.node.held() == 0 {
                // No block is left, so no free can be in flight either (B5).
                for batch in self.started(registry) {
                    let mut leases = batch.leases.lock(P::relax);
                    if let Some(seat) = leases.find(*level) {
                        self.end_recalled(&mut leases, seat);
                    }
                }
            }
            self.thaw(*level, false);
            self.tree.is_vacant(*level)
        });
        found.map(|level| level.slot)
    }

    /// Ends a recalled lease for its owner, with the others on the same path.
    fn end_recalled(&self, leases: &mut Leases, seat: Seat) {
        self.settle(leases, seat);
        for other in leases.focus.recalled {
            self.settle(leases, other);
        }
    }
}
