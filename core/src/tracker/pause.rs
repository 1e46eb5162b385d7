//! Holding work back while memory is being reclaimed, so that nobody need be stopped.
//!
//! Threads can take memory faster than a driver's timer notices. So a checkpoint that finds usage
//! past what the last pass allowed for waits for the next. A future can do better, and gives up its
//! thread for as long as reclamation goes on.

use core::task::Waker;
use core::time::Duration;

use super::{Ledger, Storage, Tracker};
use crate::platform::{Driver, Platform};
use crate::sync::Relaxed;
use crate::tree::reclamation::Pause;
use crate::tree::work::Kind;

/// How many passes one checkpoint waits for, if other threads keep taking what they free.
const MOST_PASSES: usize = 8;
/// The longest pause. It is well within the time that work is given to spill, since the work that
/// pauses may be the one that was asked to.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Whether a checkpoint need neither wait for the arbiter nor consider a pause.
    #[inline]
    pub(super) fn is_real_memory_calm(&self) -> bool {
        let notice = self.tree().real_memory().and_then(|real| real.reclamation.notice());
        notice.is_none_or(|notice| notice.pause == Pause::Nobody && !self.is_arbiter_outgrown())
    }

    /// Whether the root has grown by more than the arbiter's last pass allowed for.
    #[inline]
    pub(crate) fn is_arbiter_outgrown(&self) -> bool {
        let Some((real, notice)) =
            self.tree().real_memory().and_then(|real| Some((real, real.reclamation.notice()?)))
        else {
            return false;
        };
        let root = self.tree().root();
        let (used, least) = (root.used(), real.least_used.load(Relaxed));
        if used < least {
            real.least_used.store(used, Relaxed);
        }
        used.saturating_sub(root.ceiling()) > notice.slack
            || used.saturating_sub(least) > real.most_rise.load(Relaxed)
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Waits for each driver whose last pass the usage on this path has outgrown. If one does not
    /// come, work goes on, and waits again for each 1% of the limit that it takes.
    pub(super) fn await_reclamation(&self) {
        let (ledger, root) = (self.ledger, self.tree().root());
        let Some(real) = self.tree().real_memory() else { return };
        for node in self.tree().path(self.id) {
            let Some(reclamation) = node.work().map(|work| &work.reclamation) else { continue };
            let excess = || Some(ledger.usage_over_limit(node)? as isize - node.limit());
            let is_outgrown =
                || reclamation.notice().is_some_and(|last| excess() > Some(last.slack));
            if !self.await_passes(Driver::Reclaimers, is_outgrown) {
                reclamation.postpone(excess().unwrap_or(0) + node.limit() / 100);
            }
        }

        let limit = real.limit.load(Relaxed);
        let excess = || root.used().saturating_sub(root.ceiling()).max(0);
        // Victims need a turn on a CPU to free their memory, and others must not use that time.
        let is_far_over = || {
            let pause = real.reclamation.notice().map(|notice| notice.pause);
            pause == Some(Pause::QueriesAndLoads) && excess() > limit / 16
        };
        if ledger.is_arbiter_outgrown()
            && !self.await_passes(Driver::Arbiter, || ledger.is_arbiter_outgrown() || is_far_over())
        {
            real.reclamation.postpone(excess().saturating_add(limit / 100));
            real.least_used.store(root.used(), Relaxed);
        }
    }

    /// Waits for passes while one `is_needed`. Returns false if one did not come.
    fn await_passes(&self, driver: Driver, is_needed: impl Fn() -> bool) -> bool {
        let mut passes = (0..MOST_PASSES).take_while(|_| is_needed() && !self.is_cancelled());
        passes.all(|_| self.ledger.platform().await_pass(driver))
    }

    /// The least limit among those whose reclamation this work pauses for, if there is one.
    fn limit_to_pause_for(&self) -> Option<isize> {
        let mut kind = Kind::Unmarked;
        for node in self.tree().path(self.id) {
            let work = node.node.work().filter(|work| !work.is_protected())?;
            kind = if work.kind() == Kind::Unmarked { kind } else { work.kind() };
        }
        let least = match kind {
            Kind::Unmarked if self.depth() == 0 || self.node().standing.has_had_child() => {
                return None;
            }
            Kind::Unmarked | Kind::Query => Pause::Queries,
            Kind::Load => Pause::QueriesAndLoads,
        };
        let real = self.tree().real_memory()?;
        let path = self.tree().path(self.id);
        path.map(|node| (node.work().and_then(|work| work.reclamation.notice()), node.limit()))
            .chain([(real.reclamation.notice(), real.limit.load(Relaxed))])
            .filter_map(|(notice, limit)| (notice?.pause >= least).then_some(limit))
            .min()
    }
}

/// Decides when one future pauses: once for each 1% of the limit that its tracker grows by.
#[derive(Default)]
pub struct Pacer {
    /// The tracker's least usage since its last pause, or its last poll with no reclamation.
    used: isize,
    until: Option<Duration>,
}

impl Pacer {
    /// Follows a poll at which nothing was being reclaimed.
    #[inline]
    pub fn reset<P: Platform, S: Storage>(&mut self, tracker: &Tracker<'_, P, S>) {
        if tracker.node().work().is_some() {
            *self = Self { used: tracker.node().used(), until: None };
        }
    }

    /// Whether to skip this poll. If so, `waker` is woken soon.
    #[cold]
    pub fn pauses<P: Platform, S: Storage>(
        &mut self,
        tracker: &Tracker<'_, P, S>,
        waker: &Waker,
    ) -> bool {
        let (platform, used) = (tracker.ledger.platform(), tracker.node().used());
        let Some((limit, now)) = tracker.limit_to_pause_for().zip(platform.now()) else {
            self.reset(tracker);
            return false;
        };
        self.used = self.used.min(used);
        if self.until.is_none() && used - self.used > limit / 100 {
            *self = Self { used, until: Some(now.saturating_add(LONGEST_PAUSE)) };
        }
        self.until = self.until.filter(|until| now < *until && platform.wake_soon(waker));
        self.until.is_some()
    }
}
