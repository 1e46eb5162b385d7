//! The policy: purge, shrink caches, ask work to spill, and only then cancel.

use core::time::Duration;

use super::config::percent;
use super::status::difference;
use super::victims::Shortage;
use super::{Config, ConfigError, Event, Host, Level, Queue, Status};
use crate::GIB;
use crate::platform::Platform;
use crate::scope::{Search, Storage};
use crate::tree::{Full, ROOT, reported};

/// The points of capacity that caches lose or regain at a time.
const CACHE_STEP: u8 = 5;
/// How many of those steps one pass takes, short of hard pressure.
const MINOR_CACHE_STEPS: usize = 2;
/// While tracked memory stands still, it is looked at this often between two idle passes.
const STILL_NAPS: u32 = 3;
/// A generous guess at how many bytes a process can touch in a millisecond.
const FASTEST_GROWTH: usize = GIB / 128;

/// Keeps a ledger's process within real memory. See the [module](super) for an example.
///
/// A ledger has one at a time, and [`Fixed`](crate::Fixed) storage has no room for one. Dropping
/// it lifts its bound on refusable charges.
pub struct Arbiter<'q, 'l, P: Platform, S: Storage<Extras = Full>> {
    queue: &'q Queue<'l, P, S>,
    config: Config,
    status: Option<Status>,
    schedule: Schedule,
    cache_percent: u8,
    /// When caches may next regain a step.
    cache_recovery: Duration,
    /// Reclamation has begun, and caches have yet to reach its aim.
    is_reclaiming: bool,
    spilling: Option<Spilling>,
    returning: Option<Returning>,
    /// When minor reclamation may next search for victims.
    next_minor_search: Duration,
}

#[derive(Default)]
struct Schedule {
    /// No pass is due before this.
    earliest: Duration,
    /// One is due at this time, or sooner if the root's usage passes `alarm`.
    latest: Duration,
    alarm: usize,
    /// How long the root's usage may go unwatched.
    nap: Duration,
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

/// Memory that work was told to give up. A block is credited before the system has it back, so for
/// a while it looks like untracked memory, and must not cost another victim.
#[derive(Clone, Copy)]
struct Returning {
    bytes: isize,
    untracked_before: isize,
    until: Duration,
}

impl<'q, 'l, P: Platform, S: Storage<Extras = Full>> Arbiter<'q, 'l, P, S> {
    /// An arbiter for the ledger of `queue`. Its first pass is due at once.
    ///
    /// # Errors
    /// If a setting is out of range, or two contradict each other.
    pub fn new(queue: &'q Queue<'l, P, S>, config: Config) -> Result<Self, ConfigError> {
        config.check()?;
        Ok(Self {
            queue,
            config,
            status: None,
            schedule: Schedule::default(),
            cache_percent: 100,
            cache_recovery: Duration::ZERO,
            is_reclaiming: false,
            spilling: None,
            returning: None,
            next_minor_search: Duration::ZERO,
        })
    }

    /// How long the driver may sleep before it asks again. Zero means that a pass is due.
    ///
    /// It takes no reading, but brings the pass forward if tracked memory has grown fast.
    pub fn rest(&self, now: Duration) -> Duration {
        let Schedule { earliest, latest, alarm, nap } = self.schedule;
        if self.queue.ledger.root().used() > alarm || self.queue.wanted() > 0 {
            earliest.saturating_sub(now)
        } else {
            latest.saturating_sub(now).min(nap)
        }
    }

    /// Reads real memory, bounds refusable charges by it, reclaims what is needed and
    /// [serves](Queue::serve) the queue. It runs wakers and the host's code.
    ///
    /// `now` is on the clock of [`Platform::now`], or on any other if the platform has none.
    ///
    /// # Errors
    /// If a reading fails. The last good one goes on bounding charges, and nothing is cancelled.
    pub fn pass<H: Host>(&mut self, now: Duration, host: &mut H) -> Result<Status, H::Error> {
        let earliest = now.saturating_add(self.config.busy_interval);
        let latest = now.saturating_add(self.config.idle_interval);
        self.schedule = Schedule { earliest, latest, alarm: usize::MAX, nap: Duration::MAX };
        let tracked_before = self.status.map(|status| status.tracked);
        let outcome = self.observe(host).and_then(|status| self.reclaim(now, status, host));
        self.queue.serve(now);
        let status = Status { cache_percent: self.cache_percent, ..outcome? };
        let room = reported(status.room(Level::Soft));
        if self.is_reclaiming || status.level > Level::Normal {
            self.schedule.latest = earliest;
        }
        self.schedule.alarm = status.tracked.saturating_add(room / 2);
        let is_still = tracked_before.is_some_and(|at| at.abs_diff(status.tracked) <= room / 64);
        let Config { idle_interval, busy_interval, .. } = self.config;
        let shortest = if is_still { idle_interval / STILL_NAPS } else { Duration::ZERO };
        let time_to_fill = Duration::from_millis((room / FASTEST_GROWTH) as u64);
        self.schedule.nap = time_to_fill.max(shortest).max(busy_interval);
        Ok(status)
    }

    /// Takes a reading, after a purge if the allocator's cache could be what is in the way.
    fn observe<H: Host>(&mut self, host: &mut H) -> Result<Status, H::Error> {
        let mut status = self.measure(self.queue.ledger.root().used_exact(), host)?;
        let purgeable = difference(status.reading.purgeable, 0);
        if status.level_without(-purgeable) > Level::Normal || self.shortfall(&status) > 0 {
            // Counted before the purge, so that later frees, which it misses, count as relief.
            let (tracked, before) =
                (self.queue.ledger.root().used_exact(), status.reading.resident);
            host.purge();
            status = self.measure(tracked, host)?;
            if let freed @ 1.. = before.saturating_sub(status.reading.resident) {
                host.report(Event::Purged { freed });
            }
        }
        if self.status.replace(status).map_or(Level::Normal, |last| last.level) != status.level {
            host.report(Event::Level(status));
        }
        Ok(status)
    }

    fn measure<H: Host>(&self, tracked: usize, host: &mut H) -> Result<Status, H::Error> {
        let reading = host.read()?;
        let (thresholds, cache_percent) =
            (self.config.thresholds(reading.physical), self.cache_percent);
        let mut status =
            Status { level: Level::Normal, reading, thresholds, tracked, cache_percent };
        status.level = status.level_without(0);
        self.queue.ledger.books.set_ceiling(Some(status.ceiling()));
        self.queue.set_most(thresholds.limit);
        Ok(status)
    }

    /// What must be freed to reach the aim of reclamation at `level`.
    fn need(&self, status: &Status, level: Level) -> isize {
        let Config { minor_percent, full_percent, .. } = self.config;
        let aim = if level == Level::Hard { full_percent } else { minor_percent };
        difference(percent(status.thresholds.limit, aim), 0).saturating_sub(status.room(level))
    }

    /// How much more real memory the first charge that waits for some would need.
    fn shortfall(&self, status: &Status) -> usize {
        match self.queue.wanted() {
            0 => 0,
            wanted => status.tracked.saturating_add(wanted).saturating_sub(status.ceiling()),
        }
    }

    fn reclaim<H: Host>(
        &mut self,
        now: Duration,
        mut status: Status,
        host: &mut H,
    ) -> Result<Status, H::Error> {
        self.is_reclaiming |= status.level > Level::Normal;
        let shortfall = self.shortfall(&status);
        let aim = if self.is_reclaiming { reported(self.need(&status, status.level)) } else { 0 };
        let need = aim.max(shortfall);
        if need == 0 {
            (self.is_reclaiming, self.spilling) = (false, None);
            self.restore_caches(now, host);
            return Ok(status);
        }

        let (freed, is_spent) = self.shrink_caches(now, need, status.level, host);
        if freed >= need || !is_spent {
            return if freed > 0 { self.observe(host) } else { Ok(status) };
        }
        if status.level == Level::Normal && shortfall == 0 {
            (self.is_reclaiming, self.spilling) = (false, None);
            return Ok(status);
        }

        let promised = self.ask_to_spill(now, need - freed, &status, host);
        if freed > 0 || promised.is_some() {
            status = self.observe(host)?;
        }
        self.cancel(now, &status, promised.unwrap_or(0), host);
        Ok(status)
    }

    /// Returns what caches freed, and whether they have no more to give.
    fn shrink_caches(
        &mut self,
        now: Duration,
        need: usize,
        level: Level,
        host: &mut impl Host,
    ) -> (usize, bool) {
        self.cache_recovery = now.saturating_add(self.config.idle_interval);
        if self.cache_percent == 0 {
            return (0, true);
        }
        let steps = if level == Level::Hard { usize::MAX } else { MINOR_CACHE_STEPS };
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
        host.report(Event::Caches { percent: self.cache_percent, freed });
        (freed, self.cache_percent == 0 || cached == 0)
    }

    /// It depends on the capacity alone, and not on having seen the pressure end.
    fn restore_caches(&mut self, now: Duration, host: &mut impl Host) {
        if self.cache_percent < 100 && now >= self.cache_recovery {
            self.cache_percent += CACHE_STEP;
            self.cache_recovery = now.saturating_add(self.config.idle_interval);
            host.resize_caches(self.cache_percent);
            host.report(Event::Caches { percent: self.cache_percent, freed: 0 });
        }
    }

    /// Returns the bytes that can still be expected back, or `None` if nothing can spill.
    fn ask_to_spill(
        &mut self,
        now: Duration,
        need: usize,
        status: &Status,
        host: &mut impl Host,
    ) -> Option<usize> {
        let (last, spillable) = (self.spilling.take(), host.spillable());
        if spillable == 0 {
            return None;
        }
        if self.returning.is_none_or(|returning| now >= returning.until) {
            self.expect_back(now, self.config.spill_grace, status, difference(spillable, 0));
        }
        let asked = need.min(spillable);
        host.spill(asked);
        host.report(Event::Spill { asked });
        let left = host.spillable();
        let stalled = last.filter(|last| last.left <= spillable && spillable <= left);
        let stalled_since = stalled.map_or(now, |last| last.stalled_since);
        let least_usage = status.usage().min(last.map_or(usize::MAX, |last| last.least_usage));
        self.spilling = Some(Spilling { left, stalled_since, least_usage });
        // Past the limit there is no time for spills that other work outgrows.
        let is_outrun = status.level == Level::Hard
            && status.usage() - least_usage > percent(status.thresholds.limit, 1);
        let is_stuck = now.saturating_sub(stalled_since) >= self.config.spill_grace;
        Some(if is_outrun || is_stuck { 0 } else { left })
    }

    fn expect_back(&mut self, now: Duration, grace: Duration, status: &Status, bytes: isize) {
        let credited = self.credited_but_resident(now, status);
        self.returning = Some(Returning {
            bytes: bytes.saturating_add(credited),
            untracked_before: status.untracked().saturating_sub(credited),
            until: now.saturating_add(grace),
        });
    }

    fn credited_but_resident(&self, now: Duration, status: &Status) -> isize {
        self.returning.filter(|returning| now < returning.until).map_or(0, |returning| {
            let risen = status.untracked().saturating_sub(returning.untracked_before);
            risen.min(returning.bytes).max(0)
        })
    }

    /// Cancels work if memory would be short even with `spilling` bytes gone.
    fn cancel(&mut self, now: Duration, status: &Status, spilling: usize, host: &mut impl Host) {
        let spilling = difference(spilling, 0);
        let expected = spilling.saturating_add(self.credited_but_resident(now, status));
        let level = status.level_without(expected);
        if level == Level::Normal || level == Level::Soft && now < self.next_minor_search {
            return;
        }
        let (ledger, grace) = (self.queue.ledger, self.config.cancel_grace);
        let tree = &ledger.books.tree;
        let search = Search { tree, top: tree.level(ROOT), now: Some(now), grace };
        let shortage = Shortage {
            tracked: difference(status.tracked, 0),
            excess: -status.room(level) - expected,
            need: self.need(status, level) - expected,
            is_minor: level == Level::Soft,
        };
        let outcome = ledger.cancel_for(&search, &shortage);
        if outcome.victims == 0 {
            self.next_minor_search = now.saturating_add(search.pause());
        } else {
            self.expect_back(now, grace, status, outcome.unwinding.saturating_add(spilling));
            ledger.announce_victims(&outcome, host);
        }
    }
}

impl<P: Platform, S: Storage<Extras = Full>> Drop for Arbiter<'_, '_, P, S> {
    fn drop(&mut self) {
        self.queue.ledger.books.set_ceiling(None);
        self.queue.set_most(usize::MAX);
    }
}
