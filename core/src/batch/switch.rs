//! What a batch does when its context changes scope.
//!
//! It flushes the lease on the tracker that is left, so that the next thread to enter that scope
//! starts from the truth (promise 6), and opens the counter for the next. Every lease stays, so
//! coming back is cheap, and no ancestor's cache line is written.

use super::lease::Movement;
use super::lease_key::{LeaseIndex, LeaseKey};
use super::locked::LockedBatch;
use super::{BatchTables, Batching, LeasesGuard, OwnBatch};
use crate::platform::Platform;
use crate::tree::ROOT;

impl<P: Platform, S: BatchTables> Batching<P, S> {
    /// The usual case: the count is for `left`, and is all that there is to flush.
    #[inline(never)]
    pub(super) fn leave(&self, own: OwnBatch<'_>, left: u32, next: u32) {
        let (mut leases, counter) = (own.lock::<P>(), &own.counter);
        let counted = &leases.counted;
        let has_tallies = Self::HAS_TALLIES && leases.tallies.are_open();
        if !(counted.recalled | counted.lane.leases).is_none()
            || has_tallies
            || !counter.is_for(left)
        {
            return self.leave_slowly(own, leases, left, next);
        }
        let key = counted.count.key;
        let movement = Movement { net: counter.count(), high: counter.high() };
        counter.reset_count();
        if left == ROOT {
            leases.at_mut(LeaseIndex::ROOT).add(movement);
        } else {
            let parent = leases.at(key.index()).parent;
            leases.add_upwards(parent, |_, _| movement);
            let lease = leases.at_mut(key.index());
            lease.add(movement);
            if !lease.has_nothing_to_flush(self.tree.node_in(lease.slot)) {
                return self.flush_and_enter(own, leases, key.index(), next);
            }
            lease.high = 0;
        }
        self.enter(own, leases, next);
    }

    #[inline(never)]
    fn leave_slowly<'b>(
        &'b self,
        own: OwnBatch<'b>,
        leases: LeasesGuard<'b>,
        left: u32,
        next: u32,
    ) {
        let mut leases = self.without_recalled_leases(own, leases);
        leases.flush_and_reset_counter(&self.tree, &own.counter);
        self.end_tallies(&mut leases); // B7
        leases.tallies.changes = 0;
        match leases.find(self.tree.node(left)).filter(|_| left != ROOT) {
            Some(index) => self.flush_and_enter(own, leases, index, next),
            None => self.enter(own, leases, next),
        }
    }

    #[inline(never)]
    fn flush_and_enter(
        &self,
        own: OwnBatch<'_>,
        mut leases: LeasesGuard<'_>,
        left: LeaseIndex,
        next: u32,
    ) {
        let lease = leases.at_mut(left);
        lease.flush_and_keep_window(&mut self.tree.lock(self.tree.at_slot(lease.slot)));
        self.enter(own, leases, next);
    }

    #[inline(never)]
    fn enter(&self, own: OwnBatch<'_>, mut leases: LeasesGuard<'_>, next: u32) {
        if !leases.find_by_hint(next).is_some_and(|key| leases.open_counter(own, key)) {
            self.lease_and_enter(own, leases, next);
        }
    }

    /// Taking the leases now spares the scope's first charge a turn of the lock.
    #[inline(never)]
    fn lease_and_enter(&self, own: OwnBatch<'_>, mut leases: LeasesGuard<'_>, next: u32) {
        // A recall may have flushed the root's lease since the batch last contributed.
        self.keep_within_budget(&mut leases, false);
        let mut deepest: Option<LeaseKey> = None;
        for node in self.tree.path(next) {
            let key = LeaseKey::of(node);
            if leases.at(key.index()).key != key {
                leases.evict_for(&self.tree, key);
                if !leases.widen(&mut self.tree.lock(node), 0, true) {
                    break;
                }
            }
            let key = *deepest.get_or_insert(key);
            // The ancestors' leases are usually there, and then the first attempt succeeds.
            // Otherwise the next is made at the root, so that a deep path takes linear time.
            if (key == LeaseKey::of(node) || node.depth == 0) && leases.open_counter(own, key) {
                return leases.hint(key);
            }
        }
        leases.shut_counter(own);
    }

    /// A forced charge that slipped past a recall counts from here on (promise 3).
    #[inline(never)]
    pub(super) fn end_own_recalled_leases(&self, own: OwnBatch<'_>) {
        drop(self.without_recalled_leases(own, own.lock::<P>()));
    }

    #[inline]
    fn without_recalled_leases<'b>(
        &'b self,
        own: OwnBatch<'b>,
        leases: LeasesGuard<'b>,
    ) -> LeasesGuard<'b> {
        if leases.counted.recalled.is_none() { leases } else { self.reopen(own, leases) }
    }

    #[cold]
    fn reopen<'b>(&'b self, own: OwnBatch<'b>, leases: LeasesGuard<'b>) -> LeasesGuard<'b> {
        LockedBatch::with_guard(self, own, leases).finish()
    }
}
