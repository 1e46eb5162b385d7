//! The candidates of an arbiter, which keeps them all in order and tells its host of each victim.

use super::ranking::Ranking;
use super::{Event, Host};
use crate::platform::Platform;
use crate::tracker::victim::{Candidates, Rank};
use crate::tracker::{Storage, Tracker};
use crate::tree::{Full, NodeRef, Slots};

pub struct Ranked<'h, 'l, P: Platform, S: Storage, H> {
    pub ranking: Ranking<'l, P, S>,
    pub host: &'h mut H,
}

impl<'l, P: Platform, S: Storage<Extras = Full>, H: Host> Candidates<'l, P, S>
    for Ranked<'_, 'l, P, S, H>
{
    const KEEPS_ALL: bool = true;

    fn clear(&mut self) {
        self.ranking.clear();
    }

    fn offer(&mut self, rank: Rank, candidate: NodeRef<'l, S>) {
        if self.ranking.was_built_before(candidate) {
            self.ranking.add(rank, candidate);
        }
    }

    fn take_best(&mut self) -> Option<(Rank, u32)> {
        self.ranking.take_best()
    }

    fn claim(&mut self, _ledger_lock: &Slots, candidate: NodeRef<'l, S>) -> bool {
        self.ranking.was_built_before(candidate)
    }

    fn report(&mut self, victim: &Tracker<'l, P, S>) {
        if let Some(grounds) = victim.node().work().and_then(|work| work.grounds()) {
            self.host.report(Event::Cancelled { tracker: victim.path(), grounds });
        }
    }
}
