//! Which batches are in use, and handing them to contexts.

use core::mem;

use super::lease_key::LeaseSet;
use super::tally_table::TallyTable;
use super::{Batch, BatchTables, Batching, OwnBatch};
use crate::platform::{Context, Platform, ScopeState};
use crate::sync::{AtomicU32, AtomicUsize, Relaxed, impl_empty};
use crate::tree::{RealTable, Slots, Table};

/// The state of the table of batches, under the ledger's lock.
pub struct Pool {
    /// How many batches have ever been handed out. They are the first in the table.
    started: AtomicU32,
    /// One more than the index of the batch that was given back last, or 0.
    first_unused: AtomicU32,
    /// How many tables of tallies have been handed out. No lock guards it.
    tally_tables: AtomicUsize,
    #[cfg_attr(not(feature = "audit"), allow(dead_code))]
    pub recalls: AtomicU32,
}
impl_empty!([] Pool { started, first_unused, tally_tables, recalls });

impl Pool {
    /// One more than the index of a table that no batch has had, or 0 if there is no memory for it.
    #[cold]
    pub fn take_tally_table(&self, tables: &impl Table<Item = TallyTable>) -> u32 {
        let take = |next: usize| tables.get_or_grow(next).map(|_| next + 1);
        self.tally_tables.fetch_update(Relaxed, Relaxed, take).map_or(0, |index| index as u32 + 1)
    }

    #[cfg(feature = "audit")]
    pub fn count_recall(&self, is_new: bool) {
        self.recalls.store(self.recalls.load(Relaxed).wrapping_add(is_new.into()), Relaxed);
    }
}

impl<P: Platform, S: BatchTables> Batching<P, S> {
    #[inline(always)]
    pub(super) fn own_batch<'b>(&'b self, context: &'b Context) -> Option<OwnBatch<'b>> {
        // SAFETY: a context serves one ledger (`Platform`), so the key came from this table.
        Some(OwnBatch { context, batch: unsafe { self.batches.by_key(context.batch.get()?) } })
    }

    #[inline]
    pub(super) fn own_or_new_batch<'b>(
        &'b self,
        context: Option<&'b Context>,
    ) -> Option<OwnBatch<'b>> {
        self.own_batch(context?).or_else(|| self.ask_for_batch(context?))
    }

    #[cold]
    fn ask_for_batch<'b>(&'b self, context: &'b Context) -> Option<OwnBatch<'b>> {
        // The flag is set first, so whatever `adopt_context` allocates is charged directly.
        if context.asked_for_batch.replace(true) {
            return None;
        }
        // Those blocks are the root's and are forced, whatever the task is in the middle of.
        let platform = &self.tree.platform;
        let flags = ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED;
        let task =
            context.scope.replace(ScopeState::new(0, platform.interrupt_level()).with(flags));
        let is_adopted = platform.adopt_context();
        context.scope.set(task);
        context.asked_for_batch.set(is_adopted);
        if is_adopted { self.take_batch(context) } else { None }
    }

    pub(super) fn take_batch<'b>(&'b self, context: &'b Context) -> Option<OwnBatch<'b>> {
        let (_ledger, pool) = (self.tree.lock_ledger(), &self.pool);
        let started = pool.started.load(Relaxed);
        let index = pool.first_unused.load(Relaxed).checked_sub(1).unwrap_or(started);
        let batch = self.batches.get_or_grow(index as usize)?;
        let mut leases = batch.leases.lock(P::relax);
        pool.started.store(started.max(index + 1), Relaxed);
        pool.first_unused.store(leases.next_unused, Relaxed);
        (leases.is_in_use, leases.next_unused, leases.batch_index) = (true, 0, index);
        self.withdraw(&mut leases.contribution);
        batch.counter.forget_tracker();
        batch.counter.reset_lane();
        context.batch.set(self.batches.key(index as usize));
        Some(OwnBatch { context, batch })
    }

    /// Flushes this context's batch and gives it back. Later charges go straight to the tree.
    pub(super) fn give_back_batch(&self, context: &Context) {
        context.asked_for_batch.set(true);
        if let Some(OwnBatch { batch, .. }) = self.own_batch(context) {
            context.set_fast_paths(None);
            context.batch.set(None);
            self.retire(&mut self.tree.lock_ledger(), batch);
        }
    }

    /// Takes back a batch whose owner will not touch it again.
    pub(super) fn retire(&self, slots: &mut Slots, batch: &Batch) {
        let mut leases = batch.leases.lock(P::relax);
        if mem::take(&mut leases.is_in_use) {
            leases.flush_and_reset_counter(&self.tree, &batch.counter);
            leases.counted.recalled = LeaseSet::NONE;
            self.end_all_leases(&mut leases);
            self.tree.take_back(slots, &mut leases.spares);
            leases.next_unused = self.pool.first_unused.load(Relaxed);
            self.pool.first_unused.store(leases.batch_index + 1, Relaxed);
        }
    }

    /// Every batch that can hold anything. No other starts while the ledger's lock is held.
    pub(super) fn started<'b>(
        &'b self,
        _ledger_lock: &Slots,
    ) -> impl Iterator<Item = &'b Batch> + use<'b, P, S> {
        (0..self.pool.started.load(Relaxed) as usize).filter_map(|index| self.batches.get(index))
    }

    pub(super) fn started_at(&self, _ledger_lock: &Slots, index: usize) -> Option<&Batch> {
        self.batches.get(index).filter(|_| index < self.pool.started.load(Relaxed) as usize)
    }

    /// The started batches, but for the one at `address`.
    #[cfg(not(loom))]
    pub(super) fn started_except<'b>(
        &'b self,
        ledger_lock: &Slots,
        address: usize,
    ) -> impl Iterator<Item = &'b Batch> + use<'b, P, S> {
        self.started(ledger_lock).filter(move |batch| core::ptr::from_ref(*batch).addr() != address)
    }

    pub(super) fn mapped_batch_bytes(&self, _ledger_lock: &Slots) -> usize {
        let tables = 0..self.pool.tally_tables.load(Relaxed);
        self.batches.mapped_bytes(self.pool.started.load(Relaxed) as usize)
            + tables
                .filter_map(|it| self.tally_tables.get(it))
                .map(TallyTable::used_bytes)
                .sum::<usize>()
            + self.cpus.mapped_bytes(self.cpus.len())
    }
}
