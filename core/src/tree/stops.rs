//! Cancelling a tracker, and the beginning and end of a shortage. Each is counted (promise 4).

use super::reclamation::RealMemory;
use super::standing::Phase;
use super::{NodeRef, Slots, Tables, Tree};
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::{Optional, Relaxed};

impl<P: Platform, S: Tables> Tree<P, S> {
    /// What an arbiter says of real memory, in a ledger that can have one.
    #[inline(always)]
    pub fn real_memory(&self) -> Option<&RealMemory> {
        self.root().node.work().and(self.real_memory.get())
    }

    /// Cancels a tracker, unless it is cancelled already. Returns whether it was not. The program's
    /// own cause replaces one that would have ended with a shortage.
    pub fn cancel(&self, ledger_lock: &Slots, node: NodeRef<'_, S>, cause: Cause) -> bool {
        let is_new = node.cause().is_none() || (node.is_stopped_for_now() && !cause.is_shortage());
        if is_new {
            node.set_cause(Some(cause));
            self.meet_builders(ledger_lock);
        }
        if is_new && cause != Cause::Finished {
            node.standing.count_stop();
            self.count_events(node.slot, |totals| &totals.cancellations, 1);
        }
        is_new
    }

    /// Lets an unmarked leaf that the rule has stopped run again.
    pub fn resume(&self, _ledger_lock: &Slots, node: NodeRef<'_, S>) {
        if node.is_stopped_for_now() {
            node.set_cause(None);
        }
    }

    /// Why a tracker is cancelled, leaving out a stop whose shortage is over. The caller has flushed.
    pub fn lasting_cause(&self, node: NodeRef<'_, S>) -> Option<Cause> {
        node.cause().filter(|cause| match cause {
            _ if !node.is_stopped_for_now() => true,
            Cause::MemoryShort => self.is_real_memory_short_for(node),
            _ => self.path_from_slot(node.slot).any(|above| {
                above.depth == node.standing.limit_depth()
                    && above.standing.phase() >= Phase::Unwinding
                    && above.used() > above.limit()
            }),
        })
    }

    fn is_real_memory_short_for(&self, node: NodeRef<'_, S>) -> bool {
        self.real_memory().zip(node.work()).is_some_and(|(real, work)| {
            (real.is_hard.load(Relaxed) && self.root().used() > self.root().ceiling())
                || (real.is_soft.load(Relaxed) && work.soft_limit_below(node.used()).is_some())
        })
    }

    /// Notes that a tracker has gone over its limit, unless that is known.
    pub fn begin_shortage(&self, _ledger_lock: &Slots, node: NodeRef<'_, S>, baseline: isize) {
        if node.standing.phase() == Phase::Within {
            node.standing.set_phase(Phase::Unsearched);
            node.standing.set_baseline(baseline);
            node.standing.count_overrun();
            self.count_events(node.slot, |totals| &totals.overruns, 1);
        }
    }

    /// Counts a checkpoint that fails for the limit of `node`.
    pub fn count_failed_checkpoint(&self, _ledger_lock: &Slots, node: NodeRef<'_, S>) {
        node.standing.count_failed_checkpoint();
        self.count_events(node.slot, |totals| &totals.failed_checkpoints, 1);
    }

    /// Notes that a tracker is within its limit again, unless it has grown since the caller looked.
    pub fn end_shortage(&self, _ledger_lock: &Slots, node: NodeRef<'_, S>) {
        if node.standing.phase() != Phase::Within && node.used() <= node.limit() {
            node.standing.set_phase(Phase::Within);
            node.standing.set_baseline(node.used());
        }
    }
}
