//! Getting memory back without stopping anyone: from caches, and then from work that can spill.

use core::time::Duration;

use super::config::percent;
use super::{Config, Event, Host, Level, Status};
use crate::Path;
use crate::ledger::base::bytes::reported;

/// The points of capacity that caches lose or regain at a time.
const CACHE_STEP: u8 = 5;
/// How many of those steps one pass takes, unless pressure is hard or a charge waits.
const MINOR_CACHE_STEPS: usize = 2;

/// What has been asked of the caches and spillable work of the process, or of one tracker.
pub struct Relief {
    pub config: Config,
    /// The tracker, for events.
    tracker: Option<Path>,
    cache_percent: u8,
    /// When caches may next regain a step.
    cache_recovery: Duration,
    /// Reclamation has begun, and caches have yet to reach its aim.
    is_reclaiming: bool,
    spilling: Option<Spilling>,
}

/// How the requests to spill are going.
#[derive(Clone, Copy)]
struct Spilling {
    /// The spillable bytes after the last request.
    left: usize,
    /// Since when none have come back.
    stalled_since: Duration,
    /// The least usage since the first request.
    least_usage: usize,
}

/// What one pass got from caches and spillable work.
#[derive(Clone, Copy, Default)]
pub struct Asked {
    /// What caches gave back.
    pub freed: usize,
    /// Whether more is needed, and caches have none.
    pub is_spent: bool,
    /// What work could spill when it was asked to.
    pub spillable: usize,
    /// What can still be expected back from that work.
    pub promised: usize,
}

impl Relief {
    pub fn new(config: Config, tracker: Option<Path>) -> Self {
        Self {
            config,
            tracker,
            cache_percent: 100,
            cache_recovery: Duration::ZERO,
            is_reclaiming: false,
            spilling: None,
        }
    }

    pub fn cache_percent(&self) -> u8 {
        self.cache_percent
    }

    pub fn is_reclaiming(&self) -> bool {
        self.is_reclaiming
    }

    /// Asks for what `status` calls for, or for the `shortfall` of a waiting charge if that is more.
    /// If nothing is needed, caches recover.
    pub fn ask(
        &mut self,
        now: Duration,
        status: &Status,
        shortfall: usize,
        host: &mut impl Host,
    ) -> Asked {
        self.is_reclaiming |= status.level > Level::Normal;
        let aim = status.need(&self.config, status.level);
        let need = shortfall.max(if self.is_reclaiming { reported(aim) } else { 0 });
        if need == 0 {
            (self.is_reclaiming, self.spilling) = (false, None);
            self.restore_caches(now, host);
            return Asked::default();
        }

        let is_urgent: bool = status.level == Level::Hard || shortfall > 0;
        let (freed, are_empty) = self.shrink_caches(now, need, is_urgent, host);
        if freed >= need || !are_empty {
            return Asked { freed, ..Asked::default() };
        }
        if status.level == Level::Normal && shortfall == 0 {
            (self.is_reclaiming, self.spilling) = (false, None);
            return Asked { freed, ..Asked::default() };
        }
        let (spillable, promised) = self.ask_to_spill(now, need - freed, status, host);
        Asked { freed, is_spent: true, spillable, promised }
    }

    /// Returns what caches freed, and whether they have no more to give.
    fn shrink_caches(
        &mut self,
        now: Duration,
        need: usize,
        is_urgent: bool,
        host: &mut impl Host,
    ) -> (usize, bool) {
        self.cache_recovery = now.saturating_add(self.config.idle_interval);
        if self.cache_percent == 0 {
            return (0, true);
        }
        let steps = if is_urgent { usize::MAX } else { MINOR_CACHE_STEPS };
        let before = host.cached();
        let mut cached = before;
        for _ in 0..steps {
            self.cache_percent -= CACHE_STEP;
            host.resize_caches(self.cache_percent);
            cached = host.cached();
            if self.cache_percent == 0 || before.saturating_sub(cached) >= need {
                break;
            }
        }
        let freed = before.saturating_sub(cached);
        host.report(Event::Caches { tracker: self.tracker, percent: self.cache_percent, freed });
        (freed, self.cache_percent == 0 || cached == 0)
    }

    /// It depends on the capacity alone, and not on having seen the pressure end.
    fn restore_caches(&mut self, now: Duration, host: &mut impl Host) {
        if self.cache_percent < 100 && now >= self.cache_recovery {
            self.cache_percent += CACHE_STEP;
            self.cache_recovery = now.saturating_add(self.config.idle_interval);
            let (tracker, percent) = (self.tracker, self.cache_percent);
            host.resize_caches(percent);
            host.report(Event::Caches { tracker, percent, freed: 0 });
        }
    }

    /// Returns the bytes that work could spill, and those that can still be expected back.
    fn ask_to_spill(
        &mut self,
        now: Duration,
        need: usize,
        status: &Status,
        host: &mut impl Host,
    ) -> (usize, usize) {
        let (last, spillable) = (self.spilling.take(), host.spillable());
        if spillable == 0 {
            return (0, 0);
        }
        let asked = need.min(spillable);
        host.spill(asked);
        host.report(Event::Spill { tracker: self.tracker, asked });
        let left = host.spillable();
        let stalled = last.filter(|last| last.left <= spillable && spillable <= left);
        let stalled_since = stalled.map_or(now, |last| last.stalled_since);
        let least_usage = status.usage().min(last.map_or(usize::MAX, |last| last.least_usage));
        self.spilling = Some(Spilling { left, stalled_since, least_usage });
        // Past the limit there is no time for spills that other work outgrows.
        let is_outrun = status.level == Level::Hard
            && status.usage() - least_usage > percent(status.thresholds.limit, 1);
        let is_stuck = now.saturating_sub(stalled_since) >= self.config.spill_grace;
        (spillable, if is_outrun || is_stuck { 0 } else { left })
    }
}
