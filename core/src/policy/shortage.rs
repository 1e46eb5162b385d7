//! The search beneath a tracker that is over its limit, and what the tracker remembers of it.

use core::time::Duration;

use super::search::{GRACE, Goal, Outcome};
use crate::features::Optional;
use crate::ledger::base::sync::{AtomicU8, AtomicU32, AtomicWord, Relaxed, impl_empty};
use crate::ledger::form::Form;
use crate::{Cause, Hooks, Platform, Storage, Tracker};

/// A search holds until the usage has changed by this fraction of the limit.
pub const DRIFT: usize = 64;
/// With a clock, a search holds for a millisecond, and one more for each this many trackers.
const VISITS_PER_MILLISECOND: usize = 200;

/// How a shortage stands after a search.
#[derive(Clone, Copy)]
pub struct Outlook {
    /// Whether enough is on its way out to bring the tracker within its limit.
    pub is_covered: bool,
    /// Whether anything is on its way out.
    pub has_hope: bool,
    /// Whether the tracker would be over its limit without its descendants.
    pub is_own_fault: bool,
    /// The bytes that other work is not judged on.
    pub pardon: usize,
}

/// A tracker's last [`Outlook`]. Racing searches may mix their fields, which can only change who is
/// stopped first. [`Fixed`](crate::Fixed) storage has none, and searches at each checkpoint.
pub struct Shortage {
    /// The outlook's three flags above a set bit, or 0 for no outlook.
    flags: AtomicU8,
    pardon: AtomicWord,
    /// The usage at the search.
    used: AtomicWord,
    /// A digest of the other facts that the search went by.
    premises: AtomicWord,
    /// The millisecond at which the outlook ends. It wraps.
    expiry: AtomicU32,
}
impl_empty!([] Shortage { flags, pardon, used, premises, expiry });

impl Shortage {
    #[inline]
    pub fn forget(&self) {
        self.flags.store(0, Relaxed);
    }

    fn recall(&self, used: usize, limit: usize, premises: usize, now: u32) -> Option<Outlook> {
        let flags: u8 = self.flags.load(Relaxed);
        let holds: bool = flags != 0
            && self.premises.load(Relaxed) == premises
            && self.used.load(Relaxed).abs_diff(used) < limit / DRIFT
            && self.expiry.load(Relaxed).wrapping_sub(now) as i32 >= 0;
        let [is_covered, has_hope, is_own_fault] = [2, 4, 8].map(|bit: u8| flags & bit != 0);
        let pardon: usize = self.pardon.load(Relaxed);
        holds.then_some(Outlook { is_covered, has_hope, is_own_fault, pardon })
    }

    fn remember(&self, outlook: Outlook, used: usize, premises: usize, expiry: u32) {
        let Outlook { is_covered, has_hope, is_own_fault, pardon } = outlook;
        self.pardon.store(pardon, Relaxed);
        self.used.store(used, Relaxed);
        self.premises.store(premises, Relaxed);
        self.expiry.store(expiry, Relaxed);
        let [covered, hope, own_fault] = [is_covered, has_hope, is_own_fault].map(u8::from);
        self.flags.store(1 | covered << 1 | hope << 2 | own_fault << 3, Relaxed);
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Has the next checkpoint beneath this tracker search again.
    pub(super) fn forget_outlook(&self) {
        self.state().policy.shortage.get().inspect(|shortage| shortage.forget());
    }

    /// How the shortage of this tracker stands, which holds `used` bytes under `limit`, and whose
    /// caches and spillable work may give back `reclaimable`. It stops victims if a search is due.
    pub(super) fn outlook(&self, used: usize, limit: usize, reclaimable: usize) -> Outlook {
        let shortage: Option<&Shortage> = self.state().policy.shortage.get();
        let now: Option<Duration> = shortage.and_then(|_| S::Hooks::now());
        let millis: u32 = now.map_or(0, |now| now.as_millis() as u32);
        let overruns: usize = self.account().overruns.load(Relaxed).into();
        let premises: usize = limit ^ overruns.reverse_bits() ^ reclaimable.rotate_left(8);
        if let Some(outlook) = shortage.and_then(|it| it.recall(used, limit, premises, millis)) {
            return outlook;
        }

        let most: isize = (limit as isize).saturating_add_unsigned(reclaimable);
        let cause: Cause = Cause::AncestorOverLimit;
        let goal = Goal { cause, limit, most, aim: most, is_minor: false, now, grace: GRACE };
        let Outcome { leaving, need, pardon, in_children, visited, .. } =
            self.search(goal, |_, _| ());
        let in_retired: usize = self.ledger.form.retired_children(self.id).1;
        let own: usize =
            used.min(self.used()).saturating_sub(in_children.saturating_add(in_retired));
        let outlook = Outlook {
            is_covered: need == 0,
            has_hope: need == 0 || leaving > 0 || reclaimable > 0,
            is_own_fault: own > limit,
            pardon,
        };
        let expiry: u32 = millis.wrapping_add(1 + (visited / VISITS_PER_MILLISECOND) as u32);
        shortage.inspect(|it| it.remember(outlook, used, premises, expiry));
        outlook
    }
}
