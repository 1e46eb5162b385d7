//! The slow path: a batch in its owner's hands, under its lock.

use core::mem;

use super::lease::Movement;
use super::lease_key::{LeaseKey, LeaseSet};
use super::{BatchTables, Batching, LeasesGuard, OwnBatch};
use crate::platform::Platform;
use crate::tree::{Change, LockedNode, NodeRef};

/// Whether `bytes`, charged or freed, are more than the widest window on `node` from end to end.
#[inline(always)]
fn is_beyond_any_window<S: BatchTables>(node: NodeRef<'_, S>, bytes: isize) -> bool {
    bytes.abs() > 2 * node.cap()
}

/// The owner's locked batch, with the counter flushed into the leases and at 0.
/// [`LockedBatch::finish`] must follow, to open the counter for what the leases then hold.
pub struct LockedBatch<'b, P: Platform, S: BatchTables> {
    batching: &'b Batching<P, S>,
    own: OwnBatch<'b>,
    leases: LeasesGuard<'b>,
    /// A lease has left the range that the batch's contribution to its CPU covers.
    has_drifted: bool,
    /// Frees are going to the lane, so the leases need a [margin](super::lane).
    pub needs_margin: bool,
    /// The tracker that the counter is to be opened for.
    next_counted: Option<LeaseKey>,
}

impl<'b, P: Platform, S: BatchTables> LockedBatch<'b, P, S> {
    #[inline]
    pub(super) fn lock(batching: &'b Batching<P, S>, own: OwnBatch<'b>) -> Self {
        Self::with_guard(batching, own, own.lock::<P>())
    }

    #[inline]
    pub(super) fn with_guard(
        batching: &'b Batching<P, S>,
        own: OwnBatch<'b>,
        mut leases: LeasesGuard<'b>,
    ) -> Self {
        let next_counted = leases.counted.count.is_open().then_some(leases.counted.count.key);
        let needs_margin: bool = leases.counted.lane.is_open();
        leases.flush_and_reset_counter(&batching.tree, &own.counter);
        // Nothing of the owner's can be in flight now, so recalled leases can end (B5).
        for index in mem::replace(&mut leases.counted.recalled, LeaseSet::NONE) {
            if leases.taken.contains(index) {
                leases.end(&batching.tree, index);
            }
        }
        Self { batching, own, leases, has_drifted: false, needs_margin, next_counted }
    }

    /// Adds a charge that cannot be refused, or that `was_reserved`. More charges are likely to
    /// follow, so its tracker takes the counter.
    #[inline(always)]
    pub fn commit(&mut self, change: Change, was_reserved: bool) {
        self.note_use(self.batching.tree.node(change.id), true);
        for (node, bytes) in self.batching.tree.steps(change) {
            self.add(node, bytes, was_reserved, true);
        }
    }

    /// See [`Charging::uncharge`](crate::charging::Charging::uncharge). With `takes_count`, the
    /// counter goes to the owner's heir, as it does where it is for nobody.
    #[inline(always)]
    pub fn uncharge(&mut self, owner: u32, bytes: isize, from_depth: u32, takes_count: bool) {
        let tree = &self.batching.tree;
        let takes_count = takes_count || !self.leases.counted.count.is_open();
        // No handle keeps the heir in place (T3), so this batch's lease or else a pin must.
        let leased = self.leases.find_by_hint(tree.heir_of(owner));
        let leased = leased.map(|key| tree.at_slot(self.leases.at(key.index()).slot));
        let heir = leased.unwrap_or_else(|| tree.pin_heir(owner));
        tree.uncharge_records(owner, heir, bytes);
        self.note_use(heir, takes_count);
        // The heir goes last: crediting it may end that lease, and until then it keeps its ancestors.
        let nodes = tree.path_from_slot(heir.slot).skip(1).chain([heir]);
        for node in nodes.filter(|node| node.depth >= from_depth) {
            self.add(node, -bytes, false, takes_count);
        }
        if leased.is_none() {
            tree.unpin(heir);
        }
    }

    /// Credits the tracker in `slot` and its ancestors with a free that a tally has taken for the
    /// owner's other trackers.
    pub fn uncharge_beside_tallies(&mut self, slot: u32, bytes: isize) {
        for node in self.batching.tree.path_from_slot(slot) {
            self.add(node, -bytes, false, false);
        }
        self.needs_margin = true;
        let soon_freed: isize = self.leases.tallies.freed + self.leases.contribution.margin;
        self.has_drifted |= !self.leases.contribution.covers.contains(-soon_freed);
    }

    #[inline(always)]
    fn add(
        &mut self,
        node: NodeRef<'_, S>,
        bytes: isize,
        was_reserved: bool,
        may_evict_count: bool,
    ) {
        if self.cover_or_flush(node, bytes, was_reserved, may_evict_count) {
            self.defer(node, bytes);
        }
    }

    /// Makes the tracker's lease quick to find, and with `takes_count` gives it the counter.
    #[inline]
    pub fn note_use(&mut self, node: NodeRef<'_, S>, takes_count: bool) {
        let key = LeaseKey::of(node);
        self.leases.hint(key);
        if takes_count && self.next_counted.replace(key) != Some(key) {
            self.batching.end_tallies(&mut self.leases); // B7
        }
    }

    /// Adds `bytes` to the lease on `node`, which covers them.
    #[inline]
    pub fn defer(&mut self, node: NodeRef<'_, S>, bytes: isize) {
        let lease = self.leases.at_mut(LeaseKey::of(node).index());
        lease.add(Movement { net: bytes, high: bytes });
        let deferred = lease.deferred;
        self.has_drifted |= !self.leases.contribution.covers.contains(deferred);
    }

    /// Returns true once the lease on `node` covers `bytes`. Where no lease can, it adds them to
    /// the node itself, and returns false.
    #[inline]
    fn cover_or_flush(
        &mut self,
        node: NodeRef<'_, S>,
        bytes: isize,
        was_reserved: bool,
        may_evict_count: bool,
    ) -> bool {
        if let Some(index) = self.leases.find(node) {
            let lease = self.leases.at_mut(index);
            // The node's `held` includes the reservation, so it can become part of the window.
            if was_reserved && lease.charge_window.wrapping_add(bytes) <= node.cap() {
                lease.charge_window += bytes;
                return true;
            }
            if !was_reserved && lease.covers(bytes) {
                return true;
            }
        }
        self.widen_or_flush(node, bytes, was_reserved, may_evict_count)
    }

    #[inline(never)]
    fn widen_or_flush(
        &mut self,
        node: NodeRef<'_, S>,
        bytes: isize,
        was_reserved: bool,
        may_evict_count: bool,
    ) -> bool {
        if is_beyond_any_window(node, bytes) {
            self.lock_flushed(node).add_directly(if was_reserved { 0 } else { bytes }, bytes);
            return false;
        }
        let (tree, leases) = (&self.batching.tree, &mut *self.leases);
        // A new lease may have the index of one of the count's, or be on a tallied tracker (B7).
        let may_clash = leases.counted.count.leases.contains(LeaseKey::of(node).index())
            || (Batching::<P, S>::HAS_TALLIES && leases.tallies.are_open());
        let may_lease =
            !was_reserved && (may_evict_count || !may_clash || leases.find(node).is_some());
        if may_lease {
            leases.evict_for(tree, LeaseKey::of(node));
        }
        let mut locked = tree.lock(node);
        if may_lease && leases.widen(&mut locked, bytes, true) {
            return true;
        }
        // What was deferred earlier goes first, so that the peak sees things in order.
        let ended = leases.find(node).map(|index| leases.end_locked(&mut locked, index));
        locked.add_directly(if was_reserved { 0 } else { bytes }, bytes);
        // A lease that was only full starts again, which spares the next operation a visit.
        if may_lease && ended.is_some() {
            leases.widen(&mut locked, 0, true);
        }
        false
    }

    /// Proves by the lease on `node`, widened if need be, that `bytes` more fit. Failing that, it
    /// ends the lease, so that this batch adds no doubt, and returns the node to be asked.
    pub fn prove_fit(
        &mut self,
        node: NodeRef<'b, S>,
        bytes: isize,
    ) -> Result<(), LockedNode<'b, P, S>> {
        if is_beyond_any_window(node, bytes) && bytes <= node.room() {
            return Err(self.lock_flushed(node));
        }
        let (tree, leases) = (&self.batching.tree, &mut *self.leases);
        let is_covered = leases.find(node).is_some_and(|index| leases.at(index).covers(bytes));
        if is_covered && !node.is_overdrawn() {
            return Ok(());
        }
        leases.evict_for(tree, LeaseKey::of(node));
        let mut locked = tree.lock(node);
        if leases.widen(&mut locked, bytes, false) {
            return Ok(());
        }
        if let Some(index) = leases.find(node) {
            leases.end_locked(&mut locked, index);
        }
        Err(locked)
    }

    /// Locks `node`, and flushes the lease on it, so that the peak sees things in order. The lease
    /// stays, since ending it and taking it again would double the time that interrupts are masked.
    #[inline(always)]
    fn lock_flushed<'n>(&mut self, node: NodeRef<'n, S>) -> LockedNode<'n, P, S>
    where
        'b: 'n,
    {
        let mut locked = self.batching.tree.lock(node);
        let lease = self.leases.find(node).map(|index| self.leases.at_mut(index));
        if let Some(lease) = lease.filter(|lease| (lease.deferred, lease.high) != (0, 0)) {
            lease.flush_and_keep_window(&mut locked);
        }
        locked
    }

    /// Turns part of a charge window into a reservation, which no recall can take back. The node's
    /// `held` includes both, so it does not change.
    pub fn reserve_from_window(&mut self, node: NodeRef<'_, S>, bytes: isize) {
        self.leases.at_mut(LeaseKey::of(node).index()).charge_window -= bytes;
    }

    /// Ends the lease on `node`, if there is one.
    #[inline]
    pub fn end_lease(&mut self, node: NodeRef<'_, S>) {
        if let Some(index) = self.leases.find(node) {
            self.leases.end(&self.batching.tree, index);
        }
    }

    /// Tries to give each of the count's leases its margin on both sides, by widening or else
    /// flushing it, and has the contribution follow.
    #[inline(never)]
    fn make_margin(&mut self) {
        let (tree, leases) = (&self.batching.tree, &mut *self.leases);
        for index in leases.counted.count.leases {
            let node: NodeRef<'_, S> = tree.at_slot(leases.at(index).slot);
            let margin: isize = leases.contribution.margin.min(node.cap() / 16);
            for room in [margin, -margin] {
                let (lease, contribution) = (leases.at(index), &leases.contribution);
                let covers = if index.is_root() {
                    contribution.covers_for_root
                } else {
                    contribution.covers
                };
                self.has_drifted |= !covers.contains(lease.deferred + room);
                if lease.covers(room) {
                    continue;
                }
                let mut locked = tree.lock(node);
                if !leases.widen(&mut locked, room, room < 0) {
                    leases.end_locked(&mut locked, index);
                    leases.widen(&mut locked, 0, true);
                    break;
                }
            }
        }
    }

    /// Updates the per-CPU budget and opens the counter. Returns the lock.
    #[inline]
    pub fn finish(mut self) -> LeasesGuard<'b> {
        if self.needs_margin {
            self.make_margin();
        }
        let leases = &mut *self.leases;
        self.batching.keep_within_budget(leases, self.has_drifted);
        if !leases.counted.count.is_open() {
            self.batching.end_tallies(leases);
        }
        let next = self.next_counted.filter(|key| leases.at(key.index()).key == *key);
        if !next.is_some_and(|key| leases.open_counter(self.own, key)) {
            leases.shut_counter(self.own);
        }
        self.leases
    }
}
