//! Which batches are in use, and handing them to contexts.

use super::seat::Seats;
use super::{Batch, Books, Own, Tables};
use crate::platform::{Context, Gate, Platform};
use crate::sync::{empty, impl_empty};
use crate::tree::{Hand, Table};

/// What the ledger's lock guards.
pub struct Registry {
    pub hand: Hand,
    /// How many batches have ever been handed out. They are the first in the table.
    started: u32,
    /// One more than the index of the first batch that was given back, or 0.
    first_spare: u32,
    #[cfg(feature = "audit")]
    pub(super) recalls: u64,
}
impl_empty!([] Registry = Self {
    hand: empty!(),
    started: 0,
    first_spare: 0,
    #[cfg(feature = "audit")]
    recalls: 0,
});

impl<P: Platform, S: Tables> Books<P, S> {
    #[inline(always)]
    pub(super) fn batch<'b>(&'b self, context: &'b Context) -> Option<Own<'b>> {
        // SAFETY: a context serves one ledger (`Platform`), so the key came from this table.
        let batch = unsafe { self.batches.by_key(context.batch.get()?) }?;
        Some(Own { context, batch })
    }

    /// The context's batch, if that `gate` of its is for `slot`, or with `None` for any tracker.
    #[inline(always)]
    pub(super) fn through_gate<'b>(
        &'b self,
        context: &'b Context,
        gate: impl FnOnce(&Context) -> &Gate,
        slot: Option<u32>,
    ) -> Option<Own<'b>> {
        let gate = gate(context);
        let is_open = slot.map_or(gate.is_open(), |slot| gate.is_for(slot));
        // SAFETY: only the owner of a batch opens a gate, and `end_batch` shuts both.
        (S::Batches::EXISTS && is_open).then(|| unsafe { self.batch(context).unwrap_unchecked() })
    }

    /// Runs `f` inside [`Platform::with_context`], with that context's batch if it has one.
    #[inline(always)]
    pub(super) fn with_batch<R>(&self, f: impl FnOnce(Option<Own<'_>>) -> R) -> R {
        self.platform.with_context(|context| f(context.and_then(|context| self.batch(context))))
    }

    #[inline]
    pub(super) fn batch_or_start<'b>(&'b self, context: Option<&'b Context>) -> Option<Own<'b>> {
        let context = context.filter(|_| S::Batches::EXISTS)?;
        self.batch(context).or_else(|| self.start_batch(context))
    }

    #[cold]
    fn start_batch<'b>(&'b self, context: &'b Context) -> Option<Own<'b>> {
        // The flag is set first, so whatever `adopt_context` allocates is charged directly.
        if context.asked_for_batch.replace(true) {
            return None;
        }
        // The port's own blocks are the root's and are forced, whatever the task was asking for.
        let mut forced = crate::platform::ScopeState::ROOT.nested(self.platform.interrupt_level());
        forced.set(crate::platform::ScopeState::REFUSALS_OFF, true);
        let task = context.scope.replace(forced);
        let adopted = self.platform.adopt_context();
        context.scope.set(task);
        context.asked_for_batch.set(adopted);
        if adopted { self.take_batch(context) } else { None }
    }

    pub(super) fn take_batch<'b>(&'b self, context: &'b Context) -> Option<Own<'b>> {
        loop {
            let mut registry = self.lock();
            let index = registry.first_spare.checked_sub(1).unwrap_or(registry.started);
            let Some(batch) = self.batches.get(index as usize) else {
                drop(registry);
                if self.batches.grow(index as usize) {
                    continue;
                }
                return None;
            };
            let mut leases = batch.leases.lock(P::relax);
            registry.started = registry.started.max(index + 1);
            registry.first_spare = leases.next_spare;
            (leases.in_use, leases.next_spare, leases.index) = (true, 0, index);
            self.withdraw(&mut leases.share);
            batch.counter.drop_focus();
            batch.counter.reset_lane();
            context.batch.set(self.batches.key(index as usize));
            return Some(Own { context, batch });
        }
    }

    /// Publishes this context's batch and gives it back. Later charges go straight to the tree.
    pub fn end_batch(&self, context: &Context) {
        context.asked_for_batch.set(true);
        if let Some(Own { batch, .. }) = self.batch(context) {
            context.set_gates(None);
            context.batch.set(None);
            self.retire(&mut self.lock(), batch);
        }
    }

    /// Takes back a batch whose owner will not touch it again.
    pub(super) fn retire(&self, registry: &mut Registry, batch: &Batch) {
        let mut leases = batch.leases.lock(P::relax);
        if core::mem::take(&mut leases.in_use) {
            leases.fold_and_reset(&batch.counter);
            leases.focus.recalled = Seats::NONE;
            self.settle_all(&mut leases);
            leases.next_spare = registry.first_spare;
            registry.first_spare = leases.index + 1;
        }
    }

    /// Every batch that can hold anything. No other starts while the ledger's lock is held.
    pub(super) fn started<'b>(
        &'b self,
        registry: &Registry,
    ) -> impl Iterator<Item = &'b Batch> + use<'b, P, S> {
        (0..registry.started as usize).filter_map(|index| self.batches.get(index))
    }
}
