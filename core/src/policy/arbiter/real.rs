//! Real memory, as a usage and a limit of the root. The rule is then the same as for any tracker.
//!
//! The usage is what is tracked, plus the *waste*: what was resident and not tracked at the last
//! reading. The ceiling lies just below resident plus available memory. A checkpoint takes a reading
//! itself when one is due, so the bound does not depend on the arbiter's thread being scheduled.
//!
//! The kernel allows no step past the ceiling. So work that grows *books* room for one more step like
//! its last, and waits if the steps that are booked would not fit.
//!
//! Each field is a recent figure that publishes nothing else, so all are relaxed.

use core::cell::Cell;
use core::time::Duration;

use super::{Level, Reading, Status, rest_after};
use crate::features::Optional;
use crate::ledger::base::sync::{
    AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicUsize, AtomicWord, Relaxed, impl_empty,
};
use crate::ledger::tracker::ceiling::{Gauge, Progress};
use crate::policy::judge::Obstacle;
use crate::{Cause, Context, Hooks, Ledger, Platform, Storage, Tracker};

/// A generous guess at how many bytes a process can touch in a microsecond.
const FASTEST_GROWTH: usize = 32_000;
/// While memory stands still, a reading may last this long whatever room is left.
const LONGEST_STILL: Duration = Duration::from_millis(20);
/// Steps are booked in this many shares of the memory that there is.
const SHARES: usize = 1024;

/// The facts of real memory that checkpoints go by.
pub struct RealMemory {
    /// The arbiter's limit, or 0 while there is no arbiter.
    most: AtomicWord,
    low_watermark: AtomicWord,
    /// The most that refusable charges may take the root to.
    real_limit: AtomicWord,
    /// Resident plus available memory.
    capacity: AtomicWord,
    limit: AtomicWord,
    ceiling: AtomicWord,
    /// Whether more is resident than the container's limit, as when `memory.high` has been lowered.
    is_stalled: AtomicBool,
    /// What was resident when memory was last seen to move, and that microsecond. It wraps.
    resident: AtomicWord,
    moved_at: AtomicU32,
    waste: AtomicWord,
    /// The usage above which the arbiter should make a pass early.
    alarm: AtomicWord,
    /// Whether the arbiter's driver has been woken for that since the last pass.
    has_rung: AtomicBool,
    /// The root's usage below which a checkpoint is calm.
    calm_below: AtomicWord,
    /// The large steps since the last reading. Frees do not count until a reading sees them.
    taken: AtomicUsize,
    /// The microsecond at which the next reading is due. It wraps.
    stale_at: AtomicU32,
    /// The shares that were booked in this period and in the last, by the period's parity. A booking
    /// ends with the period after its own, since its thread may be blocked or gone.
    booked: [AtomicUsize; 2],
    /// The shares of the largest booking in each of those periods.
    largest: [AtomicUsize; 2],
    period: AtomicU16,
    /// The largest step since the last pass that would not fit even alone.
    wanted_step: AtomicUsize,
    level: AtomicU8,
    /// Whether the last pass found hard pressure, and nothing on its way out.
    is_hopeless: AtomicBool,
    /// Whether a checkpoint waits for a pass.
    is_called: AtomicBool,
}
impl_empty!([] RealMemory {
    most, low_watermark, real_limit, capacity, limit, ceiling, is_stalled, resident, moved_at,
    waste, alarm, has_rung, calm_below, taken, stale_at, booked, largest, period, wanted_step, level,
    is_hopeless, is_called
});

/// The word of a context that holds its booking, and how many checkpoints may still skip the clock.
struct ContextWord<'c>(&'c Cell<u32>);

impl<'c> ContextWord<'c> {
    #[inline(always)]
    fn of(context: &'c Context) -> Self {
        Self(&context.words[2])
    }

    /// Counts a checkpoint, and returns whether that checkpoint may skip the clock.
    #[inline(always)]
    fn count_down(&self) -> bool {
        let may_skip: bool = self.0.get() as u8 != 0;
        if may_skip {
            self.0.set(self.0.get() - 1);
        }
        may_skip
    }

    fn set_countdown(&self, checkpoints: u8) {
        self.0.set(self.0.get() & !0xFF | u32::from(checkpoints));
    }

    /// Stores a booking's shares and period, and returns those of the last booking.
    fn replace_booking(&self, shares: u8, period: u16) -> (u8, u16) {
        let old: u32 = self.0.replace(u32::from(period) << 16 | u32::from(shares) << 8);
        ((old >> 8) as u8, (old >> 16) as u16)
    }
}

impl RealMemory {
    /// The arbiter's limit, if there is an arbiter.
    #[inline(always)]
    pub fn most(&self) -> Option<usize> {
        Some(self.most.load(Relaxed)).filter(|most| *most != 0)
    }

    /// The most that refusable charges may take the root to, if there is an arbiter.
    pub fn real_limit(&self) -> Option<usize> {
        self.most().map(|_| self.real_limit.load(Relaxed))
    }

    pub fn turn_off(&self) {
        self.most.store(0, Relaxed);
        self.level.store(Level::Normal as u8, Relaxed);
    }

    /// Takes an arbiter's reading, which `began` at that time. The root holds `tracked` bytes after it.
    pub fn post_status(&self, status: &Status, tracked: usize, began: Duration) {
        let (most, one_percent) = (status.thresholds.limit.max(1), status.one_percent());
        let used: usize = status.reading.resident.max(status.tracked);
        let rise: isize = (status.committed(0).room(Level::Soft) / 2).max(one_percent);
        self.alarm.store(used.saturating_add_signed(rise), Relaxed);
        self.low_watermark.store(status.thresholds.low_watermark, Relaxed);
        self.real_limit.store(status.real_limit(), Relaxed);
        self.post_reading(status.reading, most, tracked.max(status.tracked));
        self.schedule_reading(status.reading.resident, began, Duration::ZERO);
        self.most.store(most, Relaxed);
    }

    /// Takes the level that the arbiter acts on. Victims look at it, to learn whether they may run again.
    pub fn post_level(&self, level: Level) {
        self.level.store(level as u8, Relaxed);
    }

    pub fn post_hope(&self, has_hope: bool) {
        self.is_hopeless.store(!has_hope, Relaxed);
    }

    /// Whether a pass is wanted early, if the root holds `tracked` bytes.
    pub fn is_alarmed(&self, tracked: usize) -> bool {
        tracked.saturating_add(self.waste.load(Relaxed)) > self.alarm.load(Relaxed)
    }

    pub fn is_called(&self) -> bool {
        self.is_called.load(Relaxed)
    }

    /// Begins a pass. Returns the step that a waiting checkpoint lacks room for, or 0.
    pub fn answer_call(&self) -> usize {
        self.is_called.store(false, Relaxed);
        self.has_rung.store(false, Relaxed);
        self.wanted_step.swap(0, Relaxed)
    }

    /// Ends the bookings of the period before this one, and begins a new period.
    pub fn next_period(&self) {
        let next: u16 = self.period.load(Relaxed).wrapping_add(1);
        self.booked[usize::from(next % 2)].store(0, Relaxed);
        self.largest[usize::from(next % 2)].store(0, Relaxed);
        self.period.store(next, Relaxed);
    }

    /// Works out the gauge. What others take of a container, the kernel too, lowers the ceiling.
    fn post_reading(&self, reading: Reading, most: usize, tracked: usize) {
        let Reading { resident, available, physical, .. } = reading;
        let capacity: usize = resident.saturating_add(available).min(physical);
        let ceiling: usize = (capacity - capacity / 32).min(most.saturating_add(most / 8));
        let threshold: usize = most.min(capacity.saturating_sub(self.low_watermark.load(Relaxed)));
        let limit: usize = threshold.clamp(ceiling - ceiling / 9, ceiling - ceiling / 64);
        let waste: usize = resident.saturating_sub(tracked);
        self.capacity.store(capacity, Relaxed);
        self.ceiling.store(ceiling, Relaxed);
        self.is_stalled.store(resident > physical, Relaxed);
        self.limit.store(limit, Relaxed);
        self.waste.store(waste, Relaxed);
        self.calm_below.store(limit.min(self.alarm.load(Relaxed)).saturating_sub(waste), Relaxed);
        self.taken.store(0, Relaxed);
    }

    /// Sets when the next reading is due. The last one `began` at that time, and took `cost`.
    fn schedule_reading(&self, resident: usize, began: Duration, cost: Duration) {
        // Untouched capacity can be filled with no charge, so a reading lasts only as long as the room.
        let room: usize = self.ceiling.load(Relaxed).saturating_sub(resident);
        let to_fill: Duration = Duration::from_micros((room / FASTEST_GROWTH).min(100_000) as u64);
        // While memory stands still, readings take little of a thread's time. But two readings in quick
        // succession prove nothing, so memory is expected to stand still only as long as it already has.
        let cheap: Duration = rest_after(cost).clamp(Duration::from_millis(1), LONGEST_STILL);
        let lasts: Duration = to_fill.max(cheap.min(self.time_still(resident, began)));
        self.stale_at.store(micros(began.saturating_add(lasts)), Relaxed);
    }

    /// Notes what is `resident` now, and returns for how long that has stood still.
    fn time_still(&self, resident: usize, now: Duration) -> Duration {
        if resident.abs_diff(self.resident.load(Relaxed)) > self.small_step() {
            self.resident.store(resident, Relaxed);
            self.moved_at.store(micros(now), Relaxed);
        }
        // Another thread may have begun its reading later.
        let moved_at: u32 = self.moved_at.load(Relaxed);
        let still: u32 =
            if is_past(moved_at, now) { micros(now).wrapping_sub(moved_at) } else { 0 };
        Duration::from_micros(still.into())
    }

    /// A step of more than this is large.
    #[inline(always)]
    fn small_step(&self) -> usize {
        self.ceiling.load(Relaxed) / SHARES
    }

    fn gauge(&self, tracked: usize) -> Gauge {
        let ceiling: usize = self.ceiling.load(Relaxed);
        let used: usize = tracked.saturating_add(self.waste.load(Relaxed));
        Gauge { used, limit: self.limit.load(Relaxed).min(ceiling), ceiling }
    }

    /// The size of a share, and how many shares may be booked beside `used` bytes. The top of the band
    /// is left to small work.
    fn share_and_room(&self, used: usize) -> (usize, usize) {
        let capacity: usize = self.capacity.load(Relaxed);
        let share: usize = capacity / SHARES + 1;
        // Below the limit the arbiter would choose no victim, so work would wait there in vain.
        let most: usize = (capacity - capacity / 16).max(self.limit.load(Relaxed));
        (share, most.saturating_sub(used) / share)
    }

    /// Whether `steps` more steps like the largest that is booked would not fit beside `used` bytes.
    /// Work whose steps are not known yet may be like that work, and may arrive in numbers.
    fn is_crowded(&self, used: usize, steps: usize) -> bool {
        let largest: usize = self.largest[0].load(Relaxed).max(self.largest[1].load(Relaxed));
        // Four lesser steps fit in the top of the band, and must not keep small work out of it.
        largest > SHARES / 128 && (steps * largest).min(SHARES / 4) > self.share_and_room(used).1
    }

    /// Books `shares` in place of a context's last booking, and returns all that are booked.
    fn book(&self, context: &Context, shares: u8) -> usize {
        let period: u16 = self.period.load(Relaxed);
        let (old, old_period): (u8, u16) = ContextWord::of(context).replace_booking(shares, period);
        if old > 0 && period.wrapping_sub(old_period) <= 1 {
            let less = |sum: usize| Some(sum.saturating_sub(old.into()));
            _ = self.booked[usize::from(old_period % 2)].fetch_update(Relaxed, Relaxed, less);
        }
        let parity: usize = usize::from(period % 2);
        self.largest[parity].fetch_max(shares.into(), Relaxed);
        let others: usize = self.booked[parity].fetch_add(shares.into(), Relaxed);
        others + usize::from(shares) + self.booked[1 - parity].load(Relaxed)
    }
}

fn micros(time: Duration) -> u32 {
    (time.as_secs() as u32).wrapping_mul(1_000_000).wrapping_add(time.subsec_micros())
}

/// No microsecond that is stored lies a second ahead, so one that seems to has wrapped.
fn is_past(microsecond: u32, now: Duration) -> bool {
    microsecond.wrapping_sub(micros(now)) > 1_000_000
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Real memory, while there is an arbiter.
    #[inline(always)]
    fn real_memory(&self) -> Option<&RealMemory> {
        self.state.arbiter.get().map(|state| &state.real).filter(|real| real.most().is_some())
    }

    /// Whether a checkpoint after this `step` may pass without a look at real memory.
    #[inline(always)]
    pub(in crate::policy) fn is_real_memory_calm(&self, step: usize) -> bool {
        let Some(real) = self.real_memory() else { return true };
        self.root().used() < real.calm_below.load(Relaxed)
            && step <= real.small_step()
            && !self.is_reading_due(real)
    }

    #[inline(always)]
    fn is_reading_due(&self, real: &RealMemory) -> bool {
        !self.with_context(|it| it.is_some_and(|it| ContextWord::of(it).count_down()))
            && self.is_reading_due_by_clock(real)
    }

    /// If none is due, lets one checkpoint skip the clock for each 32nd of the ceiling that is free.
    #[inline(never)]
    fn is_reading_due_by_clock(&self, real: &RealMemory) -> bool {
        if S::Hooks::now().is_some_and(|now| is_past(real.stale_at.load(Relaxed), now)) {
            return true;
        }
        let Gauge { used, ceiling, .. } = real.gauge(self.root().used());
        let skips: u8 = (ceiling.saturating_sub(used) / (ceiling / 32 + 1)) as u8;
        self.with_context(|it| it.map(|it| ContextWord::of(it).set_countdown(skips)));
        false
    }

    /// Takes a reading if one is due, by time or by growth. The checkpoint follows this `step`.
    fn read_if_due(&self, real: &RealMemory, step: usize) {
        let is_outgrown: bool = step > real.small_step()
            && real.taken.fetch_add(step, Relaxed).saturating_add(step) > 16 * real.small_step();
        if !is_outgrown && !self.is_reading_due(real) {
            return;
        }
        let now = || S::Hooks::now().unwrap_or_default();
        let (before, began): (usize, Duration) = (self.root().used(), now());
        if let Some((reading, most)) = S::Hooks::read_memory().zip(real.most()) {
            // A block that was freed during the reading must not count as waste.
            real.post_reading(reading, most, before.max(self.root().used()));
            real.schedule_reading(reading.resident, began, now().saturating_sub(began));
        }
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Whether the shortage of real memory that this tracker was stopped for still lasts.
    pub(in crate::policy) fn is_real_memory_short(&self) -> bool {
        let level: u8 = self.ledger.real_memory().map_or(0, |real| real.level.load(Relaxed));
        level == Level::Hard as u8 || level == Level::Soft as u8 && self.used() > self.soft_limit()
    }

    /// What keeps this tracker from going on in real memory. If nothing does, its next step is booked.
    pub(in crate::policy) fn obstacle_in_real_memory(&self) -> Option<Obstacle> {
        let real: &RealMemory = self.ledger.real_memory()?;
        let before: usize = self.last_checkpoint().held().unwrap_or(0);
        let step: usize = self.used().saturating_sub(before);
        self.ledger.read_if_due(real, step);
        let tracked: usize = self.ledger.root().used();
        let gauge: Gauge = real.gauge(tracked);
        let (held, progress): (usize, Progress) = self.standing_beneath(0);
        let is_protected = || self.lineage().any(|it| it.is_protected());
        let is_unproven: bool = progress == Progress::New || step > before.max(real.small_step());
        let next_step: usize = step.min(before).min(held);
        let (has_hope, is_binding) = if !gauge.has_room(held, progress) && !is_protected() {
            (!real.is_hopeless.load(Relaxed), true)
        } else if !self.book(real, gauge.used, next_step) && !is_protected() {
            (true, true)
        } else if is_unproven
            && real.is_crowded(gauge.used, 4)
            && !self.is_group()
            && !is_protected()
        {
            // After its wait, such work goes on if two large steps would fit.
            (true, real.is_crowded(gauge.used, 2))
        } else {
            // Nobody waits for this pass, so the arbiter may finish its rest first.
            if real.is_alarmed(tracked) && !real.has_rung.load(Relaxed) {
                real.has_rung.store(true, Relaxed);
                S::Hooks::wake_driver();
            }
            return None;
        };
        has_hope.then(|| self.call_arbiter(real));
        let (cause, is_stalled) = (Cause::MemoryShort, real.is_stalled.load(Relaxed));
        Some(Obstacle { cause, depth: 0, gauge, has_hope, is_binding, is_stalled })
    }

    /// Books a `step`, unless it would not fit beside `used` bytes and the other bookings. Work is
    /// not expected to take more than it held before, so work that takes memory once books none.
    fn book(&self, real: &RealMemory, used: usize, step: usize) -> bool {
        let (share, room): (usize, usize) = real.share_and_room(used);
        let shares: u8 = u8::try_from(step / share).unwrap_or(u8::MAX);
        if shares == 0 {
            return true;
        }
        let book = |shares: u8| self.ledger.with_context(|it| it.map(|it| real.book(it, shares)));
        if book(shares).unwrap_or(shares.into()) <= room {
            return true;
        }
        book(0);
        if usize::from(shares) > room {
            real.wanted_step.fetch_max(usize::from(shares) * share, Relaxed);
        }
        false
    }

    fn call_arbiter(&self, real: &RealMemory) {
        if !real.is_called() {
            real.is_called.store(true, Relaxed);
            S::Hooks::wake_driver();
        }
    }
}
