//! Leases: a batch's right to defer bytes for one tracker, within a window.
//!
//! The node grants the window under its own lock, and counts all of it as held from then on (B3).
//! So what a batch charges inside its window has already been found to fit, and needs no node.

use super::budget::Contribution;
use super::fast_paths::Watched;
use super::flush::Counted;
use super::lease_key::{LEASES, LeaseIndex, LeaseKey, LeaseSet};
use super::tallies::Tallies;
use crate::platform::Platform;
use crate::sync::impl_empty;
use crate::tree::{CAPACITY, LockedNode, Node, NodeRef, Spares, Tables, Tree};

/// The window that a lease starts with near a limit. It doubles from there.
const FIRST_WINDOW: isize = 4 << 10;

/// Once the windows on a tracker add up to this much, none is widened. That keeps them within the
/// range that the counters have to spare, which a 32-bit target can come near.
const MOST_LEASED: isize = (isize::MAX - CAPACITY) / 2;

impl<P: Platform, S: Tables> LockedNode<'_, P, S> {
    /// Whether no window on the node may be granted or widened for now.
    #[inline(always)]
    pub(super) fn is_closed_to_leases(&self) -> bool {
        self.leases.as_ref().is_none_or(|all| {
            all.is_being_recalled
                || all.direct_operations > 0
                || self.node.set_aside().max(all.free_windows) >= MOST_LEASED
        })
    }
}

/// The bytes that a batch defers for one tracker. A lease that is not taken has all amounts 0.
#[repr(align(64))]
pub struct Lease {
    /// The tracker, or [`LeaseKey::NONE`] if the lease is not taken.
    pub key: LeaseKey,
    pub parent: LeaseKey,
    pub slot: u32,
    /// Charges less frees that the node has not seen.
    pub deferred: isize,
    /// The highest that `deferred` has been (promise 6).
    pub high: isize,
    /// The window: `deferred` may rise to `charge_window`, and fall to `-free_window`. A
    /// reservation that was taken out of the charge window can leave that below 0.
    pub charge_window: isize,
    pub free_window: isize,
}
impl_empty!([] Lease { key, parent, slot, deferred, high, charge_window, free_window });

/// How far an amount has moved: by now, and at its highest.
#[derive(Clone, Copy)]
pub struct Movement {
    pub net: isize,
    pub high: isize,
}

impl Movement {
    pub const NONE: Self = Self { net: 0, high: 0 };

    /// This movement, followed by `next`.
    pub fn then(self, next: Self) -> Self {
        Self { net: self.net + next.net, high: self.high.max(self.net + next.high) }
    }
}

impl Lease {
    /// Whether `bytes` more, or fewer if they are negative, stay inside the window.
    #[inline]
    pub fn covers(&self, bytes: isize) -> bool {
        (-self.free_window..=self.charge_window).contains(&self.deferred.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn add(&mut self, Movement { net, high }: Movement) {
        if self.deferred + high > self.high {
            self.high = self.deferred + high;
        }
        self.deferred += net;
    }

    /// Widens the window to cover `bytes` more, if the tracker lets that much be deferred. Only a
    /// change that `is_forced` may take `held` past the limit.
    fn widen<P: Platform, S: Tables>(
        &mut self,
        locked: &mut LockedNode<'_, P, S>,
        bytes: isize,
        is_forced: bool,
    ) -> bool {
        let (node, is_new) = (locked.node, self.key == LeaseKey::NONE);
        let (cap, room, is_closed) = (node.cap(), node.room(), locked.is_closed_to_leases());
        let Some(all) = &mut locked.leases else { return false };
        let wanted = self.deferred.wrapping_add(bytes);
        let shortfall = wanted.saturating_sub(self.charge_window).max(0);
        let fits = shortfall <= room;
        if is_closed || wanted.abs() > cap || !(fits || is_forced) {
            return false;
        }
        // Spare width saves visits to the node, but widens the range in which its usage is unknown,
        // and a request that falls there costs a recall. So each lease gets a share of the room that
        // is left, and near the limit no more than it has shown a need for.
        let demand = wanted.abs().max(FIRST_WINDOW);
        let spare = if fits {
            let share = (room - shortfall) / (4 + 2 * all.count as isize);
            if all.has_been_near_limit { share.min(demand) } else { share }
        } else {
            demand
        };
        all.count += u32::from(is_new);
        if is_new || wanted < -self.free_window {
            // A free window wider than what was freed puts in doubt a request that is just too large.
            let spare = if all.has_been_near_limit { spare.min(self.free_window) } else { spare };
            let free_window = cap.min(spare - wanted.min(0));
            all.free_windows += free_window - self.free_window;
            self.free_window = free_window;
        }
        if is_new || wanted > self.charge_window {
            let charge_window = cap.min(spare + wanted.max(0));
            locked.add_held(charge_window - self.charge_window);
            self.charge_window = charge_window;
        }
        true
    }

    /// Whether a flush would change no figure of the node, and so can be left out.
    #[inline(always)]
    pub fn has_nothing_to_flush<S: Tables>(&self, node: &Node<S>) -> bool {
        // `high` is inside the window, so only an overdrawn tracker can have passed its limit.
        self.deferred == 0 && node.usage_with(self.high) <= node.peak() && !node.is_overdrawn()
    }

    /// Flushes, and keeps as much of the window as is left of it, but no wider than it was.
    #[inline]
    pub fn flush_and_keep_window<P: Platform, S: Tables>(
        &mut self,
        locked: &mut LockedNode<'_, P, S>,
    ) {
        let charge_window = (self.charge_window - self.deferred).min(self.charge_window.max(0));
        self.flush(locked, charge_window, self.free_window + self.deferred.min(0));
    }

    /// Adds what is deferred to the node, and goes on with this window.
    #[inline(always)]
    pub fn flush<P: Platform, S: Tables>(
        &mut self,
        locked: &mut LockedNode<'_, P, S>,
        charge_window: isize,
        free_window: isize,
    ) {
        locked.add_held(self.deferred + charge_window - self.charge_window);
        locked.add_used(self.deferred, self.high);
        if let Some(all) = &mut locked.leases {
            all.free_windows += free_window - self.free_window;
            all.flushes = all.flushes.wrapping_add(1);
        }
        (self.deferred, self.high) = (0, 0);
        (self.charge_window, self.free_window) = (charge_window, free_window);
    }
}

/// What a batch keeps under its lock.
#[repr(C)]
pub struct Leases {
    pub taken: LeaseSet,
    pub watched: Watched,
    pub counted: Counted,
    pub tallies: Tallies,
    pub contribution: Contribution,
    pub spares: Spares,
    /// Whether a context owns the batch, and if not, one more than the index of the next unused one.
    pub is_in_use: bool,
    pub next_unused: u32,
    pub batch_index: u32,
    /// For some ids, by their low bits, the index that their lease had when it was last used.
    hints: [u8; LEASES],
    leases: [Lease; LEASES],
}
impl_empty!([] Leases {
    taken, watched, counted, tallies, contribution, spares, is_in_use, next_unused, batch_index,
    hints, leases
});

impl Leases {
    #[inline(always)]
    pub fn at(&self, index: LeaseIndex) -> &Lease {
        &self.leases[index.get()]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, index: LeaseIndex) -> &mut Lease {
        &mut self.leases[index.get()]
    }

    /// The index of this batch's lease on `node`, if it has one.
    #[inline(always)]
    pub fn find<S: Tables>(&self, node: NodeRef<'_, S>) -> Option<LeaseIndex> {
        let key = LeaseKey::of(node);
        (self.at(key.index()).key == key).then_some(key.index())
    }

    /// Finds a lease without reading its node, whose cache lines others write. It may miss one.
    #[inline(always)]
    pub fn find_by_hint(&self, id: u32) -> Option<LeaseKey> {
        let key = self.at(LeaseIndex::new(self.hints[id as usize % LEASES])).key;
        (key.id() == id && key != LeaseKey::NONE).then_some(key)
    }

    /// Lets [`Self::find_by_hint`] find this tracker's lease.
    #[inline]
    pub fn hint(&mut self, key: LeaseKey) {
        self.hints[key.id() as usize % LEASES] = key.index().get() as u8;
    }

    /// Widens the lease on a node, or takes one at its index, which is free. See [`Lease::widen`].
    #[inline]
    pub fn widen<P: Platform, S: Tables>(
        &mut self,
        locked: &mut LockedNode<'_, P, S>,
        bytes: isize,
        is_forced: bool,
    ) -> bool {
        let (node, key) = (locked.node, LeaseKey::of(locked.node));
        let lease = self.at_mut(key.index());
        let is_widened = lease.widen(locked, bytes, is_forced);
        if is_widened && lease.key == LeaseKey::NONE {
            (lease.key, lease.slot) = (key, node.slot);
            lease.parent = locked.tree.parent(&node).map_or(LeaseKey::NONE, LeaseKey::of);
            self.taken.insert(key.index());
            self.watched.insert(key.index(), node.node);
        }
        is_widened
    }

    /// Ends another tracker's lease at the index of `key`.
    #[inline]
    pub fn evict_for<P: Platform, S: Tables>(&mut self, tree: &Tree<P, S>, key: LeaseKey) {
        if ![key, LeaseKey::NONE].contains(&self.at(key.index()).key) {
            self.end(tree, key.index());
        }
    }

    /// Flushes a lease and ends it. The counter has nothing unflushed for it.
    pub fn end<P: Platform, S: Tables>(&mut self, tree: &Tree<P, S>, index: LeaseIndex) {
        self.end_locked(&mut tree.lock(tree.at_slot(self.at(index).slot)), index);
    }

    /// [`Self::end`] for a lease whose node the caller has locked.
    #[inline(always)]
    pub fn end_locked<P: Platform, S: Tables>(
        &mut self,
        locked: &mut LockedNode<'_, P, S>,
        index: LeaseIndex,
    ) {
        let lease = self.at_mut(index);
        lease.flush(locked, 0, 0);
        lease.key = LeaseKey::NONE;
        if let Some(all) = &mut locked.leases {
            all.count -= 1;
        }
        self.taken.remove(index);
        self.watched.remove(index);
        for path in [&mut self.counted.count, &mut self.counted.lane] {
            if path.leases.contains(index) {
                path.leases = LeaseSet::NONE;
            }
        }
    }
}
