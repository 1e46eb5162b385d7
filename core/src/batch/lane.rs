//! Frees that the count cannot take. The lane goes to their owner, so that the next ones take no lock.
//!
//! The count keeps running meanwhile. The root, at least, is on both paths, so the lane's window is
//! taken out of the low end of the count's.
//!
//! Until the next turn of the lock, the lane's frees give the count no room, and the count's charges
//! give the lane none. So if the two cancel out at the very edge of a shared lease, each would take the
//! lock for ever. While there is a lane, leases are therefore kept a *margin* away from their edges.

use super::counter::Counter;
use super::flush::LeasePath;
use super::lease::Leases;
use super::lease_key::{LeaseKey, LeaseSet};
use super::locked::LockedBatch;
use super::{BatchTables, Batching, LeasesGuard, OwnBatch};
use crate::platform::Platform;
use crate::tree::{Tables, Tree};

impl<P: Platform, S: BatchTables> Batching<P, S> {
    /// Credits a free under the batch's lock: in a new lane if it can, and else lease by lease.
    #[inline(never)]
    pub(super) fn uncharge_slowly(
        &self,
        own: OwnBatch<'_>,
        owner: u32,
        bytes: isize,
        from_depth: u32,
    ) {
        let (tree, counter, mut leases) = (&self.tree, &own.counter, own.lock::<P>());
        let may_open_lane =
            from_depth == 0 && !counter.is_for(owner) && leases.end_lane(tree, counter);
        if Self::HAS_TALLIES && may_open_lane && leases.tallies.are_due() {
            let Some(untallied) = self.tally(own, leases, owner, bytes) else { return };
            leases = untallied;
        }
        if may_open_lane {
            let leased: Option<LeaseKey> = leases.find_by_hint(owner);
            if Self::HAS_TALLIES {
                leases.tallies.note_owner(owner, leased.is_some());
            }
            if leased.is_some_and(|key| leases.free_in_new_lane(counter, owner, key, bytes)) {
                return;
            }
        }
        if self.is_suspect(owner, bytes) {
            drop(leases);
            if !self.is_impossible(owner, bytes) {
                self.uncharge_in_leases(own, own.lock::<P>(), owner, bytes, from_depth);
            }
        } else if !(may_open_lane && leases.lease_and_open_lane(tree, counter, owner, bytes)) {
            self.uncharge_in_leases(own, leases, owner, bytes, from_depth);
        }
    }

    #[inline(never)]
    fn uncharge_in_leases<'b>(
        &'b self,
        own: OwnBatch<'b>,
        leases: LeasesGuard<'b>,
        owner: u32,
        bytes: isize,
        from_depth: u32,
    ) {
        // The count's tracker may have the index that this one needs. If the count has been idle
        // since the lock was last taken, more of these frees are likely, and it gives way. It stays
        // for frees of many owners, whose tallies would end with each move.
        let takes_count = from_depth == 0
            && own.counter.is_idle()
            && !(Self::HAS_TALLIES && leases.tallies.are_due());
        let mut batch = LockedBatch::with_guard(self, own, leases);
        batch.needs_margin |= from_depth == 0;
        batch.uncharge(self.tree.known_owner(owner), bytes, from_depth, takes_count);
        drop(batch.finish());
    }
}

impl Leases {
    /// Flushes the lane, and gives the count back the part of its window that the lane did not use.
    /// Returns false, and does nothing, unless the count is running.
    #[inline(always)]
    fn end_lane<P: Platform, S: Tables>(&mut self, tree: &Tree<P, S>, counter: &Counter) -> bool {
        if !self.counted.recalled.is_none() || !self.counted.count.is_open() {
            return false;
        }
        if self.counted.lane.is_open() {
            let now = counter.read();
            self.flush_lane(tree, counter, now);
            self.raise_lowest(counter, self.counted.lane.lowest - now.lane);
            self.counted.lane.leases = LeaseSet::NONE;
            counter.reset_lane();
        }
        true
    }

    /// Takes or widens the lease on the heir of `owner`, if that leaves the count's leases alone,
    /// and then tries [`Self::free_in_new_lane`].
    #[inline(never)]
    fn lease_and_open_lane<P: Platform, S: Tables>(
        &mut self,
        tree: &Tree<P, S>,
        counter: &Counter,
        owner: u32,
        bytes: isize,
    ) -> bool {
        let owner = tree.known_owner(owner);
        let heir = tree.heir_of(owner);
        // The heir may shrink at any time, and then its node has another id.
        let node = tree.node(heir);
        let key = LeaseKey::of(node);
        let lease = Some(self.at(key.index())).filter(|lease| lease.key == key);
        let is_leased = if key.id() != heir {
            false
        } else if self.counted.count.leases.contains(key.index()) {
            lease.is_some()
        } else {
            lease.is_some_and(|lease| lease.covers(-bytes)) || {
                self.evict_for(tree, key);
                let mut locked = tree.lock(node);
                node.id() == heir && self.widen(&mut locked, -bytes, true)
            }
        };
        self.hint(key);
        is_leased && self.free_in_new_lane(counter, owner, key, bytes)
    }

    /// Tries [`Self::open_lane`], and counts the free in it.
    #[inline(never)]
    fn free_in_new_lane(
        &mut self,
        counter: &Counter,
        owner: u32,
        key: LeaseKey,
        bytes: isize,
    ) -> bool {
        self.open_lane(counter, owner, key, bytes, isize::MAX)
            && counter.free_in_lane(owner, bytes, false)
    }

    /// Opens the lane, which has been ended, for `owner` on the path from `key`, with room for
    /// `least` to `most` bytes. Returns false, and does nothing, if the leases do not cover that.
    #[inline(always)]
    pub(super) fn open_lane(
        &mut self,
        counter: &Counter,
        owner: u32,
        key: LeaseKey,
        least: isize,
        most: isize,
    ) -> bool {
        let Some((leases, own_room)) = self.lane_path(key) else { return false };
        let (most, shared_room) = (most.min(own_room), counter.count() - self.counted.count.lowest);
        // The count's window is at most two caps wide, so this is no more than any lease's margin.
        let span: isize = (counter.highest() - self.counted.count.lowest).max(0);
        let most: isize = most.min(shared_room - self.contribution.margin.min(span / 32));
        if least > most {
            return false;
        }
        // The two share the room, unless this is a long run of frees in which the count has no part.
        let takes_all: bool = self.tallies.are_open() && counter.is_idle();
        let width: isize = if takes_all { most } else { most.min(least.midpoint(shared_room)) };
        self.counted.lane = LeasePath { leases, lowest: -width, key };
        self.raise_lowest(counter, width);
        counter.open_lane(owner, -width);
        true
    }

    /// The leases from `key` up, if none is missing, and how far those of them that are not on the
    /// count's path may fall (B2).
    #[inline(always)]
    fn lane_path(&self, mut key: LeaseKey) -> Option<(LeaseSet, isize)> {
        let (mut leases, mut room) = (LeaseSet::NONE, isize::MAX);
        while key != LeaseKey::NONE {
            let lease = Some(self.at(key.index())).filter(|lease| lease.key == key)?;
            if !self.counted.count.leases.contains(key.index()) {
                let lowest = (-lease.free_window).max(self.contribution.covers.least);
                room = room.min(lease.deferred - lowest);
            }
            leases.insert(key.index());
            key = lease.parent;
        }
        Some((leases, room))
    }

    #[inline(always)]
    fn raise_lowest(&mut self, counter: &Counter, by: isize) {
        self.counted.count.lowest += by;
        counter.set_lowest(self.counted.count.lowest);
    }
}
