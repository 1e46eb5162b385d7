//! Refusing charges on purpose, so that a program's error paths can be tested.

use crate::features::alerts;
use crate::ledger::base::sync::{AtomicU32, AtomicUsize, Relaxed, impl_empty};
use crate::ledger::form::{Change, Event, Refusal};
use crate::scatter::scatter;
use crate::{Ledger, Platform, Storage, Tracker};

/// Which refusable charges to refuse. See [`Tracker::inject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Faults {
    /// None.
    Off,
    /// Only the one after this many others.
    Nth(usize),
    /// That one and all after it, so that no retry succeeds. Trying 0, 1, 2 and so on walks every
    /// error path.
    From(usize),
    /// Each with a chance of one in `one_in`. The same seed picks the same ones.
    Random {
        /// Any number.
        seed: usize,
        /// 1 refuses every charge, and 0 none.
        one_in: u32,
    },
}

/// A tracker's [`Faults`]. The fields are set while no charge is made, so they need no order.
pub struct Injector {
    /// For `Nth` and `From`, one more than its number. Otherwise 0.
    nth: AtomicUsize,
    /// For `From`, 1.
    one_in: AtomicU32,
    /// Counts charges, from 0 or from the seed.
    draws: AtomicUsize,
}
impl_empty!([] Injector { nth, one_in, draws });

impl Injector {
    pub fn set(&self, faults: Faults) {
        let (nth, one_in, draws) = match faults {
            Faults::Off => (0, 0, 0),
            Faults::Nth(nth) => (nth.saturating_add(1), 0, 0),
            Faults::From(nth) => (nth.saturating_add(1), 1, 0),
            Faults::Random { seed, one_in } => (0, one_in, scatter(seed) as usize),
        };
        self.draws.store(draws, Relaxed);
        self.nth.store(nth, Relaxed);
        self.one_in.store(one_in, Relaxed);
    }

    pub fn is_on(&self) -> bool {
        (self.nth.load(Relaxed), self.one_in.load(Relaxed)) != (0, 0)
    }

    /// Counts a refusable charge, and says whether to refuse it.
    #[inline]
    pub fn fires(&self) -> bool {
        let draw = || self.draws.fetch_add(1, Relaxed);
        match (self.nth.load(Relaxed), self.one_in.load(Relaxed)) {
            (0, 0) => false,
            (0, one_in) => scatter(draw()).is_multiple_of(one_in),
            (nth, 0) => draw() == nth - 1,
            (nth, _) => draw() >= nth - 1,
        }
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Makes this tracker refuse some of the refusable charges in and beneath it, as if it were at
    /// its limit. They count in [`refusals`](Self::refusals), which so tells whether any was due.
    pub fn inject(&self, faults: Faults) {
        self.state().faults.set(faults);
        self.set_alert(alerts::FAULTS, self.state().faults.is_on());
    }
}

/// Refuses a charge if a test has asked for that, as if the tracker were just full.
#[inline]
pub fn veto<P: Platform, S: Storage>(ledger: &Ledger<P, S>, change: &Change) -> Option<Refusal> {
    ledger.accounts(change.id).find(|account| account.state.faults.is_on())?;
    let (payer, mut change) = (ledger.tracker_of_scope(change.id), *change);
    payer.lineage().find_map(|tracker| {
        change.arrive_at(tracker.id);
        (change.bytes > 0 && tracker.state().faults.fires()).then(|| {
            tracker.count(Event::Refusal);
            let (depth, used) = (tracker.account().depth(), tracker.used() as isize);
            Refusal { depth, requested: change.bytes, used, limit: used }
        })
    })
}
