//! The policy: purge, shrink caches, ask work to spill, and only then cancel.

use core::time::Duration;

use super::emptying::Emptying;
use super::purging::Purging;
use super::ranking::Ranking;
use super::relief::{Asked, Relief};
use super::schedule::Schedule;
use super::status::difference;
use super::victims::Ranked;
use super::{Config, ConfigError, Event, Host, Level, Queue, Status};
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::Storage;
use crate::tracker::victim::{Search, Shortage};
use crate::tree::Full;
use crate::tree::reclamation::{Notice, Pause};

/// A search is followed by a wait of 1 ms for each this many trackers, about 50 times its duration.
const VISITS_PER_MILLISECOND: u32 = 200;

/// Keeps a ledger's process within real memory. See the [module](super) for an example.
///
/// A ledger has one at a time, and [`Fixed`](crate::Fixed) storage has no room for one. Dropping
/// it lifts its bound on refusable charges.
pub struct Arbiter<'q, 'l, P: Platform, S: Storage<Extras = Full>> {
    queue: &'q Queue<'l, P, S>,
    status: Option<Status>,
    /// The status of the last reading that did not fail.
    last_read: Option<Status>,
    schedule: Schedule,
    purging: Purging,
    emptying: Emptying,
    relief: Relief,
    returning: Option<Returning>,
    searched: Option<Searched>,
    notice: Notice,
}

/// The last search for victims, while pressure has not fallen since.
#[derive(Clone, Copy)]
struct Searched {
    level: Level,
    /// What growth is measured from, if cancelled work was left.
    baseline: Option<isize>,
    /// Whether any of that work was within its grace period.
    is_work_unwinding: bool,
    /// No search is due before this time, unless the root comes to hold more than `tracked`.
    next: Duration,
    tracked: usize,
}

/// Memory that work was told to give up. A block is credited before the system has it back, so for
/// a while it looks like untracked memory, and must not cost another victim.
#[derive(Clone, Copy)]
struct Returning {
    bytes: isize,
    untracked_before: isize,
    until: Duration,
}

/// One pass: its time, its host, and why a reading failed, if one did.
struct Pass<'h, H: Host> {
    now: Duration,
    host: &'h mut H,
    failure: Option<H::Error>,
    /// Whether tracked memory has grown so that checkpoints wait for this pass.
    is_urgent: bool,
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
            status: None,
            last_read: None,
            schedule: Schedule::default(),
            purging: Purging::default(),
            emptying: Emptying::default(),
            relief: Relief::new(config, None),
            returning: None,
            searched: None,
            notice: Notice::default(),
        })
    }

    /// How long the driver may sleep before it asks again. Zero means that a pass is due.
    ///
    /// It takes no reading, but brings the pass forward if tracked memory has changed fast. Where
    /// the platform has a clock, a long pass is followed by a longer rest.
    pub fn rest(&self, now: Duration) -> Duration {
        self.schedule.rest(now, self.queue.ledger.root().used(), self.queue.wanted() > 0)
    }

    /// The [`rest`](Self::rest) while a checkpoint [waits](Platform::await_pass) for a pass. It is
    /// zero, unless pressure is hard and the work that is giving memory back needs time.
    pub fn rest_when_awaited(&self, now: Duration) -> Duration {
        match self.notice.pause {
            Pause::QueriesAndLoads => self.schedule.until_busy_interval_ends(now),
            Pause::Queries | Pause::Nobody => Duration::ZERO,
        }
    }

    /// Reads real memory, bounds refusable charges by it, reclaims what is needed and
    /// [serves](Queue::serve) the queue. It runs wakers and the host's code.
    ///
    /// `now` is on the clock of [`Platform::now`], or on any other if the platform has none.
    ///
    /// # Errors
    /// If a reading fails. The pass is made all the same, by the last good reading and what has
    /// been charged since.
    pub fn pass<H: Host>(&mut self, now: Duration, host: &mut H) -> Result<Status, H::Error> {
        let (config, last) = (self.relief.config, self.status);
        // The host's code may panic, and the next pass must not then come at once.
        self.schedule = Schedule::blind(&config, now, Duration::ZERO);
        let is_urgent = self.queue.ledger.is_arbiter_outgrown();
        host.empty_thread_caches(false);
        let mut pass = Pass { now, host, failure: None, is_urgent };
        let status = self.observe(&mut pass).and_then(|status| self.reclaim(status, &mut pass));
        self.queue.serve(now);
        self.schedule = Schedule::blind(&config, now, self.time_since(now));
        let status = Status { cache_percent: self.relief.cache_percent(), ..status? };
        self.schedule.watch(&config, &status, last, self.relief.is_reclaiming());
        if self.emptying.begins(now, &status, self.queue.ledger.platform().cached_bytes()) {
            pass.host.empty_thread_caches(true);
        }
        pass.failure.map_or(Ok(status), Err)
    }

    /// Zero if the platform has no clock.
    fn time_since(&self, then: Duration) -> Duration {
        self.queue.ledger.platform().now().map_or(Duration::ZERO, |now| now.saturating_sub(then))
    }

    /// Takes a reading, after a purge if the allocator's cache could be what is in the way.
    fn observe<H: Host>(&mut self, pass: &mut Pass<'_, H>) -> Result<Status, H::Error> {
        let root = self.queue.ledger.root();
        let mut status = self.measure(root.used_exact(), pass)?;
        let purgeable = difference(status.reading.purgeable, 0);
        let is_short =
            status.level_without(-purgeable) > Level::Normal || self.shortfall(&status) > 0;
        if is_short && self.purging.is_due(pass.now, &status, pass.is_urgent) {
            // Counted before the purge, so that later frees, which it misses, count as relief.
            let (tracked, before) = (root.used_exact(), status.reading.resident);
            let start = self.time_since(pass.now);
            pass.host.purge();
            status = self.measure(tracked, pass)?;
            let freed = before.saturating_sub(status.reading.resident);
            let cost = self.time_since(pass.now).saturating_sub(start);
            self.purging.record(pass.now, cost, freed, &status);
            if freed > 0 {
                pass.host.report(Event::Purged { freed });
            }
        }
        if self.status.replace(status).map_or(Level::Normal, |last| last.level) != status.level {
            pass.host.report(Event::Level(status));
        }
        Ok(status)
    }

    /// Fails only if there has never been a reading.
    fn measure<H: Host>(
        &mut self,
        tracked: usize,
        pass: &mut Pass<'_, H>,
    ) -> Result<Status, H::Error> {
        let relief = &self.relief;
        let status_of =
            |reading| Status::of(&relief.config, reading, tracked, relief.cache_percent());
        let status = match (pass.host.read(), self.last_read) {
            (Ok(reading), _) => *self.last_read.insert(status_of(reading)),
            (Err(error), Some(last)) => {
                pass.failure = Some(error);
                status_of(last.projected(tracked))
            }
            (Err(error), None) => return Err(error),
        };
        self.purging.note(&status);
        self.queue.set_ceiling(Some(status.ceiling()));
        self.queue.set_most(status.thresholds.limit);
        Ok(status)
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
        mut status: Status,
        pass: &mut Pass<'_, H>,
    ) -> Result<Status, H::Error> {
        let (now, shortfall) = (pass.now, self.shortfall(&status));
        let asked = self.relief.ask(now, &status, shortfall, pass.host);
        let Asked { freed, spillable, promised, .. } = asked;
        if spillable > 0 && self.returning.is_none_or(|returning| now >= returning.until) {
            let grace = self.relief.config.spill_grace;
            self.expect_back(now, grace, &status, difference(spillable, 0));
        }
        if freed > 0 || spillable > 0 {
            status = self.observe(pass)?;
        }
        self.searched = self.searched.filter(|last| last.level <= status.level);
        // Victims look at the level, to learn whether their shortage lasts.
        self.post_level(status.level);
        if asked.is_spent {
            self.cancel(now, &status, promised, pass.host);
        }
        let is_work_unwinding = self.searched.is_some_and(|last| last.is_work_unwinding);
        self.notice = asked.notice(&status, self.notice, is_work_unwinding);
        self.post(&status);
        Ok(status)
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
        let resident = self.credited_but_resident(now, status).max(self.purging.hoped_for(status));
        let expected = spilling.saturating_add(resident);
        let last = self.searched.filter(|last| last.level == status.level);
        let baseline = last.and_then(|last| last.baseline);
        // While victims unwind, a search is also what stops work that goes on growing.
        let level = if baseline.is_some() { status.level } else { status.level_without(expected) };
        let is_too_soon =
            last.is_some_and(|last| now < last.next && status.tracked <= last.tracked);
        if level == Level::Normal || is_too_soon {
            return;
        }
        let (ledger, config, room) = (self.queue.ledger, self.relief.config, status.room(level));
        let shortage = Shortage {
            cause: Cause::MemoryShort,
            limit: difference(status.thresholds.limit, 0),
            // What has been freed since the reading thus counts as relief.
            most: difference(status.tracked, 0).saturating_add(room),
            aim: status.need(&config, level).saturating_add(room),
            promised: expected,
            is_minor: level == Level::Soft,
            new_at: last.is_none().then(|| ledger.locked(|lock| lock.victims)),
            baseline,
        };
        let (top, grace) = (ledger.tree().root(), config.cancel_grace);
        let search = Search { ledger, top, shortage, now: Some(now), grace };
        let outcome = search.run(&mut Ranked { ranking: Ranking::new(ledger), host });
        let wait = Duration::from_millis((outcome.visited / VISITS_PER_MILLISECOND).into());
        self.searched = Some(Searched {
            level: status.level,
            baseline: (outcome.unwinding > 0 || outcome.stuck > 0).then_some(outcome.baseline),
            is_work_unwinding: outcome.unwinding > 0,
            next: now.saturating_add(wait),
            tracked: status.tracked.saturating_add_signed(status.one_percent()),
        });
        if outcome.victims > 0 {
            self.expect_back(now, grace, status, outcome.unwinding.saturating_add(spilling));
        }
    }

    fn post_level(&self, level: Level) {
        if let Some(real) = self.queue.ledger.tree().real_memory() {
            real.is_soft.store(level >= Level::Soft, Relaxed);
            real.is_hard.store(level == Level::Hard, Relaxed);
        }
    }

    /// Tells checkpoints how far memory may grow before they wait for the next pass.
    fn post(&self, status: &Status) {
        let Some(real) = self.queue.ledger.tree().real_memory() else { return };
        let limit = difference(status.thresholds.limit, 0);
        let room = status.room(Level::Hard).saturating_sub(difference(status.reading.purgeable, 0));
        real.most_rise.store((room / 2 + limit / 32).max(status.one_percent()), Relaxed);
        real.least_used.store(difference(status.tracked, 0), Relaxed);
        real.limit.store(limit, Relaxed);
        real.reclamation.post(self.notice);
        real.reclamation.drivers.store(1, Relaxed);
    }
}

impl<P: Platform, S: Storage<Extras = Full>> Drop for Arbiter<'_, '_, P, S> {
    fn drop(&mut self) {
        self.queue.set_ceiling(None);
        self.queue.set_most(usize::MAX);
        self.queue.ledger.tree().real_memory().inspect(|real| real.forget());
    }
}
