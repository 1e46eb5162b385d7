//! The shortage that a checkpoint finds: an ancestor is over its limit. One victim goes at a time.

use super::{Found, GRACE, Rank, Search, Shortage, pause_after};
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::{Ledger, Storage, Tracker};
use crate::tree::work::Work;
use crate::tree::{NodeRef, Slots};

struct OverLimit<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    over: NodeRef<'l, S>,
    /// The ledger's count of victims when the search began.
    victims_before: u32,
    best: Option<(Rank, Tracker<'l, P, S>)>,
    is_spent: bool,
}

impl<'l, P: Platform, S: Storage> Shortage<'l, P, S> for OverLimit<'l, P, S> {
    const CAUSE: Cause = Cause::AncestorOverLimit;

    fn need(&self) -> isize {
        self.over.used().saturating_sub(self.over.limit()).max(0)
    }

    fn offer(&mut self, rank: Rank, candidate: NodeRef<'l, S>) {
        if self.best.as_ref().is_none_or(|(best, _)| rank > *best) {
            self.best = Some((rank, self.ledger.handle(candidate.id())));
        }
    }

    fn must_free(&self, found: &Found) -> isize {
        isize::from(!found.has_victim && self.need() > found.unwinding)
    }

    /// Two checkpoints may search at once. The one that comes second must not add a victim:
    ///
    /// ```text
    /// one checkpoint                          another
    /// finds no victim, and picks A            finds no victim, and picks B, which has just grown
    /// cancels A, and counts a victim
    ///                                         sees that the count has changed, and gives up
    /// ```
    fn next_candidate(&mut self, ledger_lock: &Slots) -> Option<NodeRef<'l, S>> {
        let is_first = !core::mem::replace(&mut self.is_spent, true);
        let (_, best) = self.best.as_ref()?;
        (is_first && ledger_lock.victims == self.victims_before).then(|| best.node())
    }

    fn report(&mut self, victim: &Tracker<'l, P, S>) {
        self.over.work().inspect(|work| work.victim.store(victim.node().slot, Relaxed));
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Cancels and wakes one victim beneath `over`, unless an earlier one is still unwinding.
    pub(in crate::tracker) fn relieve_limit(&self, over: NodeRef<'_, S>) {
        let work = over.work();
        let now = work.and_then(|_| self.platform().now());
        let search = Search { ledger: self, top: over, now, grace: GRACE };
        let is_due = || !work.is_some_and(|work| search.is_settled(work));
        let Some(victims_before) = self.locked(|lock| is_due().then_some(lock.victims)) else {
            return;
        };
        let outcome = search.run(&mut OverLimit {
            ledger: self,
            over,
            victims_before,
            best: None,
            is_spent: false,
        });
        if let Some(work) = work.filter(|_| outcome.victims == 0) {
            work.searched_at.set(now);
            work.searched.store(outcome.visited, Relaxed);
        }
    }
}

impl<P: Platform, S: Storage> Search<'_, P, S> {
    /// Whether the last search's outcome still stands. Every checkpoint beneath a tracker that is
    /// over its limit asks, so this visits no subtree. The caller holds the ledger's lock.
    fn is_settled(&self, work: &Work) -> bool {
        let tree = self.ledger.tree();
        // The slot may have another tracker by now.
        let last = tree.at_slot(work.victim.load(Relaxed));
        let is_ours = last.cause() == Some(Cause::AncestorOverLimit)
            && last.depth > self.top.depth
            && tree.is_within(last, self.top);
        let since_search = self.now.and_then(|now| work.searched_at.age(now));
        (is_ours && last.has_handles() && self.is_unwinding(last))
            || since_search.is_some_and(|age| age < pause_after(work.searched.load(Relaxed)))
    }
}
