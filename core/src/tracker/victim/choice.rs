//! Choosing victims from what a survey finds, and stopping them.

use super::survey::Found;
use super::{
    Candidates, Outcome, Rank, Search, first_baseline, least_growth_that_stops, one_percent,
};
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::{Storage, Tracker};
use crate::tree::NodeRef;
use crate::tree::standing::Phase;
use crate::wait_list::repeat_despite_panic;

/// If more victims than this are needed, and candidates are not kept, they are taken in bulk.
const MOST_SURVEYS: isize = 64;

/// Whom a survey stops as it goes.
#[derive(Clone, Copy)]
enum Bulk {
    Nobody,
    /// Work that has grown by this much (V7).
    Grown(isize),
    /// Work that ranks about as high as this.
    Like(Rank),
}

/// The state of one search.
struct Choice<'s, 'l, P: Platform, S: Storage, C> {
    search: &'s Search<'l, P, S>,
    candidates: &'s mut C,
    /// Work with less than 1% of this is small (V4).
    scale: isize,
    /// The last survey, and the top's usage after it (V6).
    found: Found,
    used: isize,
    /// What the small candidates hold together, and what those that grew only a little grew by.
    small: isize,
    small_growth: isize,
    /// Whether small work has been found to meet most of the need.
    takes_small: bool,
    victims: usize,
}

impl<'l, P: Platform, S: Storage> Search<'l, P, S> {
    /// Cancels work until the shortage is met, and wakes each victim. The ledger's lock is held for
    /// one tracker at a time.
    pub fn run(&self, candidates: &mut impl Candidates<'l, P, S>) -> Outcome {
        self.ledger.flush();
        let (shortage, used) = (&self.shortage, self.top.used());
        let need = used.saturating_sub(shortage.most).saturating_add(shortage.aim);
        let mut choice = Choice {
            search: self,
            candidates,
            scale: need.max(shortage.limit),
            found: Found::default(),
            used,
            small: 0,
            small_growth: 0,
            takes_small: false,
            victims: 0,
        };
        let baseline = choice.stop_growing_work();
        if choice.excess() > 0 {
            choice.meet_the_need();
        }
        let Found { unwinding, stuck, visited, .. } = choice.found;
        let (victims, is_relieved) = (choice.victims, choice.excess() <= stuck);
        Outcome { victims, unwinding, stuck, is_relieved, baseline, visited }
    }
}

impl<'l, P: Platform, S: Storage, C: Candidates<'l, P, S>> Choice<'_, 'l, P, S, C> {
    /// How far memory would be short with everything gone that is on its way out.
    fn excess(&self) -> isize {
        let shortage = &self.search.shortage;
        let leaving = self.found.unwinding.saturating_add(shortage.promised);
        self.used.saturating_sub(shortage.most).saturating_sub(leaving)
    }

    /// What is left to free, once anybody must be cancelled.
    fn need(&self) -> isize {
        self.excess().saturating_add(self.search.shortage.aim)
    }

    /// Makes the first survey, and applies V7. Returns the baseline.
    fn stop_growing_work(&mut self) -> isize {
        let shortage = self.search.shortage;
        if let Some(baseline) = shortage.baseline {
            self.survey(false, Bulk::Nobody);
            if self.found.unwinding > 0 || self.found.stuck > 0 || shortage.promised > 0 {
                // What victims took before they heard is not the growth of the rest.
                let baseline = baseline.saturating_add(self.found.grown_after_stop);
                let growth = self.used.saturating_sub(baseline);
                let is_due = !shortage.is_minor && self.used > shortage.most;
                if let Some(least) =
                    least_growth_that_stops(growth, shortage.limit).filter(|_| is_due)
                {
                    let is_in_vain = self.small_growth <= growth / 2;
                    let least = if is_in_vain { one_percent(shortage.limit) } else { least };
                    self.survey(false, Bulk::Grown(least));
                }
                return baseline;
            }
        }
        self.survey(true, Bulk::Nobody);
        first_baseline(shortage.cause, self.used, shortage.most, shortage.limit)
    }

    fn meet_the_need(&mut self) {
        loop {
            let mut last: Option<Rank> = None;
            repeat_despite_panic(|| {
                let (rank, slot) = (self.need() > 0).then(|| self.candidates.take_best())??;
                if rank.is_small() {
                    let need = self.need().saturating_sub(self.found.stuck);
                    self.takes_small |= need > 0 && self.small > need / 2;
                    (self.takes_small && need > 0).then_some(())?;
                }
                last = self.stop(slot, false).then_some(rank).or(last);
                Some(())
            });
            match last.filter(|_| !C::KEEPS_ALL && self.need() > 0) {
                Some(last) => self.survey(false, Bulk::Like(last)),
                None => return,
            }
        }
    }

    /// Offers the candidates anew. With `is_first`, growth is measured from now.
    fn survey(&mut self, is_first: bool, bulk: Bulk) {
        let search = self.search;
        self.candidates.clear();
        (self.small, self.small_growth) = (0, 0);
        let found = search.survey(is_first, &mut |node, bytes| self.consider(node, bytes, bulk));
        search.ledger.flush();
        (self.found, self.used) = (found, search.top.used());
    }

    fn consider(&mut self, node: NodeRef<'l, S>, bytes: isize, bulk: Bulk) {
        if self.search.is_spared(node, bytes) {
            return;
        }
        let rank = Rank::of(node.work(), bytes, self.scale);
        let growth = node.used().saturating_sub(node.standing.baseline());
        match bulk {
            Bulk::Grown(least) if growth >= least => _ = self.stop(node.slot, true),
            Bulk::Like(last)
                if rank.is_like(last)
                    && (self.need() - self.found.stuck) / MOST_SURVEYS > bytes =>
            {
                self.stop(node.slot, false);
            }
            _ => {
                self.candidates.offer(rank, node);
                if rank.is_small() {
                    self.small = self.small.saturating_add(bytes);
                }
                if (1..one_percent(self.search.shortage.limit)).contains(&growth) {
                    self.small_growth = self.small_growth.saturating_add(growth);
                }
            }
        }
    }

    /// Cancels, wakes and reports the work in `slot`, if it still qualifies. Returns whether it did.
    fn stop(&mut self, slot: u32, is_growing: bool) -> bool {
        let Some(victim) = self.cancel(slot, is_growing) else { return false };
        self.search.ledger.platform().notify_victim(victim.id);
        // Waking and reporting are steps of their own, since either may panic.
        let mut steps = [true, false].into_iter();
        repeat_despite_panic(|| {
            match steps.next()? {
                true => self.search.ledger.wake_subtree(victim.node()),
                false => self.candidates.report(&victim),
            }
            Some(())
        });
        true
    }

    fn cancel(&mut self, slot: u32, is_growing: bool) -> Option<Tracker<'l, P, S>> {
        let search = self.search;
        let (tree, top, cause) = (search.ledger.tree(), search.top, search.shortage.cause);
        search.ledger.locked(|lock| {
            let node = tree.at_slot(slot);
            // It may have shrunk since the survey, or earlier victims may have brought an ancestor
            // down to its floor.
            let bytes = search.gain(node).filter(|_| top.cause().is_none())?;
            self.candidates.claim(lock, node).then_some(())?;
            if let Some(work) = node.work() {
                work.chosen_with.store(bytes, Relaxed);
                work.was_growing.store(is_growing, Relaxed);
                work.cancelled_at.set(search.now);
            }
            node.standing.set_limit_depth(top.depth);
            node.standing.set_baseline(node.used());
            // The victim's next checkpoint must find the shortage under way, or it would run on.
            if cause == Cause::AncestorOverLimit && top.standing.phase() == Phase::Unsearched {
                top.standing.set_phase(Phase::Unwinding);
            }
            tree.cancel(lock, node, cause);
            lock.victims = lock.victims.wrapping_add(1);
            for work in search.between(node).filter_map(|above| above.node.work()) {
                work.unwinding.store(work.unwinding.load(Relaxed).saturating_add(bytes), Relaxed);
            }
            self.found.unwinding = self.found.unwinding.saturating_add(bytes);
            self.victims += 1;
            Some(search.ledger.handle(node.id()))
        })
    }
}
