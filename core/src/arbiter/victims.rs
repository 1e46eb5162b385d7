//! Cancelling work because real memory is short.

use super::ranking::Ranking;
use super::{Event, Host};
use crate::error::Cause;
use crate::platform::Platform;
use crate::scope::{Ledger, Search, Storage, Tracker};
use crate::sync::Relaxed;
use crate::tree::{Full, ROOT};

/// How much memory must go, as of a reading.
pub struct Shortage {
    /// The root's usage just before the reading. What has been freed since counts as relief.
    pub tracked: isize,
    /// How far the threshold is passed. If that much is on its way out, nobody else is cancelled.
    pub excess: isize,
    /// What to free once anybody must be.
    pub need: isize,
    /// Whether work within its soft limit is spared.
    pub is_minor: bool,
}

/// What a search came to.
#[derive(Default)]
pub struct Outcome {
    pub victims: usize,
    /// The bytes that they and earlier cancelled work are about to free.
    pub unwinding: isize,
}

impl<P: Platform, S: Storage<Extras = Full>> Ledger<P, S> {
    /// Cancels work in order of rank, and stops at the first victim that meets the need.
    pub(super) fn cancel_for(&self, search: &Search<'_, P, S>, shortage: &Shortage) -> Outcome {
        let books = &self.books;
        books.locked(|registry| {
            books.recall_all(registry);
            let mut outcome = Outcome { victims: 0, unwinding: search.survey().bytes };
            let relief = |unwinding: isize| {
                let freed = shortage.tracked.saturating_sub(search.top.node.used());
                freed.max(0).saturating_add(unwinding)
            };
            let expected = relief(outcome.unwinding);
            if expected >= shortage.excess || search.top.node.cause().is_some() {
                return outcome;
            }
            let candidates = search
                .candidates(shortage.need - expected)
                .filter(|(rank, _)| !shortage.is_minor || rank.is_over_soft_limit());
            let mut ranking = Ranking::<P, S>::of(search.tree, candidates);

            books.recall_all(registry); // V6
            let expected = relief(outcome.unwinding);
            let mut need = if expected < shortage.excess { shortage.need - expected } else { 0 };
            while need > 0
                && let Some(level) = ranking.next()
            {
                // It may have shrunk since it was ranked, or earlier victims may have brought an
                // ancestor down to its floor.
                let work = &level.node.extras.work;
                let is_due =
                    |bytes: &isize| !shortage.is_minor || work.soft_limit_below(*bytes).is_some();
                let Some(bytes) = search.gain(level).filter(is_due) else { continue };
                search.cancel(level, bytes, Cause::MemoryShort);
                level.node.retain();
                work.unreported.store(true, Relaxed);
                need -= bytes;
                outcome.victims += 1;
                outcome.unwinding = outcome.unwinding.saturating_add(bytes);
            }
            outcome
        })
    }

    /// Wakes the victims of [`Self::cancel_for`], and then tells the host of each.
    pub(super) fn announce_victims(&self, host: &mut impl Host) {
        self.root().wake_cancelled();
        let mut resume_at = ROOT;
        let mut next_victim = || {
            let mut levels = self.books.tree.occupied(resume_at);
            let level = levels.find(|level| {
                level.node.cause().is_some() && level.node.extras.work.unreported.load(Relaxed)
            })?;
            let work = &level.node.extras.work;
            work.unreported.store(false, Relaxed);
            resume_at = level.slot;
            // This takes over the handle that `cancel_for` added.
            Some((Tracker { ledger: self, slot: level.slot }, work.grounds()?))
        };
        while let Some((victim, grounds)) = self.books.locked(|_| next_victim()) {
            host.report(Event::Cancelled { tracker: victim.path(), grounds });
        }
    }
}
