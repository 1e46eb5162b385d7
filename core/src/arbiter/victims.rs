//! The shortage that an arbiter finds: real memory is short, and as many victims go as it takes.

use super::ranking::Ranking;
use super::{Event, Host};
use crate::error::Cause;
use crate::platform::Platform;
use crate::tracker::victim::{Found, Rank, Shortage};
use crate::tracker::{Storage, Tracker};
use crate::tree::{Full, NodeRef, Slots};

/// How much memory must go, as of a reading.
pub struct RealMemory<'h, 'l, P: Platform, S: Storage, H> {
    pub ranking: Ranking<'l, P, S>,
    /// The root's usage just before the reading. What has been freed since counts as relief.
    pub tracked: isize,
    /// How far the threshold is passed. If that much is on its way out, nobody else is cancelled.
    pub excess: isize,
    /// What to free once anybody must be.
    pub need: isize,
    /// Whether work within its soft limit is spared.
    pub is_minor: bool,
    pub host: &'h mut H,
}

impl<'l, P: Platform, S: Storage<Extras = Full>, H: Host> Shortage<'l, P, S>
    for RealMemory<'_, 'l, P, S, H>
{
    const CAUSE: Cause = Cause::MemoryShort;

    fn need(&self) -> isize {
        self.need
    }

    fn offer(&mut self, rank: Rank, candidate: NodeRef<'l, S>) {
        if self.is_still_due(candidate, rank.bytes) {
            self.ranking.add(rank, candidate);
        }
    }

    fn must_free(&self, found: &Found) -> isize {
        let root = self.ranking.tree.root();
        let expected =
            self.tracked.saturating_sub(root.used()).max(0).saturating_add(found.unwinding);
        if expected >= self.excess || root.cause().is_some() { 0 } else { self.need - expected }
    }

    fn next_candidate(&mut self, _ledger_lock: &Slots) -> Option<NodeRef<'l, S>> {
        self.ranking.take_best()
    }

    fn is_still_due(&self, candidate: NodeRef<'l, S>, bytes: isize) -> bool {
        self.ranking.was_built_before(candidate)
            && (!self.is_minor
                || candidate.work().is_some_and(|work| work.soft_limit_below(bytes).is_some()))
    }

    fn report(&mut self, victim: &Tracker<'l, P, S>) {
        if let Some(grounds) = victim.node().work().and_then(|work| work.grounds()) {
            self.host.report(Event::Cancelled { tracker: victim.path(), grounds });
        }
    }
}
