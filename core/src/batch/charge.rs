//! Charging and crediting: the way in for the layers above.
//!
//! A charge has two steps, with the backend's call between them and no lock held: [`Books::admit`],
//! then [`Books::commit`] or [`Books::abort`]. So a failure leaves no trace in usage or peak.

use super::counter::Gate;
use super::desk::Desk;
use super::lease::Seats;
use super::reserve::Refusal;
use super::{Batch, Books, LevelOf, Tables};
use crate::platform::{Context, Platform};
use crate::tree::{Change, Entry, ROOT};

/// A charge that may go ahead.
#[derive(Clone, Copy)]
#[must_use]
pub enum Admission {
    /// The counter has it already. Its mark was this before.
    Counted { mark: isize },
    /// Each tracker holds room for it.
    Reserved,
    /// It cannot be refused, so nothing is recorded until it has happened.
    Forced,
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// A global allocator's fast path: counts `bytes` if `word` is the focus, with no flags.
    /// Returns the earlier mark.
    #[inline(always)]
    pub fn count_inline(&self, context: &Context, word: u32, bytes: isize) -> Option<isize> {
        self.batch(context)?.counter.charge(Gate::InlineCharge, word, bytes)
    }

    /// The fast path of its frees. Returns whether it was taken.
    #[inline(always)]
    pub fn credit_inline(&self, slot: u32, bytes: isize) -> bool {
        self.credit_counter(Gate::InlineFree, slot, bytes)
    }

    #[inline(always)]
    fn credit_counter(&self, gate: Gate, slot: u32, bytes: isize) -> bool {
        self.platform.with_context(|context| {
            let batch = context.and_then(|context| self.batch(context));
            batch.is_some_and(|batch| batch.counter.credit(gate, slot, bytes))
        })
    }

    #[inline]
    pub fn admit(
        &self,
        context: Option<&Context>,
        change: Change,
        refusable: bool,
    ) -> Result<Admission, Refusal> {
        let batch = self.batch_or_start(context);
        #[cfg(feature = "testing")]
        if refusable && let Some(refusal) = self.injected(batch, change) {
            return Err(refusal);
        }
        if let Some(batch) = batch
            && change.is_uniform()
            && let Some(mark) = self.admit_to_counter(batch, change, refusable)
        {
            return Ok(Admission::Counted { mark });
        }
        if refusable {
            self.reserve(batch, change).map(|()| Admission::Reserved)
        } else {
            Ok(Admission::Forced)
        }
    }

    #[inline]
    fn admit_to_counter(&self, batch: &Batch, change: Change, refusable: bool) -> Option<isize> {
        if !refusable {
            return batch.counter.charge(Gate::Checked, change.slot, change.bytes);
        }
        let _no_recall = batch.leases.lock(P::relax); // B4
        if self.tree.path(change.slot).any(|level| level.node.is_overdrawn()) {
            return None;
        }
        batch.counter.charge(Gate::Checked, change.slot, change.bytes)
    }

    #[inline]
    pub fn commit(&self, change: Change, admission: Admission) {
        match admission {
            Admission::Counted { .. } => {}
            Admission::Reserved => self.apply(change, true),
            Admission::Forced => self.apply(change, false),
        }
    }

    #[cold]
    pub fn abort(&self, change: Change, admission: Admission) {
        match admission {
            Admission::Counted { mark } => {
                self.platform.with_context(|context| {
                    if let Some(batch) = context.and_then(|context| self.batch(context)) {
                        batch.counter.lower_mark(mark);
                    }
                });
                self.credit(change.slot, change.bytes);
            }
            Admission::Reserved => {
                for (level, bytes) in self.tree.steps(change) {
                    self.with_settled(level, |entry| entry.hold(-bytes));
                }
            }
            Admission::Forced => {}
        }
    }

    #[inline]
    pub fn credit(&self, slot: u32, bytes: isize) {
        if !self.credit_counter(Gate::Checked, slot, bytes) {
            self.apply(Change::uniform(slot, -bytes), false);
        }
    }

    /// Applies a change that cannot be refused, through this context's batch if it has one.
    #[inline(never)]
    pub fn apply(&self, change: Change, reserved: bool) {
        self.platform.with_context(|context| match self.batch_or_start(context) {
            Some(batch) => {
                let mut desk = Desk::open(self, batch);
                desk.apply(change, reserved);
                desk.finish();
            }
            None => {
                let _registry = self.lock();
                for (level, bytes) in self.tree.steps(change) {
                    self.tree.lock(level.node).post(bytes, reserved);
                }
            }
        });
    }

    /// Publishes what this context defers for `slot`, which it is leaving, so that the next
    /// thread to enter starts from the truth (promise 6). The ancestors' leases stay, and so does
    /// the root's, which no context ever leaves.
    ///
    /// A forced charge that overlapped a recall counts from here on (promise 3).
    #[inline]
    pub fn leave(&self, context: &Context, slot: u32) {
        let Some(batch) = self.batch(context) else { return };
        let leases = batch.leases.lock(P::relax);
        let level = self.tree.level(slot);
        let must_settle = slot != ROOT && leases.find(level).is_some();
        if must_settle || leases.recalled != Seats::NONE {
            let mut desk = Desk::with_lock(self, batch, leases);
            if must_settle {
                desk.settle(level);
            }
            desk.finish();
        }
    }

    /// Runs `f` under the lock of one tracker.
    pub fn with_entry<R>(
        &self,
        level: LevelOf<'_, S>,
        f: impl FnOnce(&mut Entry<'_, S::Extras>) -> R,
    ) -> R {
        self.platform.with_context(|context| {
            self.with_entry_of(context.and_then(|context| self.batch(context)), level, f)
        })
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
        self.platform.with_context(|context| {
            if let Some(batch) = context.and_then(|context| self.batch(context)) {
                let mut desk = Desk::open(self, batch);
                desk.settle(level);
                desk.finish();
            }
        });
        self.with_entry(level, f)
    }
}
