//! Cancelling work because real memory is short.

use core::mem;

use super::ranking::Ranking;
use super::{Event, Host};
use crate::error::Cause;
use crate::platform::Platform;
use crate::scope::{Ledger, Rank, Search, Storage, Tracker, repeat_despite_panic};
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
    pub any_has_children: bool,
    /// The bytes that they and earlier cancelled work are about to free.
    pub unwinding: isize,
}

impl<P: Platform, S: Storage<Extras = Full>> Ledger<P, S> {
    /// Cancels work in order of rank, and stops at the first victim that meets the need.
    pub(super) fn cancel_for(&self, search: &Search<'_, P, S>, shortage: &Shortage) -> Outcome {
        let books = &self.books;
        books.locked(|registry| {
            books.recall_all(registry);
            let mut ranking = Ranking::<P, S>::new(search.tree);
            let unwinding = search.survey(|level| {
                let is_due = |rank: &Rank| !shortage.is_minor || rank.is_over_soft_limit();
                if let Some(rank) = search.rank(level, shortage.need).filter(is_due) {
                    ranking.add(rank, level);
                }
            });
            let mut outcome = Outcome { unwinding: unwinding.bytes, ..Outcome::default() };

            books.recall_all(registry); // V6
            let freed = shortage.tracked.saturating_sub(search.top.node.used()).max(0);
            let expected = freed.saturating_add(unwinding.bytes);
            if expected >= shortage.excess || search.top.node.cause().is_some() {
                return outcome;
            }
            let mut need = shortage.need - expected;
            let mut last = &search.top.node.extras.work;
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
                work.unreported.store(last.unreported.load(Relaxed), Relaxed);
                last.unreported.store(level.slot, Relaxed);
                last = work;
                outcome.any_has_children |= level.node.has_children();
                need -= bytes;
                outcome.victims += 1;
                outcome.unwinding = outcome.unwinding.saturating_add(bytes);
            }
            outcome
        })
    }

    /// Wakes the victims of [`Self::cancel_for`], and tells the host of each.
    pub(super) fn announce_victims(&self, outcome: &Outcome, host: &mut impl Host) {
        let work = |slot| &self.books.tree.node(slot).extras.work;
        let next_victim = || {
            let slot = Some(work(ROOT).unreported.load(Relaxed)).filter(|slot| *slot != ROOT)?;
            work(ROOT).unreported.store(work(slot).unreported.load(Relaxed), Relaxed);
            // This takes over the handle that `cancel_for` added.
            Some((Tracker { ledger: self, slot }, work(slot).grounds()?))
        };
        // Finding descendants takes a sweep of the table, so one is made for all the victims.
        let mut needs_sweep = outcome.any_has_children;
        let mut woken: Option<(Tracker<'_, P, S>, _)> = None;
        repeat_despite_panic(|| {
            if mem::take(&mut needs_sweep) {
                self.root().wake_cancelled();
            } else if let Some((victim, grounds)) = woken.take() {
                host.report(Event::Cancelled { tracker: victim.path(), grounds });
            } else {
                let (victim, _) = woken.insert(self.books.locked(|_| next_victim())?);
                if !outcome.any_has_children {
                    victim.wake_cancelled();
                }
            }
            Some(())
        });
    }
}
