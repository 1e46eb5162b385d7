//! Making room under one tracker's limit.

use core::mem;
use core::time::Duration;

use super::config::percent;
use super::relief::{Asked, Relief};
use super::{Config, Host, Queue, Reading, Status};
use crate::features::Optional;
use crate::ledger::base::sync::{AtomicUsize, AtomicWord, Relaxed, impl_empty};
use crate::ledger::form::Form;
use crate::{FullStorage, Hooks, Platform, Storage, Tracker};

/// In place of a number of bytes: caches and spillable work have not been asked for all they have.
const UNKNOWN: usize = usize::MAX;

/// What a tracker's caches and spillable work may give back, so that a search calls no user's code.
pub struct Reclaimable {
    /// The serial number of the tracker's reclaimer, or 0.
    serial: AtomicUsize,
    bytes: AtomicWord,
}
impl_empty!([] Reclaimable { serial, bytes });

/// The serial numbers of a ledger's reclaimers.
pub struct Serials {
    last: AtomicUsize,
    /// Reclaimers up to this one were left behind by a `fork`.
    last_forgotten: AtomicWord,
}
impl_empty!([] Serials { last, last_forgotten });

impl Serials {
    #[cfg(all(feature = "hosted", not(loom)))]
    pub fn forget_all(&self) {
        self.last_forgotten.store(self.last.load(Relaxed), Relaxed);
    }
}

/// Asks caches and spillable work for memory as one tracker nears its limit. It needs no
/// [`Arbiter`](super::Arbiter), and cancels nobody: checkpoints do that, if it falls short.
///
/// It goes by [`Config::DEFAULT`], with the tracker's limit and usage in place of real memory's.
pub struct Reclaimer<'q, 'l, P: Platform, S: FullStorage> {
    queue: &'q Queue<'l, P, S>,
    tracker: Tracker<'l, P, S>,
    serial: usize,
    relief: Relief,
    /// The tracker's refusals at the last pass.
    refusals: usize,
    /// The room that the next pass is to make.
    wanted: usize,
}

impl<'q, 'l, P: Platform, S: FullStorage> Reclaimer<'q, 'l, P, S> {
    /// A reclaimer for `tracker`, which also makes room for the charges that wait in `queue`.
    pub fn new(queue: &'q Queue<'l, P, S>, tracker: &Tracker<'l, P, S>) -> Self {
        let serials: &Serials = &tracker.ledger.arbiter_state().reclaimers;
        let serial: usize = serials.last.fetch_add(1, Relaxed).wrapping_add(1);
        let reclaimable: &Reclaimable = &tracker.arbiter_state().reclaimable;
        reclaimable.bytes.store(UNKNOWN, Relaxed);
        reclaimable.serial.store(serial, Relaxed);
        let relief: Relief = Relief::new(Config::DEFAULT, Some(tracker.path()));
        let refusals: usize = tracker.refusals();
        Self { queue, tracker: tracker.clone(), serial, relief, refusals, wanted: 0 }
    }

    /// Has the next pass make room for a request of `bytes`.
    pub fn make_room(&mut self, bytes: usize) {
        self.wanted = self.wanted.max(bytes);
    }

    /// Whether a pass would have anything to do.
    pub fn is_due(&self) -> bool {
        let is_short = |limit: usize| {
            self.wanted > 0
                || self.tracker.refusals() != self.refusals
                || self.queue.wanted_in(&self.tracker) > 0
                || self.tracker.ledger.form.held(self.tracker.id)
                    > percent(limit, Config::DEFAULT.soft_percent)
        };
        self.relief.is_reclaiming()
            || self.relief.cache_percent() < 100
            || self.tracker.arbiter_state().reclaimable.bytes.load(Relaxed) != UNKNOWN
            || self.tracker.limit().is_some_and(is_short)
    }

    /// Asks `host` for what is needed, and returns the share of their capacity that its caches may
    /// use. It neither reads nor purges. Call it about every 10 ms while it [is due](Self::is_due),
    /// and after [`Hooks::wake_driver`].
    pub fn pass(&mut self, now: Duration, host: &mut impl Host) -> u8 {
        let (used, limit) = (self.tracker.used_exact(), self.tracker.account().limit() as usize);
        let (physical, available): (usize, usize) = (usize::MAX, usize::MAX);
        let reading = Reading { resident: used, purgeable: 0, physical, available };
        let status = Status::of(&Config::with_limit(limit), reading, used, 100);

        let wanted: usize = mem::take(&mut self.wanted).max(self.queue.wanted_in(&self.tracker));
        let refusals: usize = mem::replace(&mut self.refusals, self.tracker.refusals());
        // The size of a request that the allocator refused is not kept, so its retry wins a little room.
        let has_refused: bool = refusals != self.refusals && self.tracker.limit().is_some();
        let for_retry: usize = if has_refused { percent(limit, 1) } else { 0 };
        let shortfall: usize = used.saturating_add(wanted).saturating_sub(limit).max(for_retry);
        let Asked { is_spent, promised, .. } = self.relief.ask(now, &status, shortfall, host);
        let reclaimable: usize = if is_spent { promised } else { UNKNOWN };
        self.tracker.arbiter_state().reclaimable.bytes.store(reclaimable, Relaxed);
        self.relief.cache_percent()
    }
}

impl<P: Platform, S: FullStorage> Drop for Reclaimer<'_, '_, P, S> {
    fn drop(&mut self) {
        // The tracker may have a newer reclaimer already.
        let serial: &AtomicUsize = &self.tracker.arbiter_state().reclaimable.serial;
        _ = serial.compare_exchange(self.serial, 0, Relaxed, Relaxed);
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// What this tracker's reclaimer has posted, if the tracker has a reclaimer.
    fn reclaimable(&self) -> Option<&'l Reclaimable> {
        let forgotten: usize =
            self.ledger.state.arbiter.get()?.reclaimers.last_forgotten.load(Relaxed);
        Some(&self.state().policy.arbiter.get()?.reclaimable)
            .filter(|reclaimable| reclaimable.serial.load(Relaxed) > forgotten)
    }

    /// Returns what this tracker's reclaimer may yet get back, and wakes its driver if that is unknown.
    pub(in crate::policy) fn call_for_reclamation(&self) -> usize {
        let bytes: usize = self.reclaimable().map_or(0, |it| it.bytes.load(Relaxed));
        if bytes == UNKNOWN {
            S::Hooks::wake_driver();
        }
        bytes
    }

    /// See [`Seam::make_room`](crate::ledger::seam::Seam::make_room).
    pub(crate) fn make_room(&self, bytes: usize) -> bool {
        self.lineage().any(|it| it.limit().is_some() && it.reclaimable().is_some())
            && S::Hooks::make_room(self.id, bytes)
    }
}
