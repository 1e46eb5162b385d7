//! The victim rule: whose work to cancel when a tracker is over its limit (promise 4), or when
//! real memory is short.
//!
//! - **V1.** *Work* is a live tracker marked as a query or a load, or else a live leaf. Whatever
//!   lies beneath a marked tracker is part of it.
//! - **V2.** Only trackers beneath the one to be relieved have a say, so neither a mark nor a
//!   guarantee shields a tracker's descendants from its own limit.
//! - **V3.** Protected work, and work within a guaranteed floor, is never chosen.
//! - **V4.** The rest is taken by [`Rank`].
//! - **V5.** Cancelled work counts as freed for a grace period. After that it is stuck.
//! - **V6.** Frees go on during a search. So the need is read last, after a recall: bytes that
//!   have left the count of V5 are then missing from the need too, and cost no second victim.

use core::hint::black_box;
use core::time::Duration;
use core::{iter, mem};

use super::{Ledger, Storage, Tracker};
use crate::batch::LevelOf;
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tree::work::{Kind, Work};
use crate::tree::{ROOT, Tree, reported};

/// How long cancelled work counts as freed, unless an arbiter is told otherwise.
pub const GRACE: Duration = Duration::from_secs(3);

const READ_AHEAD: u32 = 128;

/// Who goes first: the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// From the top: whether it holds 1% of the need, whether it is no load, and its ratio of
    /// usage to soft limit if that is above 1.
    pub class: usize,
    pub bytes: isize,
}

impl Rank {
    const WORTHWHILE: usize = 1 << (usize::BITS - 1);
    const CHEAP_TO_RETRY: usize = Self::WORTHWHILE >> 1;
    const RATIO: usize = Self::CHEAP_TO_RETRY - 1;

    #[inline]
    fn of(work: Option<&Work>, bytes: isize, need: isize) -> Self {
        let mut class =
            work.and_then(|work| work.soft_limit_below(bytes)).map_or(0, |soft_limit| {
                let ratio = ((bytes as u128) << 16).checked_div(soft_limit as u128);
                ratio.unwrap_or(u128::MAX).min(Self::RATIO as u128) as usize
            });
        if bytes.saturating_mul(100) >= need {
            class |= Self::WORTHWHILE;
        }
        if work.is_none_or(|work| work.kind() != Kind::Load) {
            class |= Self::CHEAP_TO_RETRY;
        }
        Self { class, bytes }
    }

    pub fn is_over_soft_limit(self) -> bool {
        self.class & Self::RATIO != 0
    }
}

/// What cancelled work is about to free (V5).
#[derive(Default)]
pub struct Unwinding {
    pub bytes: isize,
    /// Whether the rule chose any of that work.
    has_victim: bool,
}

/// One search for victims beneath `top`. It is used under the ledger's lock, after a recall.
pub struct Search<'l, P, S: Storage> {
    pub tree: &'l Tree<P, S::Nodes>,
    pub top: LevelOf<'l, S>,
    pub now: Option<Duration>,
    pub grace: Duration,
}

impl<'l, P: Platform, S: Storage> Search<'l, P, S> {
    /// How long to wait after a search that found nobody, since each holds the ledger's lock.
    /// Tables of fewer than 1,024 slots are searched every time.
    pub fn pause(&self) -> Duration {
        Duration::from_millis((self.tree.len() / 1024).into())
    }

    fn is_beneath(&self, level: LevelOf<'l, S>) -> bool {
        level.depth > self.top.depth
            && (self.top.depth == 0 || self.tree.is_within(level.slot, self.top.slot))
    }

    fn beneath(&self) -> impl Iterator<Item = LevelOf<'l, S>> {
        let levels = self.tree.occupied(0).inspect(|level| self.read_ahead(level.slot));
        levels.filter(|level| self.is_beneath(*level))
    }

    /// A large table does not fit the cache, and the rule does too much with each slot for the CPU
    /// to overlap their misses. In this short loop it can.
    fn read_ahead(&self, slot: u32) {
        if slot.is_multiple_of(READ_AHEAD) && self.top.node.work().is_some() {
            for node in (slot..self.tree.len().min(slot + READ_AHEAD)).map(|at| self.tree.node(at))
            {
                black_box((node.cause(), node.has_children(), node.used()));
                black_box(node.work().map(Work::touch));
            }
        }
    }

    /// The ancestors of `level` that have a say (V2).
    fn above(&self, level: LevelOf<'l, S>) -> impl Iterator<Item = LevelOf<'l, S>> {
        let between = level.depth.saturating_sub(self.top.depth + 1);
        self.tree.path(level.node.place().parent).take(between as usize)
    }

    /// Whether a survey comes back to it after its sweep.
    fn is_notable(level: LevelOf<'l, S>) -> bool {
        level.node.has_children() || level.node.cause().is_some()
    }

    /// The trackers that the last survey found notable. Firmware keeps no list, and looks again.
    fn notable(&self) -> impl Iterator<Item = LevelOf<'l, S>> {
        let next = |level: &LevelOf<'l, S>| match level.node.work() {
            Some(work) => {
                let slot = work.next_notable.load(Relaxed);
                (slot != ROOT).then(|| self.tree.level(slot))
            }
            None => self.tree.occupied(level.slot + 1).find(|level| Self::is_notable(*level)),
        };
        iter::successors(next(&self.tree.level(ROOT)), next)
    }

    /// Marks each tracker that has a live descendant, and counts what is on its way out.
    ///
    /// Sweeping a large table is most of the cost, so this does it once, and shows `visit` every
    /// tracker beneath the top: the childless on the way, and the rest afterwards. A childless
    /// one may yet turn out to lie within an ancestor's floor.
    pub fn survey(&self, mut visit: impl FnMut(LevelOf<'l, S>)) -> Unwinding {
        for level in self.notable() {
            level.node.set_marked(false);
            if let Some(work) = level.node.work() {
                work.unwinding.store(0, Relaxed);
                work.shelters.store(false, Relaxed);
            }
        }
        let mut last_notable = self.tree.node(ROOT).work();
        for level in self.beneath() {
            if level.node.has_handles() {
                self.mark_ancestors(level);
            }
            if !Self::is_notable(level) {
                visit(level);
            } else if let Some(last) = mem::replace(&mut last_notable, level.node.work()) {
                last.next_notable.store(level.slot, Relaxed);
            }
        }
        last_notable.inspect(|last| last.next_notable.store(ROOT, Relaxed));
        let notable = || self.notable().filter(|level| self.is_beneath(*level));
        let unwinding = self.count_unwinding(notable());
        notable().for_each(visit);
        unwinding
    }

    fn mark_ancestors(&self, level: LevelOf<'l, S>) {
        let mut protected = level.node.work().is_some_and(Work::is_protected);
        for above in self.above(level) {
            if above.node.is_marked() && !protected {
                break;
            }
            above.node.set_marked(true);
            if let Some(work) = above.node.work() {
                work.shelters.store(protected, Relaxed);
                protected |= work.is_protected();
            }
        }
    }

    fn has_live_descendant(level: LevelOf<'l, S>) -> bool {
        // In firmware, a mark outlasts the last child.
        level.node.has_children() && level.node.is_marked()
    }

    fn count_unwinding(&self, notable: impl Iterator<Item = LevelOf<'l, S>>) -> Unwinding {
        let mut total = Unwinding::default();
        for level in notable.filter(|level| self.is_unwinding(*level)) {
            let is_live = level.node.has_handles() || Self::has_live_descendant(level);
            if is_live && self.above(level).all(|above| above.node.cause().is_none()) {
                let bytes = level.node.used().max(0);
                self.count_as_freed(level, bytes);
                total.bytes = total.bytes.saturating_add(bytes);
                total.has_victim |= level.node.cause() != Some(Cause::Requested);
            }
        }
        total
    }

    /// Whether it is cancelled, has bytes left and is not known to be stuck (V5).
    fn is_unwinding(&self, level: LevelOf<'l, S>) -> bool {
        let is_in_grace = |(work, now): (&Work, Duration)| {
            // Where the platform has no clock, the period starts when an arbiter first looks.
            let age = work.cancelled_at.age(now).unwrap_or_else(|| {
                work.cancelled_at.set(Some(now));
                Duration::ZERO
            });
            age < self.grace
        };
        level.node.cause().is_some()
            && level.node.used() > 0
            && level.node.work().zip(self.now).is_none_or(is_in_grace)
    }

    fn count_as_freed(&self, level: LevelOf<'l, S>, bytes: isize) {
        for work in self.above(level).filter_map(|above| above.node.work()) {
            work.unwinding.store(work.unwinding.load(Relaxed).saturating_add(bytes), Relaxed);
        }
    }

    /// What it will hold once cancelled work has unwound.
    fn staying(level: LevelOf<'l, S>) -> isize {
        // A childless tracker has nothing there, and is spared the cache miss.
        let work = level.node.work().filter(|_| level.node.has_children());
        level.node.used().saturating_sub(work.map_or(0, |work| work.unwinding.load(Relaxed)))
    }

    /// What cancelling `level` would free, if it is work that may be cancelled (V1, V3).
    pub fn gain(&self, level: LevelOf<'l, S>) -> Option<isize> {
        let is_marked_work =
            |at: LevelOf<'l, S>| at.node.work().is_some_and(|work| work.kind() != Kind::Unmarked);
        let is_exempt = |at: LevelOf<'l, S>| {
            let is_guarded =
                |work: &Work| work.is_protected() || work.is_within_floor(Self::staying(at));
            at.node.cause().is_some() || at.node.work().is_some_and(is_guarded)
        };
        let bytes = Some(Self::staying(level)).filter(|bytes| *bytes > 0)?;
        let is_work = if Self::has_live_descendant(level) {
            is_marked_work(level) && level.node.work().is_some_and(|at| !at.shelters.load(Relaxed))
        } else {
            level.node.has_handles()
        };
        let is_free = |above| !is_exempt(above) && !is_marked_work(above);
        (is_work && !is_exempt(level) && self.above(level).all(is_free)).then_some(bytes)
    }

    /// Its place in the order, if it may be cancelled (V4).
    pub fn rank(&self, level: LevelOf<'l, S>, need: isize) -> Option<Rank> {
        Some(Rank::of(level.node.work(), self.gain(level)?, need))
    }

    /// Cancels a candidate that holds `bytes`. The caller wakes it.
    pub fn cancel(&self, level: LevelOf<'l, S>, bytes: isize, cause: Cause) {
        if let Some(work) = level.node.work() {
            work.chosen_with.store(bytes, Relaxed);
            work.cancelled_at.set(self.now);
        }
        level.node.cancel(cause);
        self.count_as_freed(level, bytes);
    }

    /// Whether the last search's outcome still stands. Every checkpoint beneath a tracker that is
    /// over its limit asks, so this must not visit the table.
    fn is_settled(&self, work: &Work) -> bool {
        let last = self.tree.level(work.victim.load(Relaxed));
        let was_chosen = last.node.cause() == Some(Cause::AncestorOverLimit);
        let since_search = self.now.and_then(|now| work.searched_at.age(now));
        was_chosen && self.is_beneath(last) && last.node.has_handles() && self.is_unwinding(last)
            || since_search.is_some_and(|age| age < self.pause())
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Cancels one victim beneath `over`, unless an earlier one is still unwinding. The caller
    /// wakes it.
    pub(super) fn cancel_victim(&self, over: LevelOf<'_, S>) -> Option<Tracker<'_, P, S>> {
        let (books, work) = (&self.books, over.node.work());
        let now = work.and_then(|_| books.platform.now());
        let search = Search::<P, S> { tree: &books.tree, top: over, now, grace: GRACE };
        let excess = || reported(over.node.used().saturating_sub(over.node.limit())) as isize;
        books.locked(|registry| {
            if work.is_some_and(|work| search.is_settled(work)) {
                return None;
            }
            books.recall_all(registry);
            let (unwinding, need) = (search.survey(|_| {}), excess());
            let candidates = search.beneath().filter_map(|at| Some((search.rank(at, need)?, at)));
            let first = (need > unwinding.bytes && !unwinding.has_victim)
                .then(|| candidates.max_by_key(|(rank, _)| *rank));
            let Some((rank, victim)) = first.flatten() else {
                work.inspect(|work| work.searched_at.set(now));
                return None;
            };
            books.recall_all(registry); // V6
            if excess() <= unwinding.bytes {
                return None;
            }
            search.cancel(victim, rank.bytes, Cause::AncestorOverLimit);
            work.inspect(|work| work.victim.store(victim.slot, Relaxed));
            Some(Tracker::retain(self, victim.slot))
        })
    }
}
