//! A pass: read, purge, shrink caches, ask work to spill, and only then cancel.

use core::time::Duration;

use super::purging::Purging;
use super::real::RealMemory;
use super::relief::{Asked, Relief};
use super::status::difference;
use super::{Config, ConfigError, Event, Host, Level, Queue, Status, rest_after};
use crate::ledger::form::Deferring;
use crate::policy::search::{Goal, Outcome};
use crate::{Cause, FullStorage, Hooks, Platform};

/// How long each period of bookings lasts. Two must end before a checkpoint's patience does.
const BOOKING_PERIOD: Duration = Duration::from_millis(100);
/// Emptying the threads' caches of freed blocks slows them until the next pass, so it is this rare.
const EMPTYING_INTERVAL: Duration = Duration::from_secs(1);
/// How long other processes that hold most of the memory get to end hard pressure themselves. Their
/// large work stops within its patience, and this process's small work waits longer than this.
const OTHERS_GRACE: Duration = Duration::from_millis(400);

/// Keeps a ledger's process within real memory. See the [module](super) for an example.
///
/// A ledger has one at a time, and [`Fixed`](crate::Fixed) storage has no room for one. Dropping
/// it lifts its bounds on checkpoints and on refusable charges.
pub struct Arbiter<'q, 'l, P: Platform, S: FullStorage> {
    queue: &'q Queue<'l, P, S>,
    status: Option<Status>,
    /// The status of the last reading that did not fail.
    last_read: Option<Status>,
    purging: Purging,
    relief: Relief,
    returning: Option<Returning>,
    /// When the hard pressure began, while it lasts.
    hard_since: Option<Duration>,
    /// When the next pass is due if memory has changed fast, and when it is due in any case.
    earliest: Duration,
    latest: Duration,
    next_period: Duration,
    next_emptying: Duration,
}

/// Memory that work gives up under pressure. A block is credited before the system has it back, so
/// for a while it looks like untracked memory, and must not cost another victim.
#[derive(Clone, Copy)]
struct Returning {
    /// What work was told to give up. Work whose checkpoint fails gives up memory without being told.
    bytes: isize,
    tracked_before: isize,
    untracked_before: isize,
    until: Duration,
}

/// One pass: its time, its host, and why a reading failed, if one did.
struct Pass<'h, H: Host> {
    /// When the pass began.
    now: Duration,
    host: &'h mut H,
    failure: Option<H::Error>,
    /// Whether a checkpoint has asked for this pass.
    is_urgent: bool,
    /// The step that a waiting checkpoint lacks room for, or 0.
    wanted_step: usize,
}

impl<'q, 'l, P: Platform, S: FullStorage> Arbiter<'q, 'l, P, S> {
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
            purging: Purging::default(),
            relief: Relief::new(config, None),
            returning: None,
            hard_since: None,
            earliest: Duration::ZERO,
            latest: Duration::ZERO,
            next_period: Duration::ZERO,
            next_emptying: Duration::ZERO,
        })
    }

    fn real(&self) -> &'l RealMemory {
        &self.queue.ledger.arbiter_state().real
    }

    /// How long the driver may sleep before it asks again. Zero means that a pass is due.
    ///
    /// It takes no reading, but brings the pass forward if tracked memory has grown fast, or if a
    /// checkpoint has [called](Hooks::wake_driver). With a clock, a long pass earns a longer rest.
    pub fn rest(&self, now: Duration) -> Duration {
        let root = self.queue.ledger.root();
        if self.real().is_called() {
            Duration::ZERO
        } else if self.real().is_alarmed(root.used()) || self.queue.wanted_in(&root) > 0 {
            self.earliest.saturating_sub(now)
        } else {
            self.latest.saturating_sub(now).min(self.relief.config.idle_interval / 2)
        }
    }

    /// Reads real memory, bounds checkpoints and refusable charges by it, reclaims what is needed and
    /// [serves](Queue::serve) the queue. It runs wakers and the host's code.
    ///
    /// `now` is on the clock of [`Hooks::now`], or on any other if the port has none.
    ///
    /// # Errors
    /// If a reading fails. The pass is made all the same, by the last good reading and what has
    /// been charged since.
    pub fn pass<H: Host>(&mut self, now: Duration, host: &mut H) -> Result<Status, H::Error> {
        // The host's code may panic, and the next pass must not then come at once.
        self.schedule(now, Duration::ZERO);
        let (is_urgent, wanted_step) = (self.real().is_called(), self.real().answer_call());
        if now >= self.next_period {
            self.next_period = now.saturating_add(BOOKING_PERIOD);
            self.real().next_period();
        }
        host.empty_thread_caches(false);
        let mut pass = Pass { now, host, failure: None, is_urgent, wanted_step };
        let status = self.observe(&mut pass).and_then(|status| self.reclaim(status, &mut pass));
        self.queue.serve(now);
        self.schedule(now, Self::time_since(now));
        let status = Status { cache_percent: self.relief.cache_percent(), ..status? };
        if status.level > Level::Normal
            && difference(S::Hooks::cached_bytes(), 0) > status.one_percent()
            && now >= self.next_emptying
        {
            self.next_emptying = now.saturating_add(EMPTYING_INTERVAL);
            pass.host.empty_thread_caches(true);
        }
        pass.failure.map_or(Ok(status), Err)
    }

    /// Sets the next pass after one that began at `now` and took `cost`.
    fn schedule(&mut self, now: Duration, cost: Duration) {
        let Config { idle_interval, busy_interval, .. } = self.relief.config;
        let is_busy: bool =
            self.relief.is_reclaiming() || self.status.is_some_and(|it| it.level > Level::Normal);
        self.earliest = now.saturating_add(busy_interval.max(rest_after(cost)));
        let interval: Duration = if is_busy { busy_interval } else { idle_interval };
        self.latest = now.saturating_add(interval).max(self.earliest);
    }

    /// Zero if the port has no clock.
    fn time_since(then: Duration) -> Duration {
        S::Hooks::now().map_or(Duration::ZERO, |now| now.saturating_sub(then))
    }

    /// Takes a reading, after a purge if the allocator's free pages could be what is in the way.
    fn observe<H: Host>(&mut self, pass: &mut Pass<'_, H>) -> Result<Status, H::Error> {
        let root = self.queue.ledger.root();
        let mut status: Status = self.measure(root.used_exact(), pass)?;
        let purgeable: isize = difference(status.reading.purgeable, 0);
        let is_short: bool = status.level_without(-purgeable) > Level::Normal
            || self.shortfall(&status) > 0
            || pass.wanted_step > 0;
        if is_short && self.purging.is_due(pass.now, &status, pass.is_urgent) {
            // Counted before the purge, so that later frees, which it misses, count as relief.
            let (tracked, before): (usize, usize) = (root.used_exact(), status.reading.resident);
            let start: Duration = Self::time_since(pass.now);
            pass.host.purge();
            status = self.measure(tracked, pass)?;
            let freed: usize = before.saturating_sub(status.reading.resident);
            let cost: Duration = Self::time_since(pass.now).saturating_sub(start);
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
        let (ledger, relief) = (self.queue.ledger, &self.relief);
        let status_of =
            |reading| Status::of(&relief.config, reading, tracked, relief.cache_percent());
        let began: Duration = S::Hooks::now().unwrap_or_default();
        let status: Status = match (pass.host.read(), self.last_read) {
            (Ok(reading), _) => *self.last_read.insert(status_of(reading)),
            (Err(error), Some(last)) => {
                pass.failure = Some(error);
                status_of(last.projected(tracked))
            }
            (Err(error), None) => return Err(error),
        };
        self.purging.note(&status);
        self.real().post_status(&status, ledger.root().used(), began);
        ledger.form.set_real_limit(Some(status.real_limit()));
        Ok(status)
    }

    /// How much more real memory the first charge that waits for some would need.
    fn shortfall(&self, status: &Status) -> usize {
        match self.queue.wanted_in(&self.queue.ledger.root()) {
            0 => 0,
            wanted => status.tracked.saturating_add(wanted).saturating_sub(status.real_limit()),
        }
    }

    fn reclaim<H: Host>(
        &mut self,
        mut status: Status,
        pass: &mut Pass<'_, H>,
    ) -> Result<Status, H::Error> {
        let (now, wanted_step, shortfall) = (pass.now, pass.wanted_step, self.shortfall(&status));
        // Checkpoints count memory that is not resident yet, so what holds them up is hard pressure.
        let acted_on = |status: Status| {
            Some(status.committed(wanted_step))
                .filter(|it| it.level == Level::Hard)
                .unwrap_or(status)
        };
        let Asked { freed, is_spent, spillable, promised } =
            self.relief.ask(now, &acted_on(status), shortfall, pass.host);
        if spillable > 0 && self.returning_at(now).is_none() {
            let grace: Duration = self.relief.config.spill_grace;
            self.expect_back(now, grace, &status, difference(spillable, 0));
        }
        if freed > 0 || spillable > 0 {
            status = self.observe(pass)?;
        }
        let pressure: Status = acted_on(status);
        self.real().post_level(pressure.level);
        self.hard_since = (pressure.level == Level::Hard).then(|| self.hard_since.unwrap_or(now));
        let has_hope: bool = !is_spent || self.cancel(&status, &pressure, promised, pass);
        self.real().post_hope(has_hope || pressure.level < Level::Hard);
        Ok(status)
    }

    fn expect_back(&mut self, now: Duration, grace: Duration, status: &Status, bytes: isize) {
        let credited = self.credited_but_resident(now, status);
        self.returning = Some(Returning {
            bytes: bytes.saturating_add(credited),
            tracked_before: difference(status.tracked, 0).saturating_add(credited),
            untracked_before: status.untracked().saturating_sub(credited),
            until: now.saturating_add(grace),
        });
    }

    fn returning_at(&self, now: Duration) -> Option<Returning> {
        self.returning.filter(|returning| now < returning.until)
    }

    fn credited_but_resident(&self, now: Duration, status: &Status) -> isize {
        self.returning_at(now).map_or(0, |returning| {
            let risen: isize = status.untracked().saturating_sub(returning.untracked_before);
            let fallen: isize = returning.tracked_before.saturating_sub_unsigned(status.tracked);
            risen.min(returning.bytes.max(fallen)).max(0)
        })
    }

    /// Cancels work if the `pressure` would last with `spilling` bytes gone. Returns whether any
    /// memory is on its way out.
    fn cancel<H: Host>(
        &mut self,
        status: &Status,
        pressure: &Status,
        spilling: usize,
        pass: &mut Pass<'_, H>,
    ) -> bool {
        let (config, spilling) = (self.relief.config, difference(spilling, 0));
        // The kernel can stall a pass for seconds, which must not use up the grace of its victims.
        let now: Duration = pass.now.saturating_add(Self::time_since(pass.now));
        let resident = self.credited_but_resident(now, status).max(self.purging.hoped_for(status));
        // Pages that go back do not help while tracked memory alone is too much.
        let resident: isize = resident.min(status.untracked().max(0));
        let expected: isize = spilling.saturating_add(resident);
        let level: Level = pressure.level_without(expected);
        if level == Level::Normal {
            return true;
        }
        // Meanwhile the ceiling keeps this process from growing.
        let waits_for_others: bool = pressure.is_mostly_others()
            && self.hard_since.is_some_and(|since| now.saturating_sub(since) < OTHERS_GRACE);
        let level: Level = if waits_for_others { Level::Soft } else { level };
        // The goal is in tracked bytes, so what has been freed since the reading counts as relief.
        let base: isize = difference(status.tracked, 0).saturating_add(expected);
        let goal = Goal {
            cause: Cause::MemoryShort,
            limit: status.thresholds.limit,
            most: base.saturating_add(pressure.room(level)),
            aim: base.saturating_sub(pressure.need(&config, level)),
            is_minor: level == Level::Soft,
            now: Some(now),
            grace: config.cancel_grace,
        };
        let Outcome { leaving, victims, need, .. } =
            self.queue.ledger.root().search(goal, |victim, grounds| {
                pass.host.report(Event::Cancelled { tracker: victim.path(), grounds });
            });
        if victims > 0 || level == Level::Hard && self.returning_at(now).is_none() {
            let bytes: isize = difference(leaving, 0).saturating_add(spilling);
            self.expect_back(now, config.cancel_grace, status, bytes);
        }
        need == 0 || leaving > 0 || expected > 0 || waits_for_others
    }
}

impl<P: Platform, S: FullStorage> Drop for Arbiter<'_, '_, P, S> {
    fn drop(&mut self) {
        // An arbiter that never had a reading has posted nothing.
        if self.last_read.is_some() {
            self.real().turn_off();
            self.queue.ledger.form.set_real_limit(None);
        }
    }
}
