//! Tallies, with which the lane takes the frees of many owners at once, as when a cache evicts.
//!
//! The lane then runs on the trackers that those owners share with the count. Each owner's *tally*
//! notes how much of the lane is that owner's, and is flushed straight to its other trackers.
//!
//! - **B6.** To a node, a tally is a lease that has only a free window. A recall flushes it and
//!   leaves the rest of that window in place, as B5 needs.
//! - **B7.** A batch has no lease on a tracker that its tallies defer bytes for. So it ends its
//!   tallies before it counts for another tracker, which keeps charges behind the frees (promise 6).
//! - **B8.** What all its tallies have taken stays within the batch's contribution, and within the
//!   cap of each tracker that several of them may defer bytes for (promise 5).

use core::mem;

use super::budget::UNBOUNDED;
use super::counter::Counter;
use super::lease::Leases;
use super::lease_key::LeaseKey;
use super::locked::LockedBatch;
use super::tally_table::{Tally, TallyTable};
use super::{BatchTables, Batching, LeasesGuard, OwnBatch};
use crate::platform::Platform;
use crate::sync::impl_empty;
use crate::tree::{LockedNode, NodeRef, REVIEWS_FOR_A_DROP, Table};

/// Tallies cost visits to nodes, so they begin only once this many changes of the lane's owner have
/// cost as much. A change to an owner without a lease visits nodes too, and counts as several.
const CHANGES_TO_BEGIN: u32 = if cfg!(loom) { 1 } else { 64 };
const CHANGES_FOR_A_LEASE: u32 = 8;

/// After this many misfits, an idle count moves to the root.
const MISFITS_TO_MOVE: u32 = 4;

/// The widest window of a tally. A larger block is credited under the batch's lock.
const WINDOW: isize = 256 << 10;

/// Why an owner gets no tally.
enum NoTally {
    /// Its path leaves the count's at another depth than the tallies' do. So its own trackers lie in
    /// another branch, and can be leased beside them.
    Misfit,
    /// A tracker may not have the bytes deferred, or the credit looks wrong.
    Declined,
}

/// What a batch keeps about its tallies, under its lock.
pub struct Tallies {
    /// The deepest tracker that the owners share with the count, or none while there is no tally.
    shared_key: LeaseKey,
    pub shared_depth: u32,
    /// What the lane has flushed since the tallies began, and the most that it may have (B8).
    pub freed: isize,
    most_freed: isize,
    /// All that the lane had taken, flushed or not, when a recall last flushed the tallies.
    freed_at_recall: isize,
    /// How often the lane has changed owner, and the last that it went to. It starts again when a
    /// tally is declined, and when a scope is left with a lane or tallies open.
    pub changes: u32,
    last_owner: u32,
    /// How many [misfits](NoTally::Misfit) there have been: in a row, or while the count was idle.
    misfits: u32,
    /// One more than the index of the batch's table, or 0 until it first needs one.
    table: u32,
}
impl_empty!([] Tallies {
    shared_key, shared_depth, freed, most_freed, freed_at_recall, changes, last_owner, misfits, table
});

impl Tallies {
    #[inline(always)]
    pub fn are_open(&self) -> bool {
        self.shared_key != LeaseKey::NONE
    }

    /// The most that the tallies can be deferring for one tracker, once the lane is flushed.
    #[inline]
    pub fn most_deferred(&self) -> isize {
        if self.are_open() { self.freed } else { 0 }
    }

    /// Whether it is worth asking [`Batching::tally`] about the lane's next owner.
    #[inline(always)]
    pub fn are_due(&self) -> bool {
        self.changes >= CHANGES_TO_BEGIN
    }

    /// Notes that the lane goes to `owner` alone.
    #[inline(always)]
    pub fn note_owner(&mut self, owner: u32, is_leased: bool) {
        if mem::replace(&mut self.last_owner, owner) != owner {
            let changes: u32 = if is_leased { 1 } else { CHANGES_FOR_A_LEASE };
            self.changes = self.changes.saturating_add(changes);
        }
    }
}

impl<P: Platform, S: BatchTables> Batching<P, S> {
    pub(super) fn tally_table(&self, leases: &Leases) -> Option<&TallyTable> {
        self.tally_tables.get(leases.tallies.table.checked_sub(1)? as usize)
    }

    /// Counts a free in its owner's tally, and opens the lane for all that have one. The lane has
    /// been ended. If the owner can have no tally, this counts nothing and gives the lock back.
    #[inline(never)]
    pub(super) fn tally<'b>(
        &'b self,
        own: OwnBatch<'b>,
        mut leases: LeasesGuard<'b>,
        owner: u32,
        bytes: isize,
    ) -> Option<LeasesGuard<'b>> {
        let Some(table) = self.make_room_in_tally(&mut leases, owner, bytes) else {
            if leases.tallies.misfits < MISFITS_TO_MOVE || !own.counter.is_idle() {
                return Some(leases);
            }
            // The scope only frees. Every owner's path leaves the root's at the same depth.
            leases.tallies.misfits = 0;
            let mut batch = LockedBatch::with_guard(self, own, leases);
            batch.note_use(self.tree.root(), true);
            drop(batch.finish());
            self.uncharge_slowly(own, owner, bytes, 0);
            return None;
        };
        let Tallies { shared_key, freed, most_freed, .. } = leases.tallies;
        let room: isize = most_freed.min(-leases.contribution.covers.least) - freed;
        if !own.counter.is_idle() {
            leases.tallies.misfits = 0;
        }
        if leases.open_lane(&own.counter, shared_key.id(), shared_key, bytes, room) {
            // SAFETY: the table lies in a chunk of the ledger's, which outlasts every batch's use.
            unsafe { own.counter.use_tallies(table) };
            own.counter.free_in_lane(owner, bytes, true);
            return None;
        }
        // The shared leases or the contribution have no room, and are renewed beneath the tallies.
        table.free(owner, bytes);
        leases.tallies.freed += bytes;
        let shared: u32 = leases.at(shared_key.index()).slot;
        let mut batch = LockedBatch::with_guard(self, own, leases);
        batch.uncharge_beside_tallies(shared, bytes);
        drop(batch.finish());
        None
    }

    /// Sees to it that `owner` has a tally that can take `bytes`. Failing that, it leaves no tally
    /// that would keep the batch from leasing the owner's trackers (B7).
    fn make_room_in_tally(
        &self,
        leases: &mut Leases,
        owner: u32,
        bytes: isize,
    ) -> Option<&TallyTable> {
        if leases.tallies.table == 0 {
            leases.tallies.table = self.pool.take_tally_table(&self.tally_tables);
        }
        let table: &TallyTable = self.tally_table(leases)?;
        if leases.tallies.freed.saturating_add(bytes) > leases.tallies.most_freed {
            self.end_tallies(leases);
        }
        if table.of(owner).has_room(owner, bytes) {
            return Some(table);
        }
        match self.open_tally(leases, table, owner, bytes) {
            Ok(()) => return Some(table),
            // Each misfit takes the lock. The tallies start again once that has cost as much.
            Err(NoTally::Misfit) if leases.tallies.misfits < MISFITS_TO_MOVE + table.len() => {
                leases.tallies.misfits += 1;
                return None;
            }
            Err(NoTally::Misfit) => {}
            Err(NoTally::Declined) => leases.tallies.changes = 0,
        }
        self.end_tallies(leases);
        None
    }

    /// Opens a tally for `owner`, in place of any other that has its place.
    fn open_tally(
        &self,
        leases: &mut Leases,
        table: &TallyTable,
        owner: u32,
        bytes: isize,
    ) -> Result<(), NoTally> {
        let (tree, heir_id) = (&self.tree, self.tree.heir_of(owner));
        let locked = tree.lock(tree.node(heir_id));
        // Until it was locked, the heir could shrink, and then its node would have another id.
        let heir: NodeRef<'_, S> = tree.at_slot(locked.node.slot);
        let is_there: bool = heir.id() == heir_id && heir.depth == locked.node.depth;
        if !is_there || tree.known_owner(owner) != owner || self.is_suspect(owner, bytes) {
            return Err(NoTally::Declined);
        }
        let shared = tree.path_from_slot(heir.slot).find(|node| leases.is_counted(*node));
        let shared: NodeRef<'_, S> = shared.ok_or(NoTally::Declined)?;
        if !leases.tallies.are_open() {
            leases.begin_tallies(shared);
        } else if shared.depth != leases.tallies.shared_depth {
            return Err(NoTally::Misfit);
        }
        let window: isize = WINDOW.min(heir.cap());
        if bytes >= window || !leases.grant_tally(locked, window, bytes, heir_id == owner) {
            return Err(NoTally::Declined);
        }
        // A thread that frees what finished requests send it must not keep all their nodes in place.
        for _ in 0..REVIEWS_FOR_A_DROP {
            table.review(|tally| self.is_spent(tally) && self.end_tally(tally, shared.depth));
        }
        if table.of(owner).is_open() {
            self.end_tally(table.of(owner), shared.depth);
        }
        table.open(owner, heir.slot, window);
        Ok(())
    }

    /// The nodes that know of a tally: its owner's heir, and those ancestors that the count is not
    /// for. The tally keeps the heir in place, as a lease would (T3).
    pub(super) fn nodes_of(
        &self,
        tally: &Tally,
        shared_depth: u32,
    ) -> impl Iterator<Item = NodeRef<'_, S>> {
        let heir: u32 = tally.heir();
        let path = self.tree.path_from_slot(heir);
        path.take_while(move |node| node.depth > shared_depth || node.slot == heir)
    }

    /// Whether a tally keeps in place a dropped tracker that seems to have no block left.
    fn is_spent(&self, tally: &Tally) -> bool {
        let heir: NodeRef<'_, S> = self.tree.at_slot(tally.heir());
        heir.depth > 0 && !heir.has_handles() && heir.used() <= tally.freed()
    }

    /// Gives a tally its last flush, and returns true for [`TallyTable::review`].
    fn end_tally(&self, tally: &Tally, shared_depth: u32) -> bool {
        self.flush_tally(tally, shared_depth, true);
        true
    }

    /// Credits what a tally has taken. If that `is_last`, its nodes forget it.
    fn flush_tally(&self, tally: &Tally, shared_depth: u32, is_last: bool) {
        let (freed, room) = tally.take_freed();
        if freed == 0 && !is_last {
            return;
        }
        let heir: NodeRef<'_, S> = self.tree.at_slot(tally.heir());
        self.tree.uncharge_records(tally.owner(), heir, freed);
        // The heir goes last, since until then it keeps its ancestors in place.
        for node in self.nodes_of(tally, shared_depth).skip(1).chain([heir]) {
            let mut locked = self.tree.lock(node);
            if node.depth > shared_depth {
                locked.add_held(-freed);
                locked.add_used(-freed, 0);
            }
            if let Some(all) = &mut locked.leases {
                all.free_windows -= freed + if is_last { room } else { 0 };
                all.count -= u32::from(is_last);
                all.flushes = all.flushes.wrapping_add(1);
            }
        }
    }

    /// Flushes and ends the tallies of a batch whose lane is not open, as only its owner may.
    #[inline(always)]
    pub(super) fn end_tallies(&self, leases: &mut Leases) {
        if Self::HAS_TALLIES && leases.tallies.are_open() {
            self.end_open_tallies(leases);
        }
    }

    #[cold]
    fn end_open_tallies(&self, leases: &mut Leases) {
        leases.tallies.shared_key = LeaseKey::NONE;
        if let Some(table) = self.tally_table(leases) {
            let depth: u32 = leases.tallies.shared_depth;
            (0..table.len()).for_each(|_| table.review(|tally| self.end_tally(tally, depth)));
        }
    }

    /// Flushes the tallies of any context's batch, and has its owner end them before it next uses one.
    #[inline(always)]
    pub(super) fn recall_tallies(&self, counter: &Counter, leases: &mut Leases) {
        if Self::HAS_TALLIES && leases.tallies.are_open() {
            self.recall_open_tallies(counter, leases);
        }
    }

    #[cold]
    fn recall_open_tallies(&self, counter: &Counter, leases: &mut Leases) {
        let Some(table) = self.tally_table(leases) else { return };
        counter.close_lane();
        let freed: isize = leases.tallies.freed + leases.counted.unflushed_lane(counter.read());
        let tallies: &mut Tallies = &mut leases.tallies;
        // The owner must end the tallies before its next free, since the flush may free an id for reuse.
        tallies.most_freed = -1;
        // A snapshot comes here for each tracker, and must not go through every tally each time.
        if mem::replace(&mut tallies.freed_at_recall, freed) != freed {
            table.open_tallies().for_each(|it| self.flush_tally(it, tallies.shared_depth, false));
        }
    }
}

impl Leases {
    fn is_counted<S: BatchTables>(&self, node: NodeRef<'_, S>) -> bool {
        self.find(node).is_some_and(|index| self.counted.count.leases.contains(index))
    }

    fn begin_tallies<S: BatchTables>(&mut self, shared: NodeRef<'_, S>) {
        self.tallies = Tallies {
            shared_key: LeaseKey::of(shared),
            shared_depth: shared.depth,
            freed: 0,
            most_freed: UNBOUNDED,
            misfits: 0,
            freed_at_recall: 0,
            ..self.tallies
        };
    }

    /// Gives a tally its window on a node and those ancestors that the count is not for, or on none.
    /// The window is all that bounds a node that `is_owner`, and B8 bounds the others.
    fn grant_tally<P: Platform, S: BatchTables>(
        &mut self,
        mut locked: LockedNode<'_, P, S>,
        window: isize,
        bytes: isize,
        is_owner: bool,
    ) -> bool {
        let (tree, node, shared_depth) = (locked.tree, locked.node, self.tallies.shared_depth);
        let is_deferred: bool = node.depth > shared_depth;
        if is_deferred && !is_owner {
            self.tallies.most_freed = self.tallies.most_freed.min(node.cap());
        }
        let parent = tree.parent(&node).filter(|parent| parent.depth > shared_depth);
        let is_granted: bool = !locked.is_closed_to_leases()
            && self.tallies.freed + bytes <= self.tallies.most_freed
            && parent.is_none_or(|it| self.grant_tally(tree.lock(it), window, bytes, false));
        if is_granted {
            if let Some(index) = self.find(node).filter(|_| is_deferred) {
                self.end_locked(&mut locked, index); // B7
            }
            if let Some(all) = &mut locked.leases {
                (all.count, all.free_windows) = (all.count + 1, all.free_windows + window);
            }
        }
        is_granted
    }
}
