//! Making room under one tracker's limit.

use core::time::Duration;

use super::config::percent;
use super::relief::Relief;
use super::{Config, Host, Queue, Reading, Status};
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::{Storage, Tracker};
use crate::tree::Full;
use crate::tree::reclamation::{Notice, Pause};

/// Asks caches and spillable work for memory as one tracker nears its limit. It needs no
/// [`Arbiter`](super::Arbiter), and cancels nobody: checkpoints do that, if it falls short.
///
/// It goes by [`Config::DEFAULT`], with the tracker's limit and usage in place of real memory's.
pub struct Reclaimer<'q, 'l, P: Platform, S: Storage<Extras = Full>> {
    queue: &'q Queue<'l, P, S>,
    tracker: Tracker<'l, P, S>,
    relief: Relief,
    notice: Notice,
    /// The tracker's refusals at the last pass.
    refusals: usize,
}

impl<'q, 'l, P: Platform, S: Storage<Extras = Full>> Reclaimer<'q, 'l, P, S> {
    /// A reclaimer for `tracker`, which also makes room for the charges that wait in `queue`.
    pub fn new(queue: &'q Queue<'l, P, S>, tracker: &Tracker<'l, P, S>) -> Self {
        let reclamation = &tracker.node().node.extras.arbiter_work().reclamation;
        tracker
            .ledger
            .locked(|_| reclamation.drivers.store(reclamation.drivers.load(Relaxed) + 1, Relaxed));
        let (relief, refusals) =
            (Relief::new(Config::DEFAULT, Some(tracker.path())), tracker.refusals());
        Self { queue, tracker: tracker.clone(), relief, notice: Notice::default(), refusals }
    }

    /// Whether a pass would have anything to do. It takes a few loads.
    pub fn is_due(&self) -> bool {
        let node = self.tracker.node();
        let soft_limit = percent(node.limit() as usize, Config::DEFAULT.soft_percent);
        node.held() > soft_limit as isize
            || self.notice != Notice::default()
            || self.relief.is_reclaiming()
            || self.relief.cache_percent() < 100
            || self.tracker.refusals() != self.refusals
            || self.queue.wanted_in(self.tracker.id) > 0
    }

    /// Asks `host` for what is needed, and returns the share of their capacity that its caches may
    /// use. It neither reads nor purges. Call it about every 10 ms while it [is due](Self::is_due),
    /// and for [`Platform::await_pass`].
    pub fn pass(&mut self, now: Duration, host: &mut impl Host) -> u8 {
        let status = self.status();
        let (limit, refusals) = (status.thresholds.limit, self.tracker.refusals());
        let wanted = self.queue.wanted_in(self.tracker.id);
        // The size of a refused charge is not kept, so each refusal only wins its retry a little room.
        let has_refused = refusals != self.refusals && self.tracker.limit().is_some();
        let for_retry = if has_refused { percent(limit, 1) } else { 0 };
        let shortfall = status.tracked.saturating_add(wanted).saturating_sub(limit).max(for_retry);
        self.refusals = refusals;
        let asked = self.relief.ask(now, &status, shortfall, host);
        let status = if asked.freed > 0 || asked.spillable > 0 { self.status() } else { status };
        self.post(asked.notice(&status, self.notice, false));
        self.relief.cache_percent()
    }

    fn status(&self) -> Status {
        let used = self.tracker.used_exact();
        let reading =
            Reading { resident: used, purgeable: 0, physical: usize::MAX, available: usize::MAX };
        let config = Config::with_limit(self.tracker.node().limit() as usize);
        Status::of(&config, reading, used, self.relief.cache_percent())
    }

    fn post(&mut self, notice: Notice) {
        self.notice = notice;
        let node = self.tracker.node();
        node.extras.arbiter_work().reclamation.post(notice);
        self.tracker.ledger.locked(|lock| {
            node.standing.set_pauses(notice.pause != Pause::Nobody);
            // Otherwise what grows from here would be held against the shortage that has ended.
            self.tracker.tree().end_shortage(lock, node);
        });
    }
}

impl<P: Platform, S: Storage<Extras = Full>> Drop for Reclaimer<'_, '_, P, S> {
    fn drop(&mut self) {
        self.post(Notice::default());
        let drivers = &self.tracker.node().node.extras.arbiter_work().reclamation.drivers;
        self.tracker.ledger.locked(|_| drivers.store(drivers.load(Relaxed) - 1, Relaxed));
    }
}
