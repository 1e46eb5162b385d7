//! What the full victim rule knows about a tracker. Only a ledger with batches and the feature
//! `arbiter` stores it.

use core::time::Duration;

use super::node::Bound;
use super::reclamation::Reclamation;
use super::{ROOT, reported};
use crate::error::Grounds;
use crate::sync::{AtomicBool, AtomicIsize, AtomicU32, AtomicUsize, Relaxed, impl_empty};

/// What a tracker is marked as.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Unmarked,
    Query,
    Load,
}

/// What a new tracker says about its work.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkSettings {
    pub kind: Kind,
    pub protected: bool,
    pub soft_limit: Option<usize>,
    pub floor: usize,
}

/// A search reads and writes these without a lock, and decides under the ledger's lock.
pub struct Work {
    kind: AtomicU32,
    protected: AtomicBool,
    /// `usize::MAX` if there is none.
    soft_limit: AtomicUsize,
    floor: AtomicUsize,
    /// In the root: how far real memory lets refusable charges go.
    pub(super) ceiling: Bound,
    pub link: HeapLink,

    pub cancelled_at: Moment,
    /// What it held when the rule chose it, or 0.
    pub chosen_with: AtomicIsize,
    /// Whether it was chosen for growing, and not by its rank.
    pub was_growing: AtomicBool,
    /// The bytes that cancelled work beneath it is about to free, as of the last search.
    pub unwinding: AtomicIsize,

    /// The slot last cancelled because this tracker was over its limit.
    pub victim: AtomicU32,
    /// Its usage at the last search beneath it, and how many checkpoints may yet skip the next.
    pub searched_with: AtomicIsize,
    pub skips: AtomicU32,
    pub reclamation: Reclamation,
}
impl_empty!([] Work {
    kind, protected, soft_limit, floor, ceiling, link, cancelled_at, chosen_with, was_growing,
    unwinding, victim, searched_with, skips, reclamation
});

/// A tracker's place among an arbiter's candidates, which so need no memory of their own. Building
/// a tracker in the slot leaves it alone, since the arbiter may be following it.
#[repr(C)]
pub struct HeapLink {
    pub class: AtomicUsize,
    pub bytes: AtomicIsize,
    pub child: AtomicU32,
    pub sibling: AtomicU32,
}
impl_empty!([] HeapLink { class, bytes, child, sibling });

impl Work {
    pub(super) fn reset(&self, settings: WorkSettings) {
        self.kind.store(settings.kind as u32, Relaxed);
        self.set_protected(settings.protected);
        self.set_soft_limit(settings.soft_limit);
        self.set_floor(settings.floor);
        self.cancelled_at.set(None);
        self.chosen_with.store(0, Relaxed);
        self.unwinding.store(0, Relaxed);
        self.victim.store(ROOT, Relaxed);
    }

    pub fn set_protected(&self, is_protected: bool) {
        self.protected.store(is_protected, Relaxed);
    }

    pub fn set_soft_limit(&self, bytes: Option<usize>) {
        self.soft_limit.store(bytes.unwrap_or(usize::MAX), Relaxed);
    }

    pub fn set_floor(&self, bytes: usize) {
        self.floor.store(bytes, Relaxed);
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        let stored = self.kind.load(Relaxed);
        [Kind::Query, Kind::Load]
            .into_iter()
            .find(|kind| *kind as u32 == stored)
            .unwrap_or_default()
    }

    #[inline]
    pub fn is_protected(&self) -> bool {
        self.protected.load(Relaxed)
    }

    #[inline]
    pub fn has_floor(&self) -> bool {
        self.floor.load(Relaxed) > 0
    }

    #[inline]
    pub fn is_within_floor(&self, bytes: isize) -> bool {
        reported(bytes) <= self.floor.load(Relaxed)
    }

    /// The soft limit, if `bytes` are more.
    #[inline]
    pub fn soft_limit_below(&self, bytes: isize) -> Option<usize> {
        Some(self.soft_limit.load(Relaxed)).filter(|soft_limit| *soft_limit < reported(bytes))
    }

    /// Why the rule chose it, if it did.
    pub fn grounds(&self) -> Option<Grounds> {
        let bytes = Some(self.chosen_with.load(Relaxed)).filter(|bytes| *bytes > 0)?;
        let held = reported(bytes);
        Some(match (self.soft_limit_below(bytes), self.kind()) {
            _ if self.was_growing.load(Relaxed) => Grounds::Growing { held },
            (Some(soft_limit), _) => Grounds::OverSoftLimit { held, soft_limit },
            (None, Kind::Load) => Grounds::LargestLoad { held },
            (None, _) => Grounds::Largest { held },
        })
    }
}

/// A time in one word, or none: one more than its milliseconds, which may wrap.
pub struct Moment(AtomicUsize);
impl_empty!([] Moment = Self(crate::sync::empty!()));

impl Moment {
    /// How many milliseconds out of date a `now` may be. Any larger difference is an age, which on
    /// a 32-bit target can fill the word.
    const MOST_STALE: usize = 60_000;

    fn word(time: Duration) -> usize {
        (time.as_millis() as usize).wrapping_add(1).max(1)
    }

    pub fn set(&self, time: Option<Duration>) {
        self.0.store(time.map_or(0, Self::word), Relaxed);
    }

    /// How long before `now` it was. A `now` that was read before the lock may be the earlier.
    pub fn age(&self, now: Duration) -> Option<Duration> {
        let then = Some(self.0.load(Relaxed)).filter(|word| *word != 0)?;
        let millis = Self::word(now).wrapping_sub(then);
        let is_stale = millis.wrapping_neg() <= Self::MOST_STALE;
        Some(Duration::from_millis(if is_stale { 0 } else { millis as u64 }))
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::{Duration, Moment};

    #[test]
    fn only_a_slightly_earlier_now_gives_an_age_of_zero() {
        let (moment, then): (Moment, _) = (crate::sync::empty!(), Duration::from_secs(100));
        moment.set(Some(then));
        assert_eq!(moment.age(then - Duration::from_secs(60)), Some(Duration::ZERO));
        for millis in [0, 1, usize::MAX / 2 + 1, usize::MAX - 60_000] {
            let age = Duration::from_millis(millis as u64);
            assert_eq!(moment.age(then + age), Some(age));
        }
    }
}
