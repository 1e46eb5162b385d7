//! Charging and crediting: the way in for the layers above.
//!
//! A charge that the backend can still fail has two steps, with the backend's call between them
//! and no lock held: [`Books::admit`], then [`Books::commit`] or [`Books::abort`]. So a failure
//! leaves no trace in usage or peak. A raw charge, or one for a small block that has been taken
//! already, is one call of [`Books::charge`].

use super::counter::Gate;
use super::desk::Desk;
use super::lease::Leases;
use super::reserve::{Grant, Refusal};
use super::{Batch, Books, LevelOf, Tables};
use crate::platform::{Context, Platform};
use crate::sync::Guard;
use crate::tree::{Change, Entry, Table};

/// A charge that may go ahead.
#[derive(Clone, Copy)]
#[must_use]
pub enum Admission {
    /// It cannot be refused, so nothing is recorded until it has happened.
    Forced,
    /// Each tracker holds room for it.
    Reserved,
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// A global allocator's fast path: counts `bytes` if `word` is the focus, with no flags.
    #[inline(always)]
    pub fn count_inline(&self, context: &Context, word: u32, bytes: isize) -> bool {
        self.batch(context)
            .is_some_and(|batch| batch.counter.charge(Gate::InlineCharge, word, bytes))
    }

    /// The fast path of its frees. Returns whether it was taken.
    #[inline(always)]
    pub fn credit_inline(&self, slot: u32, bytes: isize) -> bool {
        self.with_batch(|batch| {
            batch.is_some_and(|batch| batch.counter.credit(Gate::InlineFree, slot, bytes))
        })
    }

    /// Runs `f` inside [`Platform::with_context`], with that context's batch if it has one.
    #[inline(always)]
    fn with_batch<R>(&self, f: impl FnOnce(Option<&Batch>) -> R) -> R {
        self.platform.with_context(|context| f(context.and_then(|context| self.batch(context))))
    }

    /// Charges in one step.
    #[inline(always)]
    pub fn charge(
        &self,
        context: Option<&Context>,
        change: Change,
        refusable: bool,
    ) -> Result<(), Refusal> {
        let batch = self.batch_or_start(context);
        #[cfg(feature = "testing")]
        if refusable {
            self.inject(change, |level| self.with_entry_of(batch, level, |it| it.count_refusal()))?;
        }
        if batch.is_some_and(|batch| self.count(batch, change, refusable)) {
            return Ok(());
        }
        if refusable {
            return self.grant(batch, change, Grant::Charge);
        }
        self.apply(change, false);
        Ok(())
    }

    /// Returns whether the counter could take a charge.
    #[inline(always)]
    fn count(&self, batch: &Batch, change: Change, refusable: bool) -> bool {
        let _no_recall = refusable.then(|| batch.leases.lock(P::relax)); // B4
        change.is_uniform()
            && !(refusable && self.tree.path(change.slot).any(|level| level.node.is_overdrawn()))
            && batch.counter.charge(Gate::Checked, change.slot, change.bytes)
    }

    #[inline(always)]
    pub fn admit(
        &self,
        context: Option<&Context>,
        change: Change,
        refusable: bool,
    ) -> Result<Admission, Refusal> {
        if !refusable {
            return Ok(Admission::Forced);
        }
        let batch = self.batch_or_start(context);
        #[cfg(feature = "testing")]
        self.inject(change, |level| self.with_entry_of(batch, level, |it| it.count_refusal()))?;
        self.grant(batch, change, Grant::Reserve).map(|()| Admission::Reserved)
    }

    #[inline(always)]
    pub fn commit(&self, change: Change, admission: Admission) {
        let reserved = matches!(admission, Admission::Reserved);
        let count = |batch: Option<&Batch>| batch.is_some_and(|at| self.count(at, change, false));
        if reserved || !(S::Batches::EXISTS && self.with_batch(count)) {
            self.apply(change, reserved);
        }
    }

    #[inline(always)]
    pub fn abort(&self, change: Change, admission: Admission) {
        match admission {
            Admission::Forced => {}
            Admission::Reserved if S::Batches::EXISTS => self.abort_among_leases(change),
            Admission::Reserved => self.exclusively(|_| self.shift_by(change, -1, 0)),
        }
    }

    #[cold]
    fn abort_among_leases(&self, change: Change) {
        for (level, bytes) in self.tree.steps(change) {
            self.with_settled(level, |entry| entry.hold(-bytes));
        }
    }

    #[inline(always)]
    pub fn credit(&self, slot: u32, bytes: isize) {
        let credit_batch = |batch: Option<&Batch>| {
            let batch = batch?;
            if !batch.counter.credit(Gate::Checked, slot, bytes) {
                self.credit_leases(batch, slot, bytes);
            }
            Some(())
        };
        if !S::Batches::EXISTS {
            self.exclusively(|_| self.shift(slot, -bytes, -bytes));
        } else if self.with_batch(credit_batch).is_none() {
            self.apply(Change::uniform(slot, -bytes), false);
        }
    }

    /// Credits a block that is not the focus's, or that takes the counter past its edge.
    #[inline(never)]
    fn credit_leases(&self, batch: &Batch, slot: u32, bytes: isize) {
        let mut leases = batch.leases.lock(P::relax);
        if leases.focus.is_in_long_run(batch.counter.count()) {
            self.credit_at_desk(batch, leases, slot, bytes, true);
        } else if let Some(rest) = leases.credit_beside(&batch.counter, slot, bytes) {
            self.credit_at_desk(batch, leases, rest, bytes, false);
        }
    }

    #[inline(never)]
    fn credit_at_desk(
        &self,
        batch: &Batch,
        leases: Guard<'_, Leases>,
        slot: u32,
        bytes: isize,
        refocus: bool,
    ) {
        let mut desk = Desk::with_lock(self, batch, leases);
        desk.apply(Change::uniform(slot, -bytes), false, refocus);
        drop(desk.finish());
    }

    /// Applies a change that cannot be refused, through this context's batch if it has one.
    #[inline(never)]
    pub fn apply(&self, change: Change, reserved: bool) {
        self.platform.with_context(|context| match self.batch_or_start(context) {
            Some(batch) => {
                // More charges are likely to follow a charge.
                let mut desk = Desk::open(self, batch);
                desk.apply(change, reserved, change.bytes > 0);
                drop(desk.finish());
            }
            None => self.post_directly(change, reserved),
        });
    }

    /// Runs `f` under the lock of one tracker.
    pub fn with_entry<R>(
        &self,
        level: LevelOf<'_, S>,
        f: impl FnOnce(&mut Entry<'_, S::Extras>) -> R,
    ) -> R {
        self.platform
            .with_context(|context| self.with_entry_of(self.batch_or_start(context), level, f))
    }

    /// The same inside [`Platform::with_context`], given that context's batch.
    pub(super) fn with_entry_of<R>(
        &self,
        batch: Option<&Batch>,
        level: LevelOf<'_, S>,
        f: impl FnOnce(&mut Entry<'_, S::Extras>) -> R,
    ) -> R {
        // Either outer lock satisfies T1, and the batch's is the one that nobody else wants.
        let _leases = batch.map(|batch| batch.leases.lock(P::relax));
        let _registry = batch.is_none().then(|| self.lock());
        f(&mut self.tree.lock(level.node))
    }

    /// [`Self::with_entry`], after ending this context's lease on the tracker.
    pub(super) fn with_settled<R>(
        &self,
        level: LevelOf<'_, S>,
        f: impl FnOnce(&mut Entry<'_, S::Extras>) -> R,
    ) -> R {
        self.with_batch(|batch| {
            if let Some(batch) = batch {
                let mut desk = Desk::open(self, batch);
                desk.settle(level);
                drop(desk.finish());
            }
        });
        self.with_entry(level, f)
    }
}
