//! The victim rule: whose work to cancel when a tracker is over its limit (promise 4), or when
//! real memory is short. One driver, [`Search::run`], serves both as a [`Shortage`].
//!
//! - **V1.** *Work* is a live tracker marked as a query or a load, or else a live leaf. Whatever
//!   lies beneath a marked tracker is part of it.
//! - **V2.** Only trackers beneath the one to be relieved have a say, so neither a mark nor a
//!   guarantee shields a tracker's descendants from its own limit.
//! - **V3.** Protected work, and work within a guaranteed floor, is never chosen.
//! - **V4.** The rest is taken by [`Rank`].
//! - **V5.** Cancelled work counts as freed for a grace period. After that it is stuck.
//! - **V6.** Frees go on during a search. So what must be freed is read last, after a flush: bytes
//!   that have left the count of V5 are then missing from that too, and cost no second victim.

mod over_limit;
mod rank;
mod survey;

use core::time::Duration;

pub use rank::Rank;
pub use survey::Found;

use super::{Ledger, Storage, Tracker};
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tree::{NodeRef, Slots};
use crate::wait_list::repeat_despite_panic;

/// How long cancelled work counts as freed, unless an arbiter is told otherwise.
pub const GRACE: Duration = Duration::from_secs(3);

/// A reason to cancel work, and the candidates for it.
pub trait Shortage<'l, P: Platform, S: Storage> {
    const CAUSE: Cause;

    /// About how much must be freed, which a candidate's [`Rank`] depends on.
    fn need(&self) -> isize;

    /// Hears of work that may be cancelled. It is kept in place only during this call.
    fn offer(&mut self, rank: Rank, candidate: NodeRef<'l, S>);

    /// How much victims must free, given what the survey `found` on its way out (V6).
    fn must_free(&self, found: &Found) -> isize;

    /// The best candidate that is left, which is still in the tree.
    fn next_candidate(&mut self, ledger_lock: &Slots) -> Option<NodeRef<'l, S>>;

    /// Whether a candidate that now holds `bytes` is still to be cancelled.
    fn is_still_due(&self, _candidate: NodeRef<'l, S>, _bytes: isize) -> bool {
        true
    }

    /// Hears of a victim, once it has been woken. No lock is held.
    fn report(&mut self, victim: &Tracker<'l, P, S>);
}

/// What a search came to.
pub struct Outcome {
    pub victims: usize,
    /// The bytes that they and earlier cancelled work are about to free.
    #[cfg_attr(not(feature = "arbiter"), allow(dead_code))]
    pub unwinding: isize,
    /// How many trackers it visited.
    pub visited: u32,
}

/// How long to wait after a search that visited this many trackers and found nobody.
pub fn pause_after(visited: u32) -> Duration {
    Duration::from_millis((visited / 1024).into())
}

/// One search for victims beneath `top`, which the caller keeps in place (T3).
pub struct Search<'l, P: Platform, S: Storage> {
    pub ledger: &'l Ledger<P, S>,
    pub top: NodeRef<'l, S>,
    pub now: Option<Duration>,
    pub grace: Duration,
}

impl<'l, P: Platform, S: Storage> Search<'l, P, S> {
    /// Cancels work in order of rank until the shortage is met, and wakes each victim. The ledger's
    /// lock is held for one tracker at a time.
    pub fn run<W: Shortage<'l, P, S>>(&self, shortage: &mut W) -> Outcome {
        self.ledger.flush();
        let need = shortage.need();
        let found = self
            .survey(&mut |node, bytes| shortage.offer(Rank::of(node.work(), bytes, need), node));
        self.ledger.flush();
        let mut left = shortage.must_free(&found);

        let mut outcome =
            Outcome { victims: 0, unwinding: found.unwinding, visited: found.visited };
        let mut to_report: Option<Tracker<'l, P, S>> = None;
        // Waking and reporting are steps of their own, since either may panic.
        repeat_despite_panic(|| {
            if let Some(victim) = to_report.take() {
                shortage.report(&victim);
            } else if let Some((victim, bytes)) =
                (left > 0).then(|| self.cancel_next(shortage))??
            {
                (left, outcome.victims) = (left - bytes, outcome.victims + 1);
                outcome.unwinding = outcome.unwinding.saturating_add(bytes);
                self.ledger.platform().notify_victim(victim.id);
                self.ledger.wake_subtree(to_report.insert(victim).node());
            }
            Some(())
        });
        outcome
    }

    /// Takes the next candidate, if there is one. If it still qualifies, cancels it and returns it
    /// with the bytes that it will free.
    fn cancel_next<W: Shortage<'l, P, S>>(
        &self,
        shortage: &mut W,
    ) -> Option<Option<(Tracker<'l, P, S>, isize)>> {
        self.ledger.locked(|lock| {
            let node = shortage.next_candidate(lock)?;
            // It may have shrunk since the survey, or earlier victims may have brought an ancestor
            // down to its floor.
            let bytes = self.gain(node).filter(|bytes| shortage.is_still_due(node, *bytes));
            Some(bytes.map(|bytes| {
                if let Some(work) = node.work() {
                    work.chosen_with.store(bytes, Relaxed);
                    work.cancelled_at.set(self.now);
                }
                self.ledger.tree().cancel(lock, node, W::CAUSE);
                lock.victims = lock.victims.wrapping_add(1);
                for work in self.between(node).filter_map(|above| above.node.work()) {
                    work.unwinding
                        .store(work.unwinding.load(Relaxed).saturating_add(bytes), Relaxed);
                }
                (self.ledger.handle(node.id()), bytes)
            }))
        })
    }
}
