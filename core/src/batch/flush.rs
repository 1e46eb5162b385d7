//! Between a batch's counter and its leases: flushing the one into the others, and opening the
//! counter for a path of leases.

use super::OwnBatch;
use super::budget::Span;
use super::counter::{Counter, Reading};
use super::lease::{Lease, Leases, Movement};
use super::lease_key::{LeaseIndex, LeaseKey, LeaseSet};
use crate::platform::Platform;
use crate::sync::{empty, impl_empty};
use crate::tree::{Records, Tables, Tree};

/// The leases that the count, or the lane, is flushed into: those on a tracker and its ancestors.
pub struct LeasePath {
    /// Empty while the count, or the lane, is for nobody.
    pub leases: LeaseSet,
    /// The low end of its window when that was last open.
    pub lowest: isize,
    /// The deepest tracker on the path. It means nothing while `leases` is empty.
    pub key: LeaseKey,
}
impl_empty!([] LeasePath { leases, lowest, key });

impl LeasePath {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        !self.leases.is_none()
    }
}

/// Which leases the counter counts for.
pub struct Counted {
    pub count: LeasePath,
    pub lane: LeasePath,
    /// Those of them that were recalled (B5). While there is one, the counter's windows are closed.
    pub recalled: LeaseSet,
    /// What a recall last read and flushed. It cannot reset the counter (B1), so each later flush
    /// takes the difference from this. It is all 0 unless there has been a recall.
    flushed: Reading,
}
impl_empty!([] Counted { count, lane, recalled, flushed });

impl Counted {
    /// The leases that the counter may be holding bytes for.
    #[inline]
    pub fn leases(&self) -> LeaseSet {
        self.count.leases | self.lane.leases
    }

    #[inline]
    fn count_movement(&self, now: Reading) -> Movement {
        let flushed = self.flushed;
        // A high point that a recall has flushed is no news.
        let high = if now.high > flushed.high { now.high.max(now.count) } else { now.count };
        Movement { net: now.count - flushed.count, high: high - flushed.count }
    }

    /// The lane only falls, so only a lease that the count is for too can have risen before it did.
    #[inline]
    fn lane_movement(&self, index: LeaseIndex, now: Reading) -> Movement {
        let flushed = self.flushed;
        let is_news = now.lane_high > flushed.lane_high.max(flushed.high + flushed.lane);
        let has_risen = is_news && self.count.leases.contains(index);
        let high = if has_risen { now.lane_high - flushed.count - flushed.lane } else { 0 };
        Movement { net: now.lane - flushed.lane, high }
    }

    /// The bytes that the lane has taken since it was last flushed.
    #[inline(always)]
    pub fn unflushed_lane(&self, now: Reading) -> isize {
        self.flushed.lane - now.lane
    }

    /// What a flush of the counter would add to the lease at `index`.
    pub fn unflushed(&self, index: LeaseIndex, now: Reading) -> Movement {
        let on = |path: &LeasePath, movement: Movement| {
            if path.leases.contains(index) { movement } else { Movement::NONE }
        };
        on(&self.lane, self.lane_movement(index, now))
            .then(on(&self.count, self.count_movement(now)))
    }

    /// How much the owner could have freed of the tracker at `index` since a recall read the counter:
    /// the distance from that reading to the low end of the window (B5).
    pub fn most_unseen_frees(&self, index: LeaseIndex) -> isize {
        let on = |path: &LeasePath, flushed: isize| {
            if path.leases.contains(index) { (flushed - path.lowest).max(0) } else { 0 }
        };
        on(&self.count, self.flushed.count) + on(&self.lane, self.flushed.lane)
    }
}

impl Leases {
    /// Adds a movement to the lease of `key`, and to those of its ancestors.
    #[inline(always)]
    pub fn add_upwards(
        &mut self,
        mut key: LeaseKey,
        of: impl Fn(&Counted, LeaseIndex) -> Movement,
    ) {
        while !key.index().is_root() {
            let movement = of(&self.counted, key.index());
            let lease = self.at_mut(key.index());
            lease.add(movement);
            key = lease.parent;
        }
        let movement = of(&self.counted, LeaseIndex::ROOT);
        self.at_mut(LeaseIndex::ROOT).add(movement);
    }

    /// Flushes the lane, which is open. Its owner may have shrunk to a record before it was opened,
    /// and then its path starts at the heir.
    #[inline(always)]
    pub fn flush_lane<P: Platform, S: Tables>(
        &mut self,
        tree: &Tree<P, S>,
        counter: &Counter,
        now: Reading,
    ) {
        let key = self.counted.lane.key;
        self.add_upwards(key, |counted, index| counted.lane_movement(index, now));
        let freed = self.counted.unflushed_lane(now);
        self.tallies.freed = self.tallies.freed.wrapping_add(freed);
        if S::Records::EXIST && counter.lane_owner() != key.id() {
            tree.uncharge_records(
                counter.lane_owner(),
                tree.at_slot(self.at(key.index()).slot),
                freed,
            );
        }
    }

    /// Adds what the counter has counted to each lease that it is for.
    #[inline]
    pub fn flush_counter<P: Platform, S: Tables>(&mut self, tree: &Tree<P, S>, counter: &Counter) {
        let now = counter.read();
        if self.counted.lane.is_open() {
            self.flush_lane(tree, counter, now);
            let flushed = &mut self.counted.flushed;
            (flushed.lane, flushed.lane_high) = (now.lane, now.lane_high);
        }
        if self.counted.count.is_open() {
            let movement = self.counted.count_movement(now);
            self.add_upwards(self.counted.count.key, |_, _| movement);
            (self.counted.flushed.count, self.counted.flushed.high) = (now.count, now.high);
        }
    }

    /// Flushes the counter and starts it again from 0 with no lane, as only the owner may (B1).
    #[inline]
    pub fn flush_and_reset_counter<P: Platform, S: Tables>(
        &mut self,
        tree: &Tree<P, S>,
        counter: &Counter,
    ) {
        self.flush_counter(tree, counter);
        counter.reset_count();
        counter.reset_lane();
        (self.counted.lane.leases, self.counted.flushed) = (LeaseSet::NONE, empty!());
    }

    /// Has a counter at 0 count for the tracker of `key`, which has a lease, with as wide a window
    /// as B2 allows. Returns false, and changes nothing, if an ancestor has no lease.
    #[inline(always)]
    pub fn open_counter(&mut self, own: OwnBatch<'_>, key: LeaseKey) -> bool {
        let (mut lowest, mut highest) = (isize::MIN, isize::MAX);
        let (mut index, mut leases) = (key.index(), LeaseSet::ROOT);
        let mut narrow = |lease: &Lease, contributed: Span| {
            let deferred = lease.deferred;
            lowest = lowest.max(-lease.free_window - deferred).max(contributed.least - deferred);
            highest = highest.min(lease.charge_window - deferred).min(contributed.most - deferred);
        };
        narrow(self.at(LeaseIndex::ROOT), self.contribution.covers_for_root);
        while !index.is_root() {
            let lease = self.at(index);
            narrow(lease, self.contribution.covers);
            leases.insert(index);
            index = lease.parent.index();
            if self.at(index).key != lease.parent {
                return false;
            }
        }
        self.counted.count = LeasePath { leases, lowest, key };
        own.counter.open(key.id(), lowest, highest);
        self.open_fast_paths(own.context, key.id(), leases);
        true
    }

    /// Has a counter at 0 count for nobody.
    #[inline]
    pub fn shut_counter(&mut self, own: OwnBatch<'_>) {
        self.counted.count.leases = LeaseSet::NONE;
        own.counter.forget_tracker();
        own.context.set_fast_paths(None);
    }
}
