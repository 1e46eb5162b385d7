//! Charging: the way in for the layers above.
//!
//! A charge that the backend can still fail has two steps, with the backend's call between them
//! and no lock held: [`Books::admit`], then [`Books::commit`] or [`Books::abort`]. So a failure
//! leaves no trace in usage or peak. A raw charge, or one for a small block that has been taken
//! already, is one call of [`Books::charge`].

use super::desk::Desk;
use super::reserve::{Grant, Refusal};
use super::{Books, LevelOf, Own, Tables};
use crate::platform::{Context, Platform};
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
    /// A global allocator's fast path: counts `bytes` if the context's gate is for `slot`.
    #[inline(always)]
    pub fn count_inline(&self, context: &Context, slot: u32, bytes: isize) -> bool {
        self.through_gate(context, |it| &it.charge_gate, Some(slot))
            .is_some_and(|own| own.charge(bytes))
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
    fn count(&self, batch: Own<'_>, change: Change, refusable: bool) -> bool {
        let _no_recall = refusable.then(|| batch.lock::<P>()); // B4
        change.is_uniform()
            && batch.counter.is_for(change.slot)
            && !(refusable && self.tree.path(change.slot).any(|level| level.node.is_overdrawn()))
            && batch.charge(change.bytes)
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
        let count = |batch: Option<Own<'_>>| batch.is_some_and(|at| self.count(at, change, false));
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
        batch: Option<Own<'_>>,
        level: LevelOf<'_, S>,
        f: impl FnOnce(&mut Entry<'_, S::Extras>) -> R,
    ) -> R {
        // Either outer lock satisfies T1, and the batch's is the one that nobody else wants.
        let _leases = batch.map(|batch| batch.lock::<P>());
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
