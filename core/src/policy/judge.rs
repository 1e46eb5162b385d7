//! Deciding a checkpoint: the work goes on, waits for room that is on its way, or stops.

use core::ops::Deref;
use core::task::Poll;
use core::time::Duration;

use super::marks::Work;
use super::shortage::{DRIFT, Outlook};
use crate::ledger::form::Form;
use crate::ledger::seam::{Caller, Review};
use crate::ledger::tracker::ceiling::{Gauge, Progress};
use crate::{Cause, Error, Grounds, Hooks, Ledger, Platform, Storage, Tracker};

/// How long large work waits for room that is on its way. Small work that would otherwise stop waits
/// twice as long, so that it gets the room of large work that gives up.
const PATIENCE: Duration = Duration::from_millis(250);
/// The most of that patience that one wait uses up. A longer wait means that the process did not run,
/// as under a CPU quota, and so could not make room either.
const LONGEST_WAIT: Duration = Duration::from_millis(10);
/// Small work waits this many times as long while the kernel stalls the process. The threads that
/// would make room are then held up for seconds, though the waiting thread may run.
const STALL_FACTOR: u32 = 20;

/// What a checkpoint remembers while it waits, and what a group's own task remembers between polls.
#[derive(Default)]
pub struct Patience {
    /// When the checkpoint was last judged, and how much patience it had used up then.
    waiting: Option<(Duration, Duration)>,
    /// What the task's tracker held before this poll, if the poll is above a ceiling.
    before_poll: Option<usize>,
    /// What the task's polls above a ceiling have added.
    grown: usize,
}

/// A limit that has no room for the work at a checkpoint.
pub struct Obstacle {
    /// [`Cause::MemoryShort`] if the limit is real memory's.
    pub cause: Cause,
    /// The depth of the tracker that has the limit.
    pub depth: u8,
    pub gauge: Gauge,
    pub has_hope: bool,
    /// Whether the work must stop once it cannot wait any longer.
    pub is_binding: bool,
    /// Whether the process lives on above its container's limit, so the kernel is stalling its threads.
    pub is_stalled: bool,
}

/// Passes a checkpoint of the tracker `id`, whose path is calm, unless real memory needs a look.
#[inline(always)]
pub fn is_calm<P: Platform, S: Storage>(ledger: &Ledger<P, S>, id: u32) -> bool {
    let account = ledger.form.account(id);
    let (held, last) = (account.used(), &account.state.policy.last_checkpoint);
    // Most checkpoints find the figure as it was, since small changes stay in the thread's lease.
    #[cfg(feature = "arbiter")]
    if last.is_at(held) {
        return ledger.is_real_memory_calm(0);
    } else if !ledger.is_real_memory_calm(held.saturating_sub(last.held().unwrap_or(0))) {
        return false;
    }
    last.record(held);
    true
}

/// See [`Seam::judge`](crate::ledger::seam::Seam::judge).
pub fn judge<P: Platform, S: Storage>(
    tracker: &Tracker<'_, P, S>,
    caller: Caller<'_>,
    patience: &mut Patience,
) -> Poll<Result<(), Error>> {
    let is_task: bool = !matches!(caller, Caller::Thread { .. });
    let held: usize = tracker.used();
    let mut obstacle: Option<Obstacle> = None;
    // A task in a group's own scope never ends for a shortage that others made.
    let mut is_others_fault: bool = is_task && tracker.is_group();
    for group in tracker.lineage() {
        let Some(used) = group.usage_over_limit() else { continue };
        obstacle = tracker.obstacle_at(&group, used, &mut is_others_fault);
        // A search may have chosen this work.
        tracker.check_cancelled()?;
        if obstacle.is_some() {
            break;
        }
    }
    #[cfg(feature = "arbiter")]
    let obstacle: Option<Obstacle> = obstacle.or_else(|| tracker.obstacle_in_real_memory());
    let Some(obstacle) = obstacle else {
        *patience = Patience::default();
        tracker.last_checkpoint().record(held);
        return Poll::Ready(Ok(()));
    };

    if is_others_fault && patience.lets_task_run(tracker, caller, obstacle.gauge.limit) {
        return Poll::Ready(Ok(()));
    }
    // If no victim can free real memory and this group holds the excess, a pause would never end.
    is_others_fault &=
        obstacle.cause != Cause::MemoryShort || obstacle.has_hope || held < obstacle.gauge.excess();
    let waits_longer = || {
        obstacle.is_binding
            && tracker.standing_beneath(obstacle.depth).0 <= obstacle.gauge.limit / 100
    };
    let may_wait: bool = is_others_fault
        || obstacle.has_hope
            && patience.lasts(S::Hooks::now(), waits_longer(), obstacle.is_stalled);
    match caller {
        Caller::Thread { may_sleep: true } if may_wait && S::Hooks::sleep() => Poll::Pending,
        Caller::FirstPoll(waker) | Caller::BeforePoll(waker) | Caller::AfterPoll(waker)
            if may_wait && S::Hooks::wake_soon(waker) =>
        {
            Poll::Pending
        }
        // The work is done, and is about to free its memory too.
        Caller::Completed if obstacle.has_hope && usize::from(obstacle.depth) < tracker.depth() => {
            Poll::Ready(Ok(()))
        }
        _ if !obstacle.is_binding => {
            tracker.last_checkpoint().record(held);
            Poll::Ready(Ok(()))
        }
        _ => Poll::Ready(Err(tracker.give_up(&obstacle))),
    }
}

/// Whether the stop of a victim still holds. Only an unmarked leaf's can end.
pub fn review_stop<P: Platform, S: Storage>(tracker: &Tracker<'_, P, S>) -> Review {
    let grounds: Option<Grounds> = tracker.work().map(|it| tracker.locked(|_| Work::grounds(it)));
    let Some(stop) = tracker.account().stop().filter(|stop| stop.is_temporary) else {
        return Review::Holds(grounds);
    };
    let is_short: bool = match stop.cause {
        #[cfg(feature = "arbiter")]
        Cause::MemoryShort => tracker.is_real_memory_short(),
        _ => tracker.ancestor_at(stop.limit_depth).usage_over_limit().is_some(),
    };
    if is_short && !tracker.has_had_child() { Review::Holds(grounds) } else { Review::Ended }
}

impl Patience {
    fn lasts(&mut self, now: Option<Duration>, waits_longer: bool, is_stalled: bool) -> bool {
        let most: Duration = if waits_longer { PATIENCE * 2 } else { PATIENCE };
        let Some(now) = now else { return false };
        let (last, used): (Duration, Duration) = self.waiting.unwrap_or((now, Duration::ZERO));
        let wait: Duration = now.saturating_sub(last).min(LONGEST_WAIT);
        let used: Duration =
            used + if waits_longer && is_stalled { wait / STALL_FACTOR } else { wait };
        self.waiting = Some((now, used));
        used < most
    }

    /// Whether a task in a group's own scope runs above a ceiling. A task that does not grow does,
    /// since it may be the one that frees. New tasks share one allowance, or each could add a step.
    fn lets_task_run<P: Platform, S: Storage>(
        &mut self,
        group: &Tracker<'_, P, S>,
        caller: Caller<'_>,
        limit: usize,
    ) -> bool {
        let (held, allowance): (usize, usize) = (group.used(), limit / 256);
        if let Some(before) = self.before_poll.take() {
            self.grown = self.grown.saturating_add(held).saturating_sub(before);
        }
        let may_run: bool = match caller {
            Caller::FirstPoll(_) => {
                let first: usize = group.last_checkpoint().exception().unwrap_or(held);
                group.last_checkpoint().set_exception(first);
                held <= first.saturating_add(allowance)
            }
            Caller::BeforePoll(_) => self.grown <= allowance,
            _ => return true,
        };
        self.before_poll = may_run.then_some(held);
        may_run
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// What keeps this tracker from going on beneath `group`, which holds `used` bytes and is over its
    /// limit. `is_others_fault` is cleared if this tracker has passed its limit by itself.
    fn obstacle_at(
        &self,
        group: &Self,
        used: usize,
        is_others_fault: &mut bool,
    ) -> Option<Obstacle> {
        let (depth, limit) = (group.account().depth(), group.account().limit() as usize);
        #[cfg(feature = "arbiter")]
        let reclaimable: usize = group.call_for_reclamation();
        #[cfg(not(feature = "arbiter"))]
        let reclaimable: usize = 0;
        let obstacle = |used: usize, has_hope: bool| {
            let gauge: Gauge = Gauge::new(used, limit);
            Some(Obstacle {
                cause: Cause::AncestorOverLimit,
                depth,
                gauge,
                has_hope,
                is_binding: true,
                is_stalled: false,
            })
        };
        if group.id == self.id && !*is_others_fault {
            return obstacle(used, reclaimable > 0);
        }
        // The usage can come back to what the last search saw, but with other work holding it.
        let step: usize = self.used().saturating_sub(self.last_checkpoint().held().unwrap_or(0));
        if step > limit / DRIFT && !self.is_group() {
            group.forget_outlook();
        }
        let Outlook { is_covered, has_hope, is_own_fault, pardon } =
            group.outlook(used, limit, reclaimable);
        // A victim that is at a checkpoint ends at once, and may leave its bytes behind.
        if self.is_cancelled() {
            group.forget_outlook();
        }
        // Victims may have freed memory during the search.
        let used: usize = group.usage_over_limit()?;
        if group.id == self.id && is_own_fault {
            *is_others_fault = false;
            return obstacle(used, reclaimable > 0);
        }
        let (held, progress): (usize, Progress) = self.standing_beneath(depth);
        // If nothing will bring the group back within its limit, only small work may finish.
        let is_admitted: bool = is_covered
            || progress == Progress::Steady
            || progress == Progress::Growing && held <= limit / 100;
        let has_room: bool =
            Gauge::new(used.saturating_sub(pardon), limit).has_room(held, progress);
        if is_admitted && has_room { None } else { obstacle(used, has_hope && !has_room) }
    }

    /// The work that this tracker is part of, as its ancestor at `depth` sees it: the outermost mark
    /// beneath that ancestor, or else this tracker. A group is part of none.
    fn work_beneath(&self, depth: u8) -> Option<impl Deref<Target = Self>> {
        let beneath = self.lineage().take_while(|it| it.account().depth() > depth);
        beneath.filter(|it| it.is_marked() || it.id == self.id && !it.is_group()).last()
    }

    /// What this tracker's work holds, and how the work is getting on. Code in a group's own scope
    /// answers for nothing, so only the ceiling holds that code back.
    pub(super) fn standing_beneath(&self, depth: u8) -> (usize, Progress) {
        let Some(work) = self.work_beneath(depth) else { return (0, Progress::Steady) };
        let progress: Progress = match self.last_checkpoint().held() {
            Some(before) if self.used() <= before => Progress::Steady,
            None if work.last_checkpoint().held().is_none() => Progress::New,
            _ => Progress::Growing,
        };
        (work.used(), progress)
    }

    /// The error of a checkpoint that waits no longer. Large work that grew becomes a victim, so that
    /// it counts as on its way out and nobody else is stopped for the same bytes.
    fn give_up(&self, obstacle: &Obstacle) -> Error {
        let Obstacle { cause, depth, gauge, .. } = *obstacle;
        let (group, (held, progress)) = (self.ancestor_at(depth), self.standing_beneath(depth));
        if let Some(work) = self.work_beneath(depth)
            && progress != Progress::Steady
            && held > gauge.limit / 100
        {
            let (grounds, protections) = (Grounds::Growing { held }, work.protections());
            let mut path = work.lineage().take(work.depth() - group.depth());
            let figures: (usize, usize) = (gauge.limit, gauge.excess());
            if !path.any(|it| it.is_shielded(it.used()))
                && !work.shelters_protected_work()
                && work.stop_for_shortage((cause, depth), figures, grounds, protections)
            {
                group.forget_outlook();
                #[cfg(feature = "arbiter")]
                if cause == Cause::MemoryShort {
                    S::Hooks::report_victim(work.path(), grounds);
                }
                work.wake_victim();
                let grounds: Option<Grounds> = work.work().map(|_| grounds);
                let (tracker, limit_depth) = (work.path(), Some(depth));
                return Error::Cancelled { tracker, cause, grounds, limit_depth };
            }
        }
        match cause {
            Cause::MemoryShort => Error::MemoryShort { requested: 0 },
            _ => group.over_limit(gauge.used),
        }
    }
}
