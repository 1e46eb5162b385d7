//! Charging and crediting: the way in for the layers above.
//!
//! A charge has two steps, with the backend's call between them and no lock held: [`Books::admit`],
//! then [`Books::commit`] or [`Books::abort`]. So a failure leaves no trace in usage or peak.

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
    /// The fast path of a global allocator: counts `bytes` for `word`, a slot without flags, if
    /// no threshold makes a request of `requested` bytes refusable. Returns the earlier mark.
    #[inline(always)]
    pub fn count(
        &self,
        context: &Context,
        word: u32,
        requested: usize,
        bytes: isize,
    ) -> Option<isize> {
        let counter = &self.batch(context)?.counter;
        if requested >= counter.threshold() {
            return None;
        }
        counter.charge(word, bytes)
    }

    /// The fast path of a free. Returns whether it was taken.
    #[inline(always)]
    pub fn uncount(&self, slot: u32, bytes: isize) -> bool {
        self.platform.with_context(|context| {
            let batch = context.and_then(|context| self.batch(context));
            batch.is_some_and(|batch| batch.counter.credit(slot, bytes))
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
            return batch.counter.charge(change.slot, change.bytes);
        }
        let _no_recall = batch.leases.lock(P::relax); // B4
        if self.tree.path(change.slot).any(|level| level.node.is_overdrawn()) {
            return None;
        }
        batch.counter.charge(change.slot, change.bytes)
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
        if !self.uncount(slot, bytes) {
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
            // Either outer lock satisfies T1, and the batch's is the one that nobody else wants.
            let batch = context.and_then(|context| self.batch(context));
            let _leases = batch.map(|batch| batch.leases.lock(P::relax));
            let _registry = batch.is_none().then(|| self.lock());
            f(&mut self.tree.lock(level.node))
        })
    }

    /// The same, after ending this context's lease on the tracker.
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
