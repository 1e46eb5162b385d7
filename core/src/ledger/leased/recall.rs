//! Recall: closing the leases on a tracker, so that its account's `used` is the true usage.
//!
//! A recall never waits for a table's thread to answer, since a kernel's other CPU may be spinning
//! with interrupts off. And the fast path has no fence. So one walk over the leases can miss a free,
//! and yet see a charge that came after that free:
//!
//! ```text
//! other threads                           the recall
//!                                         reads table A
//! A stores a free, and tells B
//! B charges the same bytes
//!                                         reads table B: the node shows both blocks
//! ```
//!
//! Once the recall has seen the charge, a second walk is sure to see the free. So a request is refused
//! only if a whole walk, begun after the request last failed, changes nothing in the node. The node's
//! `version` tells whether anything changed.

use core::iter::successors;

use super::fork_gate::Pass;
use super::leases::Leases;
use super::node::{DEFAULT_CAP, Failure, LockedNode, Test};
use super::peak::Delta;
use super::table::{Lease, Slot, Standing};
use super::window::Window;
use super::{Leased, Tables};
use crate::ledger::base::sync::{Relaxed, SeqCst, fence};
use crate::ledger::form::{MAX_DEPTH, State};
use crate::ledger::port::{KillsDeferred, Platform};

/// After a recall near its limit, a node gives no window for this many renewals. Otherwise a full
/// tracker would recall at every request.
pub const COOLDOWN: u16 = if cfg!(loom) { 0 } else { 256 };

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// Recalls and calls `retry`, until a change is made or has certainly failed. Unless the platform
    /// is exclusive, the caller is outside `with_context`, so a kernel takes interrupts between two tables.
    pub(super) fn resolve(
        &self,
        mut failure: Failure,
        test: Test,
        mut retry: impl FnMut(&Pass<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if failure.doubt.is_none() {
            return Err(failure);
        }
        let (_deferred, pass) = (KillsDeferred::on(&self.platform), self.enter_gate());
        let mut recall: Recall<'_, P, D, T> = Recall::new(self, &pass);
        while let Some(version) = failure.doubt {
            let stands: Option<bool> = recall.close_leases(failure.id, |node| {
                if node.version != version {
                    // One huge request must not slow the others down where they have plenty of room.
                    node.cooldown = if node.room() < DEFAULT_CAP { COOLDOWN } else { 0 };
                } else if test == Test::Forced {
                    node.overdraw(failure.refusal.requested);
                }
                node.version == version && test != Test::Forced
            });
            if stands == Some(true) {
                break;
            }
            let Err(again) = retry(&pass) else { return Ok(()) };
            failure = again;
        }
        Err(failure)
    }
}

/// The recall of some trackers on one path. Their nodes give no window until it is dropped.
pub struct Recall<'l, P: Platform, D: State, T: Tables> {
    ledger: &'l Leased<P, D, T>,
    /// By depth, the index of each node that is being recalled.
    marked: [Option<u32>; MAX_DEPTH + 1],
}

impl<'l, P: Platform, D: State, T: Tables> Recall<'l, P, D, T> {
    /// The caller has passed the fork gate, and holds no lock when it calls a method or drops this.
    pub fn new(ledger: &'l Leased<P, D, T>, _: &'l Pass<'_>) -> Self {
        Self { ledger, marked: [None; MAX_DEPTH + 1] }
    }

    /// Recalls every lease on `id` and beneath it, and then runs `f` on the tracker's node. Returns
    /// `None` if the tracker has no node.
    pub fn close_leases<R>(
        &mut self,
        id: u32,
        f: impl FnOnce(&mut LockedNode<'_, P, D, T>) -> R,
    ) -> Option<R> {
        let ledger: &Leased<P, D, T> = self.ledger;
        let (index, displaced) = ledger.platform.with_context(|_| {
            let (index, mut node) = ledger.try_lock_node(id)?;
            let before =
                self.marked.get_mut(usize::from(node.node.account.depth()))?.replace(index);
            node.recalls += u32::from(before != Some(index));
            Some((index, before.filter(|before| *before != index)))
        })?;
        // Only a stale id can lead one recall to two trackers of one depth.
        displaced.inspect(|index| self.unmark(*index));
        ledger.visit_holders(index, |leases, slot| leases.recall(slot));
        Some(ledger.platform.with_context(|_| f(&mut ledger.lock_node(ledger.node_at(index)))))
    }

    fn unmark(&self, index: u32) {
        self.ledger.platform.with_context(|_| {
            let mut node = self.ledger.lock_node(self.ledger.node_at(index));
            node.recalls -= 1;
            node.is_overdrawn &= node.recalls > 0 || node.room() < 0;
            self.ledger.review(index, node, None);
        });
    }
}

impl<P: Platform, D: State, T: Tables> Drop for Recall<'_, P, D, T> {
    fn drop(&mut self) {
        self.marked.iter().rev().flatten().for_each(|index| self.unmark(*index));
    }
}

impl<P: Platform, D: State, T: Tables> Leases<'_, P, D, T> {
    fn recall(&mut self, slot: Slot) {
        if self[slot].standing == Standing::Open {
            self[slot].next_recalled = core::mem::replace(&mut self.state.first_recalled, slot);
            self.table.needs_attention.store(true, Relaxed);
            // SeqCst: partner of the fence in `Table::is_validated`.
            fence(SeqCst);
            if self[slot].parent == Slot::NONE {
                // The thread may be idle, and would keep its share of the budget from the others.
                self.cover(Window::NONE);
            }
        }
        self.close_and_report(slot);
    }

    /// Closes a lease and those beneath it, and reports their counts to their nodes. Returns the frees
    /// and the charges among those counts that are not yet propagated, since only the table's thread
    /// may propagate them.
    fn close_and_report(&mut self, slot: Slot) -> (isize, Delta) {
        if self[slot].standing == Standing::Open {
            self.counter(slot).close();
        }
        let own: Delta = self.counter(slot).delta();
        let (mut frees, mut charges) =
            if own.has_charge() { (0, own) } else { (own.net, Delta::ZERO) };
        let mut next: Slot = self[slot].first_child;
        while let Some(child) = next.some() {
            let (child_frees, child_charges) = self.close_and_report(child);
            (frees, charges) = (frees + child_frees, charges.then(child_charges));
            next = self[child].next_sibling;
        }
        let Lease { subtree, reported, window, standing, .. } = self[slot];
        let total: Delta = subtree.then(Delta::without_charge(frees)).then(charges);
        let (news, old_window): (Delta, Window) = match standing {
            Standing::Open => (total, window),
            Standing::Recalled if total.net != reported => {
                (Delta::step(total.net - reported), window.after_recall())
            }
            _ => return (frees, charges),
        };
        let mut node = self.lock_node(slot);
        node.add(news);
        node.replace_window(old_window, window.after_recall());
        (self[slot].reported, self[slot].standing) = (total.net, Standing::Recalled);
        (frees, charges)
    }

    /// The counts at and beneath the lease on `id` that the tracker's node does not include.
    pub fn unreported(&self, id: u32) -> Option<isize> {
        let slot: Slot = self.find(id).filter(|slot| self[*slot].standing != Standing::Detached)?;
        let Lease { subtree, reported, standing, .. } = self[slot];
        let known: isize = if standing == Standing::Open { 0 } else { reported };
        Some(subtree.net + self.unpropagated(slot) - known)
    }

    /// The counts at and beneath a lease that are not yet propagated.
    fn unpropagated(&self, slot: Slot) -> isize {
        let children =
            successors(self[slot].first_child.some(), |it| self[*it].next_sibling.some());
        self.counter(slot).delta().net
            + children.map(|child| self.unpropagated(child)).sum::<isize>()
    }
}
