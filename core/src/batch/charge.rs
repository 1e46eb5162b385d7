//! `Charging`, for a ledger with batches. Each method tries the counter, and else takes a slow path.

use super::locked::LockedBatch;
use super::recall::Doubt;
use super::reserve::Grant;
use super::{BatchTables, Batching, OwnBatch};
use crate::charging::{Charging, Deferring, Heeds, Usage};
use crate::platform::{Context, Platform};
use crate::tree::{Change, Fit, LockedNode, NodeRef, Refusal, Slots, Spares, Tree};

impl<P: Platform, S: BatchTables> Charging<P, S> for Batching<P, S> {
    const HAS_FAST_PATHS: bool = true;

    #[inline(always)]
    fn reserve(&self, context: Option<&Context>, change: &Change) -> Result<(), Refusal> {
        self.grant(self.own_or_new_batch(context), *change, Grant::Reserve)
    }

    #[inline(always)]
    fn commit(&self, context: Option<&Context>, change: &Change, was_reserved: bool) {
        let own = self.own_or_new_batch(context);
        if was_reserved
            || !own.is_some_and(|own| is_counted(own, change) && own.charge(change.bytes))
        {
            self.commit_slowly(own, change, was_reserved);
        } else if let Some(own) = own.filter(|own| own.context.is_watched.get()) {
            // A forced block leaves the fast path too while the context's `clear_at` is out of date.
            self.is_clear(own.context, change.id);
        }
    }

    #[cold]
    fn cancel(&self, context: Option<&Context>, change: &Change) {
        for (node, bytes) in self.tree.steps(*change) {
            // The reservation may have left this context's charge window below 0.
            self.end_own_lease(context, node);
            self.with_node(context, node, |locked| locked.add_held(-bytes));
        }
    }

    #[inline(always)]
    fn uncharge(&self, context: Option<&Context>, owner: u32, bytes: isize, from_depth: u32) {
        let Some(own) = self.own_or_new_batch(context) else {
            return self.uncharge_without_batch(owner, bytes, from_depth);
        };
        let counter = &own.counter;
        let is_counted = from_depth == 0
            && if counter.is_for(owner) {
                counter.free(bytes)
            } else {
                counter.free_in_lane(owner, bytes, Self::HAS_TALLIES)
            };
        if !is_counted {
            self.uncharge_slowly(own, owner, bytes, from_depth);
        }
    }

    #[inline(always)]
    fn switch(&self, context: &Context, left: u32, next: u32) {
        match self.own_batch(context) {
            Some(own) if left == next => self.end_own_recalled_leases(own),
            Some(own) => self.leave(own, left, next),
            None => {}
        }
    }

    #[inline(always)]
    fn try_charge(&self, context: Option<&Context>, change: &Change) -> Result<(), Refusal> {
        let own = self.own_or_new_batch(context);
        match own {
            Some(own)
                if change.moved == 0 && self.charge_if_proven(own, change.id, change.bytes) =>
            {
                Ok(())
            }
            _ => self.grant(own, *change, Grant::Charge),
        }
    }

    #[inline(always)]
    fn fits_window(&self, context: Option<&Context>, change: &Change) -> bool {
        let own = context.and_then(|context| self.own_batch(context));
        own.is_some_and(|own| is_counted(own, change) && own.counter.has_room(change.bytes))
    }

    #[inline(always)]
    fn count_charge(&self, context: &Context, id: u32, bytes: isize, heeds: Heeds) -> bool {
        self.on_fast_path(context, id, bytes, heeds, |own| own.charge(bytes))
    }

    #[inline(always)]
    fn admits_growth(
        &self,
        context: &Context,
        id: u32,
        growth: isize,
        size: isize,
        heeds: Heeds,
    ) -> bool {
        self.on_fast_path(context, id, size, heeds, |own| own.counter.has_room(growth))
    }

    #[inline(always)]
    fn count_medium(&self, context: &Context, id: u32, bytes: isize) -> bool {
        self.on_medium_path(
            context,
            id,
            #[inline(always)]
            |own, may_refuse| match may_refuse {
                true => self.charge_if_proven(own, id, bytes),
                false => own.charge(bytes),
            },
        )
    }

    #[inline(always)]
    fn admits_medium(&self, context: &Context, id: u32, bytes: isize) -> bool {
        self.on_medium_path(context, id, |own, may_refuse| {
            !may_refuse || own.counter.has_room(bytes)
        })
    }

    #[inline(always)]
    fn count_free(&self, context: &Context, owner: u32, bytes: isize, heeds: Heeds) -> bool {
        self.free_on_fast_path(context, owner, bytes, heeds)
    }
}

/// Whether the count is for the tracker of `change`, and can stand for its whole path.
#[inline(always)]
fn is_counted(own: OwnBatch<'_>, change: &Change) -> bool {
    change.moved == 0 && own.counter.is_for(change.id)
}

impl<P: Platform, S: BatchTables> Batching<P, S> {
    #[inline(never)]
    pub(super) fn commit_slowly(
        &self,
        own: Option<OwnBatch<'_>>,
        change: &Change,
        was_reserved: bool,
    ) {
        let Some(own) = own else { return self.tree.commit_directly(change, was_reserved) };
        let mut batch = LockedBatch::lock(self, own);
        batch.commit(*change, was_reserved);
        drop(batch.finish());
    }

    #[inline(never)]
    fn uncharge_without_batch(&self, owner: u32, bytes: isize, from_depth: u32) {
        if !(self.is_suspect(owner, bytes) && self.is_impossible(owner, bytes)) {
            self.tree.uncharge_directly(self.tree.known_owner(owner), bytes, from_depth);
        }
    }

    fn end_own_lease(&self, context: Option<&Context>, node: NodeRef<'_, S>) {
        if let Some(own) = context.and_then(|context| self.own_batch(context)) {
            let mut batch = LockedBatch::lock(self, own);
            batch.end_lease(node);
            drop(batch.finish());
        }
    }
}

impl<P: Platform, S: BatchTables> Deferring<P, S> for Batching<P, S> {
    #[inline(always)]
    fn tree(&self) -> &Tree<P, S> {
        &self.tree
    }

    #[cfg(feature = "audit")]
    fn audited(&self) -> &dyn crate::batch::Audited {
        self
    }

    #[inline]
    fn adopt(&self, context: Option<&Context>) {
        self.own_or_new_batch(context);
    }

    fn end_context(&self, context: &Context) {
        self.give_back_batch(context);
    }

    fn with_spares<R>(&self, context: &Context, f: impl FnOnce(&mut Spares) -> R) -> Option<R> {
        Some(f(&mut self.own_batch(context)?.lock::<P>().spares))
    }

    fn with_node<R>(
        &self,
        context: Option<&Context>,
        node: NodeRef<'_, S>,
        f: impl FnOnce(&mut LockedNode<'_, P, S>) -> R,
    ) -> R {
        // Either outer lock satisfies T1, and the batch's is the one that nobody else wants.
        let own = self.own_or_new_batch(context);
        let _batch = own.map(|own| own.lock::<P>());
        let _ledger = own.is_none().then(|| self.tree.lock_ledger());
        f(&mut self.tree.lock(node))
    }

    fn usage(&self, ledger_lock: &Slots, node: NodeRef<'_, S>) -> Usage {
        self.add_up(ledger_lock, node)
    }

    fn usage_over_limit(&self, context: Option<&Context>, node: NodeRef<'_, S>) -> Option<usize> {
        // The usage when the node was last in doubt. If a recall then finds nothing new, it was true.
        let mut doubted: usize = 0;
        let mut ask = |locked: &mut LockedNode<'_, P, S>, is_recalled: bool| {
            if is_recalled {
                return Ok(doubted);
            }
            doubted = node.usage_with(0);
            match locked.fit(0, node.limit(), false) {
                Fit::Yes => Ok(0),
                Fit::No(_) => Ok(doubted),
                Fit::Unknown => Err(Doubt::about(locked)),
            }
        };
        self.end_own_lease(context, node);
        let used =
            self.with_node(context, node, |locked| ask(locked, false)).unwrap_or_else(|_| {
                self.recall_until_stable(node.id(), |depths| {
                    ask(&mut self.tree.lock(node), depths != 0)
                })
            });
        (used > node.limit() as usize).then_some(used)
    }

    fn with_recalled<R>(
        &self,
        ledger_lock: &Slots,
        node: NodeRef<'_, S>,
        f: impl FnOnce() -> R,
    ) -> R {
        self.recall_once(ledger_lock, node, f)
    }

    fn recall_batch(&self, ledger_lock: &Slots, index: usize) -> bool {
        let Some(batch) = self.started_at(ledger_lock, index) else { return false };
        let mut leases = batch.leases.lock(P::relax);
        self.recall_tallies(&batch.counter, &mut leases);
        for index in leases.taken {
            self.recall_lease(&batch.counter, &mut leases, index);
        }
        self.withdraw(&mut leases.contribution);
        true
    }

    fn end_leases(&self, ledger_lock: &Slots, dropped: NodeRef<'_, S>) {
        self.end_dropped_leases(ledger_lock, dropped);
    }

    fn set_budget(&self, _ledger_lock: &Slots, per_cpu: usize, buffer: usize) {
        self.budget.set(per_cpu, buffer);
    }

    fn mapped_bytes(&self, ledger_lock: &Slots) -> usize {
        self.mapped_batch_bytes(ledger_lock)
    }

    #[cfg(not(loom))]
    fn batch_for_fork(&self, context: Option<&Context>) -> usize {
        let own = self.own_or_new_batch(context).or_else(|| self.take_batch(context?));
        own.map_or(0, |own| core::ptr::from_ref(own.batch).addr())
    }

    #[cfg(not(loom))]
    fn lock_other_batches(&self, ledger_lock: &Slots, own: usize) {
        for batch in self.started_except(ledger_lock, own) {
            core::mem::forget(batch.leases.lock(P::relax));
        }
    }

    #[cfg(not(loom))]
    unsafe fn unlock_other_batches(&self, ledger_lock: &mut Slots, own: usize, in_child: bool) {
        for batch in self.started_except(ledger_lock, own) {
            // SAFETY: `lock_other_batches` locked this batch, and forgot the guard.
            unsafe { batch.leases.unlock() };
            if in_child {
                self.retire(ledger_lock, batch);
            }
        }
    }
}
