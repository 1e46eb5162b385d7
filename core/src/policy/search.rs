//! The search for victims. It needs no heap, and holds no lock between two trackers.
//!
//! A *survey* walks the trackers beneath the one that is short. It adds up what stopped work still
//! holds, and keeps the best few candidates. Those are stopped in order until the need is met, and
//! if they fall short there is another survey.
//!
//! Searches may run at once. They rank alike, so they go for the same victim, and the search that
//! comes second surveys again (`loom-tests/tests/victims.rs`).

use core::mem;
use core::time::Duration;

use crate::ledger::base::bytes::reported;
use crate::ledger::base::waiters::repeat_despite_panic;
use crate::ledger::form::{MAX_DEPTH, Stop};
use crate::{Cause, Grounds, Hooks, Platform, Storage, Tracker};

/// How long stopped work counts as freed, unless an arbiter is told otherwise.
pub const GRACE: Duration = Duration::from_secs(3);
/// How many candidates a survey keeps.
const KEPT: usize = if cfg!(loom) { 2 } else { 4 };
/// After this many victims, a survey stops any work that ranks at least half as high as the best.
const EXACT_VICTIMS: usize = 64;

/// What a search is to achieve.
#[derive(Clone, Copy)]
pub struct Goal {
    pub cause: Cause,
    pub limit: usize,
    /// Nobody is chosen unless the usage would be above this with all stopped work gone.
    pub most: isize,
    /// Victims are then chosen until that usage is down to this.
    pub aim: isize,
    /// Whether only work above its soft limit may be chosen.
    pub is_minor: bool,
    pub now: Option<Duration>,
    pub grace: Duration,
}

/// What a search leaves.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    /// What stopped work holds and is expected to free.
    pub leaving: usize,
    /// What is still needed once that work has gone.
    pub need: usize,
    /// The largest [pardon](Tracker::stop_for_shortage) of any victim.
    pub pardon: usize,
    /// What the children of the tracker that is short hold.
    pub in_children: usize,
    pub victims: usize,
    pub visited: usize,
}

/// The greatest goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_large: bool,
    is_query: bool,
    /// The ratio of usage to soft limit, in units of 2^-16, or 0 within the soft limit.
    overcommit: usize,
    bytes: usize,
}

impl Rank {
    fn halved(self) -> Self {
        match self.overcommit {
            0 => Self { bytes: self.bytes / 2, ..self },
            ratio => Self { overcommit: ratio / 2, bytes: 0, ..self },
        }
    }
}

struct Candidate<'l, P: Platform, S: Storage> {
    rank: Rank,
    /// The tracker's count of protections, from before the survey found that it has none.
    protections: u8,
    tracker: Tracker<'l, P, S>,
}

struct Search<'s, 'l, P: Platform, S: Storage, R> {
    top: &'s Tracker<'l, P, S>,
    goal: Goal,
    report: R,
    outcome: Outcome,
    best: [Option<Candidate<'l, P, S>>; KEPT],
    /// Work that holds less than this is small.
    least_large: usize,
    /// What the small candidates hold together.
    in_small: usize,
    /// Whether some stopped work is past its grace period.
    is_any_stuck: bool,
    /// Whether small work is worth stopping, once that has been decided.
    takes_small: bool,
    /// While this is set, a survey at once stops each candidate of this rank or above.
    sweeps_from: Option<Rank>,
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// Stops work beneath this tracker as far as `goal` calls for, and tells `report` of each victim.
    pub(super) fn search(&self, goal: Goal, report: impl FnMut(&Self, Grounds)) -> Outcome {
        let need: usize = reported((self.used_exact() as isize).saturating_sub(goal.aim));
        let mut search = Search {
            top: self,
            goal,
            report,
            outcome: Outcome::default(),
            best: [const { None }; KEPT],
            least_large: goal.limit.max(need).div_ceil(100),
            in_small: 0,
            is_any_stuck: false,
            takes_small: false,
            sweeps_from: None,
        };
        search.survey();
        repeat_despite_panic(|| search.stop_next());
        search.outcome
    }

    /// Stops this work because the ancestor at `limit_depth` is `excess` bytes over its `limit`.
    /// Returns false if the work was stopped already, or its count of `protections` has changed.
    ///
    /// The work's last step, as far as that step passed the limit, becomes its *pardon*. Other work
    /// is not judged on a pardon, so one huge step does not fail every request beside it.
    pub(super) fn stop_for_shortage(
        &self,
        (cause, limit_depth): (Cause, u8),
        (limit, excess): (usize, usize),
        grounds: Grounds,
        protections: u8,
    ) -> bool {
        // Where no checkpoint has seen all of the work, only what it holds beyond the whole limit is
        // known to be from one step.
        let before: Option<usize> = self.last_checkpoint().held().filter(|_| !self.has_had_child());
        let step: usize = self.used().saturating_sub(before.unwrap_or(limit));
        self.stop(Stop { cause, is_temporary: !self.is_marked(), limit_depth }, || {
            let is_unprotected: bool = self.protections() == protections;
            if is_unprotected {
                self.last_checkpoint().set_exception(step.min(excess));
                self.work().inspect(|work| work.note_stop(grounds));
            }
            is_unprotected
        })
    }

    /// Tells the port of this victim, and wakes the victim's futures.
    pub(super) fn wake_victim(&self) {
        S::Hooks::notify_victim(self.id);
        self.wake_subtree();
    }

    /// Whether this marked work has a protected descendant.
    pub(super) fn shelters_protected_work(&self) -> bool {
        self.is_marked() && self.descendants(MAX_DEPTH).any(|it| it.is_protected())
    }

    /// Whether the work has ended, so that stopping it would free nothing.
    fn has_ended(&self) -> bool {
        self.is_dropped() && self.descendants(MAX_DEPTH).all(|it| it.is_dropped())
    }

    /// What the stopped work beneath this tracker holds.
    fn held_by_stopped_work(&self) -> usize {
        let is_outermost_stop = |it: &Self| {
            let mut between = it.lineage().skip(1).take_while(|above| above.id != self.id);
            it.own_stop().is_some() && between.all(|above| above.own_stop().is_none())
        };
        let stopped = self.descendants(MAX_DEPTH).filter(is_outermost_stop);
        stopped.filter(|it| !it.has_ended()).fold(0, |sum, it| sum.saturating_add(it.used()))
    }
}

impl<'l, P: Platform, S: Storage, R: FnMut(&Tracker<'l, P, S>, Grounds)> Search<'_, 'l, P, S, R> {
    fn survey(&mut self) {
        self.best = [const { None }; KEPT];
        (self.outcome.leaving, self.in_small) = (0, 0);
        self.outcome.in_children = self.walk(self.top, &mut { usize::MAX });
        // Read the usage after the walk. Otherwise bytes that a victim frees in between count as
        // used but not as leaving, and a second victim is stopped.
        let staying: isize = self.top.used_exact().saturating_sub(self.outcome.leaving) as isize;
        let is_short: bool = staying > self.goal.most || self.outcome.victims > 0;
        let need: usize = reported(staying.saturating_sub(self.goal.aim));
        self.outcome.need = if is_short { need } else { 0 };
    }

    /// Surveys the children of `group`, and returns what they hold. No work is chosen there once it
    /// has lost the `spare` bytes by which it is above its guarantees.
    fn walk(&mut self, group: &Tracker<'l, P, S>, spare: &mut usize) -> usize {
        let mut in_children: usize = 0;
        let mut next: Option<Tracker<'l, P, S>> = group.next_child(None);
        while let Some(child) = next {
            self.outcome.visited += 1;
            in_children = in_children.saturating_add(child.used());
            self.visit(&child, spare);
            next = group.next_child(Some(&child));
        }
        in_children
    }

    fn visit(&mut self, tracker: &Tracker<'l, P, S>, spare: &mut usize) {
        if let Some((stop, _)) = tracker.own_stop() {
            return self.count_stopped(tracker, stop);
        }
        let (held, protections): (usize, u8) = (tracker.used(), tracker.protections());
        let allowed: usize = match tracker.guarantee() {
            _ if tracker.is_protected() => 0,
            0 => *spare,
            floor => {
                let kept: usize = floor.saturating_add(tracker.held_by_stopped_work());
                held.saturating_sub(kept).min(*spare)
            }
        };
        let mut left: usize = allowed;
        if tracker.is_group() {
            self.walk(tracker, &mut left);
        } else if allowed > 0
            && let Some(rank) = self.rank(tracker, held)
        {
            let taken: usize =
                self.offer(Candidate { rank, protections, tracker: tracker.clone() });
            left = left.saturating_sub(taken);
        }
        *spare -= allowed - left;
    }

    fn count_stopped(&mut self, tracker: &Tracker<'l, P, S>, stop: Stop) {
        if tracker.has_ended() {
            return;
        }
        let held: usize = tracker.used();
        let pardon = tracker.last_checkpoint().exception().filter(|_| stop.cause.is_shortage());
        self.outcome.pardon = self.outcome.pardon.max(pardon.unwrap_or(0).min(held));
        let time: Option<Duration> =
            tracker.work().zip(self.goal.now).map(|(work, now)| work.stopped_for(now));
        if time.is_some_and(|time| time >= self.goal.grace) {
            self.is_any_stuck |= held >= self.least_large;
        } else {
            self.outcome.leaving = self.outcome.leaving.saturating_add(held);
        }
    }

    /// The rank of work that holds `bytes`, unless the work cannot be chosen.
    fn rank(&self, work: &Tracker<'l, P, S>, bytes: usize) -> Option<Rank> {
        let overcommit: usize = match work.soft_limit() {
            soft_limit if bytes <= soft_limit => 0,
            soft_limit => {
                // Linux has no 128-bit division.
                let ratio: u64 = (bytes as u64).saturating_mul(1 << 16) / soft_limit.max(1) as u64;
                usize::try_from(ratio).unwrap_or(usize::MAX)
            }
        };
        let is_spared: bool = bytes == 0
            || self.goal.is_minor && overcommit == 0
            || work.has_ended()
            || work.shelters_protected_work();
        let (is_large, is_query): (bool, bool) = (bytes >= self.least_large, !work.is_load());
        (!is_spared).then_some(Rank { is_large, is_query, overcommit, bytes })
    }

    /// Keeps a candidate if it is among the best, or in a sweep stops it. Returns the bytes stopped.
    fn offer(&mut self, candidate: Candidate<'l, P, S>) -> usize {
        let rank: Rank = candidate.rank;
        if self.outcome.need > 0 && self.sweeps_from.is_some_and(|least| rank >= least) {
            return if self.stop(&candidate) { rank.bytes } else { 0 };
        }
        if !rank.is_large {
            self.in_small = self.in_small.saturating_add(rank.bytes);
        }
        let mut carried: Option<Candidate<'l, P, S>> = Some(candidate);
        for place in &mut self.best {
            if carried.as_ref().map(|it| it.rank) > place.as_ref().map(|it| it.rank) {
                mem::swap(place, &mut carried);
            }
        }
        0
    }

    /// Goes on to the best candidate. Returns `None` once the search is over.
    fn stop_next(&mut self) -> Option<()> {
        self.sweeps_from = None;
        let next: Option<Candidate<'l, P, S>> = self.best.iter_mut().find_map(Option::take);
        let next: Candidate<'l, P, S> = next.filter(|_| self.outcome.need > 0)?;
        if !next.rank.is_large && !self.takes_small {
            self.takes_small = !self.is_any_stuck && self.in_small > self.outcome.need / 2;
            self.takes_small.then_some(())?;
        }
        // The other candidates may have been ranked before a change that bears on them too.
        let is_guaranteed: bool = next.tracker.lineage().skip(1).any(|it| it.guarantee() > 0);
        let is_survey_good: bool = self.stop(&next) && !is_guaranteed;
        if self.outcome.victims >= EXACT_VICTIMS {
            self.sweeps_from = Some(next.rank.halved());
        }
        let is_spent: bool = self.sweeps_from.is_some() || self.best.iter().all(Option::is_none);
        if self.outcome.need > 0 && (is_spent || !is_survey_good) {
            self.survey();
        }
        Some(())
    }

    /// Returns false if the candidate has changed since the survey.
    fn stop(&mut self, candidate: &Candidate<'l, P, S>) -> bool {
        let Candidate { rank, protections, tracker } = candidate;
        let held: usize = rank.bytes;
        let grounds: Grounds = match rank {
            Rank { overcommit: 1.., .. } => {
                Grounds::OverSoftLimit { held, soft_limit: tracker.soft_limit() }
            }
            Rank { is_query: true, .. } => Grounds::Largest { held },
            Rank { .. } => Grounds::LargestLoad { held },
        };
        let Goal { cause, limit, .. } = self.goal;
        let (depth, excess) = (self.top.account().depth(), self.top.used().saturating_sub(limit));
        if tracker.used() < held / 2
            || !tracker.stop_for_shortage((cause, depth), (limit, excess), grounds, *protections)
        {
            return false;
        }
        self.count_stopped(tracker, Stop { cause, is_temporary: false, limit_depth: depth });
        self.outcome.victims += 1;
        self.outcome.need = self.outcome.need.saturating_sub(held);
        (self.report)(tracker, grounds);
        tracker.wake_victim();
        true
    }
}
