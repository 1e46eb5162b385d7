//! The shortage that a checkpoint finds: its tracker or an ancestor is over its limit.

use super::{
    Candidates, GRACE, Rank, Search, Shortage, first_baseline, least_growth_that_stops, one_percent,
};
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::{Ledger, Storage, Tracker};
use crate::tree::standing::Phase;
use crate::tree::work::Work;
use crate::tree::{NodeRef, Slots};

/// After a search, one checkpoint skips the next for each this many trackers that it visited. So
/// the cost for each checkpoint is constant on average, with no clock.
const VISITS_PER_CHECKPOINT: u32 = 16;

/// The best candidate alone, since a checkpoint has no memory for more.
struct Best<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    over: NodeRef<'l, S>,
    /// The ledger's count of victims, if no other search has added to it.
    victims: u32,
    rank: Option<Rank>,
    /// Keeps the candidate in place.
    handle: Option<Tracker<'l, P, S>>,
}

impl<'l, P: Platform, S: Storage> Candidates<'l, P, S> for Best<'l, P, S> {
    const KEEPS_ALL: bool = false;

    fn clear(&mut self) {
        self.rank = None;
    }

    fn offer(&mut self, rank: Rank, candidate: NodeRef<'l, S>) {
        if Some(rank) > self.rank {
            (self.rank, self.handle) = (Some(rank), Some(self.ledger.handle(candidate.id())));
        }
    }

    fn take_best(&mut self) -> Option<(Rank, u32)> {
        Some((self.rank.take()?, self.handle.as_ref()?.node().slot))
    }

    /// Two checkpoints may search at once. The one that comes second must not add a victim:
    ///
    /// ```text
    /// one checkpoint                          another
    /// finds no victim, and picks A            finds no victim, and picks B, which has just grown
    /// cancels A, and counts a victim
    ///                                         sees that the count has changed, and gives up
    /// ```
    fn claim(&mut self, ledger_lock: &Slots, _candidate: NodeRef<'l, S>) -> bool {
        let is_current = self.is_current(ledger_lock);
        self.victims = self.victims.wrapping_add(is_current.into());
        is_current
    }

    fn report(&mut self, victim: &Tracker<'l, P, S>) {
        self.over.work().inspect(|work| work.victim.store(victim.node().slot, Relaxed));
    }
}

impl<P: Platform, S: Storage> Best<'_, P, S> {
    /// Whether the shortage goes on, and no other search has chosen a victim meanwhile.
    fn is_current(&self, ledger_lock: &Slots) -> bool {
        ledger_lock.victims == self.victims && self.over.standing.phase() != Phase::Within
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Acts on a tracker on this one's path that is over its limit, with `used` bytes. Returns
    /// whether this work may go on, unless it was cancelled.
    pub(in crate::tracker) fn is_admitted(&self, over: NodeRef<'_, S>, used: isize) -> bool {
        let (limit, standing) = (over.limit(), &over.node.standing);
        if standing.phase() == Phase::Within {
            let baseline = first_baseline(Cause::AncestorOverLimit, used, limit, limit);
            self.ledger.locked(|lock| self.tree().begin_shortage(lock, over, baseline));
        }
        let notice = over.work().and_then(|work| work.reclamation.notice());
        let promised = notice.map_or(0, |notice| notice.promised);
        let least = || least_growth_that_stops(used.saturating_sub(standing.baseline()), limit);
        if over.id() == self.id {
            // Work that was asked to spill must get past its checkpoint to do so.
            return used - promised <= limit && least().is_none();
        }
        let beneath = self.tree().path(self.id).take_while(|node| node.depth > over.depth);
        let work = beneath.filter(|node| node.is_marked()).last().unwrap_or(self.node());
        let growth = || work.used().saturating_sub(work.standing.baseline());
        let is_culprit = least().is_some() && growth() >= one_percent(limit);
        self.ledger.relieve_limit(over, used, promised, is_culprit);
        // V7 binds even work that the search has skipped, or may not cancel.
        standing.phase() != Phase::Full && least().is_none_or(|least| growth() < least)
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Cancels and wakes victims beneath `over`, unless the last search's outcome still stands.
    /// It does not if the caller `is_culprit`, and has grown since.
    fn relieve_limit(&self, over: NodeRef<'_, S>, used: isize, promised: isize, is_culprit: bool) {
        let (work, standing) = (over.node.work(), &over.node.standing);
        let now = work.and_then(|_| self.platform().now());
        let due = self.locked(|lock| {
            let (phase, limit) = (standing.phase(), over.limit());
            let shortage = Shortage {
                cause: Cause::AncestorOverLimit,
                limit,
                most: limit,
                aim: 0,
                promised,
                is_minor: false,
                new_at: (phase == Phase::Unsearched).then_some(lock.victims),
                baseline: (phase == Phase::Unwinding).then(|| standing.baseline()),
            };
            let search = Search { ledger: self, top: over, shortage, now, grace: GRACE };
            let is_settled = shortage.new_at.is_none()
                && work.is_some_and(|it| search.is_settled(it, used, is_culprit));
            (phase != Phase::Within && !is_settled).then_some((search, lock.victims))
        });
        let Some((search, victims)) = due else { return };
        let mut best = Best { ledger: self, over, victims, rank: None, handle: None };
        let outcome = search.run(&mut best);
        self.locked(|lock| {
            // Another search's victim is missing from this outcome, which could wrongly say "full".
            if best.is_current(lock) {
                standing.set_phase(if outcome.is_relieved {
                    Phase::Unwinding
                } else {
                    Phase::Full
                });
                standing.set_baseline(outcome.baseline);
                if let Some(work) = work {
                    work.searched_with.store(used, Relaxed);
                    work.skips.store(outcome.visited / VISITS_PER_CHECKPOINT, Relaxed);
                }
            }
        });
    }
}

impl<P: Platform, S: Storage> Search<'_, P, S> {
    /// Whether the last search's outcome still stands. Every checkpoint beneath a tracker that is
    /// over its limit asks, so this visits no subtree. The caller holds the ledger's lock.
    fn is_settled(&self, work: &Work, used: isize, is_culprit: bool) -> bool {
        let grown = used.saturating_sub(work.searched_with.load(Relaxed));
        if grown.saturating_abs() >= one_percent(self.shortage.limit) || (is_culprit && grown > 0) {
            return false;
        }
        let tree = self.ledger.tree();
        // The slot may have another tracker by now.
        let last = tree.at_slot(work.victim.load(Relaxed));
        let is_ours = last.cause() == Some(Cause::AncestorOverLimit)
            && last.depth > self.top.depth
            && tree.is_within(last, self.top);
        let is_unwinding = is_ours && last.has_handles() && self.is_unwinding(last);
        let skips = work.skips.load(Relaxed);
        work.skips.store(skips.saturating_sub(1), Relaxed);
        skips > 0 || (is_unwinding && self.top.standing.phase() == Phase::Unwinding)
    }
}
