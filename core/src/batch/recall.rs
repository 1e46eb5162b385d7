//! Recall: taking leases back from other contexts' batches, so that a node's figures are the truth.
//!
//! A recall marks the node, so that no lease on it is granted, and then locks each batch in turn.
//! It closes the counter's window, flushes the counter and the lease, and takes the lease's charge
//! window out of `held`. It never waits for the batch's owner to answer: an inter-processor
//! interrupt would deadlock against a CPU that spins with interrupts masked.
//!
//! The owner's fast path takes no lock and no fence, so one operation can slip past (B5):
//!
//! ```text
//! the owner                               a recall
//! finds room in the counter's window
//!                                         closes the window
//!                                         reads the counter, and flushes it
//! stores the new count
//! ```
//!
//! A forced charge that is missed so counts from the owner's next operation, checkpoint or scope
//! exit (promise 3). For a free, the lease stays with a free window as wide as the counter's was.
//! The node's usage is then still in doubt by that much, so the next close call recalls again.

use super::counter::Counter;
use super::lease::{Leases, Movement};
use super::lease_key::LeaseIndex;
use super::{BatchTables, Batching};
use crate::charging::Usage;
use crate::platform::Platform;
use crate::tree::{LockedNode, NodeRef, Slots, Tables};

/// How many direct operations follow a recall that a limit forced. It bounds how often a tracker
/// at its limit recalls. Bounding the recalls themselves would refuse charges that fit.
const DIRECT_AFTER_RECALL: u16 = 1024;

/// What a recall does about a batch whose lock is taken.
#[derive(Clone, Copy)]
enum IfLocked {
    Wait,
    Skip,
}

/// A node whose answer depends on what the batches defer.
pub struct Doubt {
    slot: u32,
    /// How often its leases had been flushed when it was asked.
    flushes: u32,
}

impl Doubt {
    pub fn about<P: Platform, S: Tables>(locked: &LockedNode<'_, P, S>) -> Self {
        Self { slot: locked.node.slot, flushes: locked.flushes() }
    }
}

impl<P: Platform, S: BatchTables> Batching<P, S> {
    /// Calls `ask` about the path of the tracker `id` until it has an answer, and recalls each node
    /// that it is in doubt about. `ask` is given a bit for each depth at which `held` is the truth.
    ///
    /// One recall does not make it so, since it can miss a free and yet see a later charge:
    ///
    /// ```text
    /// other contexts                          the recall
    ///                                         flushes batch A
    /// A frees 30 bytes (B5), and tells B
    /// B charges 30 bytes
    ///                                         flushes batch B: the node shows both blocks
    /// ```
    ///
    /// Whoever has seen the charge can see the free. So a node counts as recalled only once a
    /// further recall of all its leases has flushed nothing new.
    pub(super) fn recall_until_stable<R>(
        &self,
        id: u32,
        mut ask: impl FnMut(u32) -> Result<R, Doubt>,
    ) -> R {
        let ledger_lock = self.tree.lock_ledger();
        let (mut marked_depths, mut recalled_depths): (u32, u32) = (0, 0);
        let answer = loop {
            let doubt = match ask(recalled_depths) {
                Ok(answer) => break answer,
                Err(doubt) => doubt,
            };
            let node = self.tree.at_slot(doubt.slot);
            let depth = 1 << node.depth;
            // An owner that was preempted can keep its lock for long, and what the other batches
            // give back is usually enough. So only later recalls wait.
            let if_locked =
                if marked_depths & depth == 0 { IfLocked::Skip } else { IfLocked::Wait };
            marked_depths |= depth;
            if self.begin_recall(&ledger_lock, node, if_locked)
                && self.tree.lock(node).flushes() == doubt.flushes
            {
                recalled_depths |= depth;
            }
        };
        for node in self.tree.path(id).filter(|node| marked_depths >> node.depth & 1 != 0) {
            self.end_recall(node, true);
        }
        answer
    }

    /// See [`Deferring::with_recalled`](crate::charging::Deferring::with_recalled).
    pub(super) fn recall_once<R>(
        &self,
        ledger_lock: &Slots,
        node: NodeRef<'_, S>,
        f: impl FnOnce() -> R,
    ) -> R {
        self.begin_recall(ledger_lock, node, IfLocked::Wait);
        let result = f();
        self.end_recall(node, false);
        result
    }

    /// Recalls the leases on `node`, and lets none be granted until [`Self::end_recall`]. Returns
    /// whether it reached them all.
    fn begin_recall(&self, ledger_lock: &Slots, node: NodeRef<'_, S>, if_locked: IfLocked) -> bool {
        let count = self.tree.lock(node).leases.map_or(0, |mut all| {
            #[cfg(feature = "audit")]
            self.pool.count_recall(all.count > 0 && !all.is_being_recalled);
            all.is_being_recalled = true;
            all.count
        });
        self.visit_leases(ledger_lock, node, count, if_locked, |counter, leases, index| {
            self.recall_lease(counter, leases, index);
        })
    }

    fn end_recall(&self, node: NodeRef<'_, S>, was_near_limit: bool) {
        if let Some(mut all) = self.tree.lock(node).leases {
            all.is_being_recalled = false;
            if was_near_limit {
                (all.direct_operations, all.has_been_near_limit) = (DIRECT_AFTER_RECALL, true);
            }
        }
    }

    /// Visits the leases on `node`, of which there are at most `unvisited`, each under its batch's
    /// lock. It recalls every tally on the way. Returns whether it reached them all.
    #[inline(always)]
    fn visit_leases(
        &self,
        ledger_lock: &Slots,
        node: NodeRef<'_, S>,
        mut unvisited: u32,
        if_locked: IfLocked,
        mut visit: impl FnMut(&Counter, &mut Leases, LeaseIndex),
    ) -> bool {
        let mut has_skipped = false;
        for batch in self.started(ledger_lock) {
            if unvisited == 0 {
                break;
            }
            let leases = match if_locked {
                IfLocked::Wait => Some(batch.leases.lock(P::relax)),
                IfLocked::Skip => batch.leases.try_lock(),
            };
            has_skipped |= leases.is_none();
            let Some(mut leases) = leases else { continue };
            self.recall_tallies(&batch.counter, &mut leases);
            if let Some(index) = leases.find(node) {
                visit(&batch.counter, &mut leases, index);
                unvisited -= 1;
            }
        }
        unvisited == 0 || !has_skipped
    }

    /// Flushes one lease of another context's batch, and ends it unless B5 says that it must stay.
    pub(super) fn recall_lease(&self, counter: &Counter, leases: &mut Leases, index: LeaseIndex) {
        if !leases.counted.leases().contains(index) {
            return leases.end(&self.tree, index);
        }
        let is_first_recall = !leases.counted.recalled.contains(index);
        if is_first_recall {
            counter.close();
            leases.counted.recalled.insert(index);
        }
        leases.flush_counter(&self.tree, counter);
        let free_window = leases.counted.most_unseen_frees(index);
        let lease = leases.at_mut(index);
        // A flush of nothing would look like news to `recall_until_stable`.
        if is_first_recall || lease.deferred != 0 || lease.high != 0 {
            lease.flush(&mut self.tree.lock(self.tree.at_slot(lease.slot)), 0, free_window);
        }
    }

    /// See [`Deferring::end_leases`](crate::charging::Deferring::end_leases). The tracker has no
    /// handle, so the recall sees every charge that was made to it.
    pub(super) fn end_dropped_leases(&self, ledger_lock: &Slots, dropped: NodeRef<'_, S>) {
        self.recall_once(ledger_lock, dropped, || {
            // With no block left, no free can be in flight, so even B5's leases can end.
            if dropped.held() <= 0 {
                let count = self.tree.lock(dropped).lease_count();
                self.visit_leases(
                    ledger_lock,
                    dropped,
                    count,
                    IfLocked::Wait,
                    |_, leases, index| {
                        leases.end(&self.tree, index);
                    },
                );
            }
        });
    }

    /// Adds up what the batches defer for `node`. It recalls only if one is flushed meanwhile, and
    /// so might be counted twice or not at all.
    pub(super) fn add_up(&self, ledger_lock: &Slots, node: NodeRef<'_, S>) -> Usage {
        let flushed = || Usage { exact: node.usage_with(0), ..Usage::default() };
        let flushes = match self.tree.lock(node).leases {
            Some(all) if all.count > 0 => all.flushes,
            _ => return flushed(),
        };
        let (mut deferred, mut highest): (isize, isize) = (0, 0);
        self.visit_leases(ledger_lock, node, u32::MAX, IfLocked::Wait, |counter, leases, index| {
            let Movement { net, high } = leases.counted.unflushed(index, counter.read());
            let lease = leases.at(index);
            deferred = deferred.wrapping_add(lease.deferred + net);
            highest = highest.max(lease.high).max(lease.deferred + high);
        });
        let locked = self.tree.lock(node);
        if locked.flushes() == flushes {
            // The batches were read at different moments, so this may never have been the usage.
            let may_hide_peak = node.usage_with(highest.max(deferred)) > node.peak();
            return Usage { exact: node.usage_with(deferred), deferred, may_hide_peak };
        }
        drop(locked);
        self.recall_once(ledger_lock, node, flushed)
    }
}
