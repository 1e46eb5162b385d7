//! What a program says about its work, and what the work held at its last checkpoint.

use core::time::Duration;

use crate::features::Optional;
use crate::ledger::base::sync::{
    AtomicBool, AtomicU8, AtomicU32, AtomicWord, Relaxed, empty, impl_empty,
};
use crate::{Grounds, Platform, Storage, Tracker};

/// What a tracker is marked as.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Unmarked,
    Query,
    Load,
}

/// What a new tracker says about its work.
#[derive(Default)]
pub struct Marks {
    kind: Kind,
    protected: bool,
    soft_limit: Option<usize>,
    floor: usize,
}

/// A tracker's [`Marks`], and the facts of its stop.
pub struct Work {
    kind: AtomicU8,
    protected: AtomicBool,
    /// How often protection has changed at or beneath the tracker. It wraps.
    protections: AtomicU8,
    /// Which [`Grounds`] the tracker was stopped on, and the two figures of those grounds.
    grounds: AtomicU8,
    figures: [AtomicWord; 2],
    /// The millisecond at which a search first found the tracker stopped, made odd. 0 means never.
    stopped_at: AtomicU32,
    /// The complement of the soft limit, so that 0 means none.
    soft_limit: AtomicWord,
    floor: AtomicWord,
}
impl_empty!([] Work {
    kind, protected, protections, grounds, figures, stopped_at, soft_limit, floor
});

impl Work {
    #[inline]
    pub fn reset(&self, marks: &Marks) {
        self.kind.store(marks.kind as u8, Relaxed);
        self.protected.store(marks.protected, Relaxed);
        self.stopped_at.store(0, Relaxed);
        self.soft_limit.store(!marks.soft_limit.unwrap_or(usize::MAX), Relaxed);
        self.floor.store(marks.floor, Relaxed);
    }

    /// The caller holds the account's lock, and is about to store the stop.
    pub fn note_stop(&self, grounds: Grounds) {
        let (code, held, soft_limit): (u8, usize, usize) = match grounds {
            Grounds::OverSoftLimit { held, soft_limit } => (0, held, soft_limit),
            Grounds::Largest { held } => (1, held, 0),
            Grounds::LargestLoad { held } => (2, held, 0),
            Grounds::Growing { held } => (3, held, 0),
        };
        self.grounds.store(code, Relaxed);
        self.figures[0].store(held, Relaxed);
        self.figures[1].store(soft_limit, Relaxed);
        self.stopped_at.store(0, Relaxed);
    }

    /// The caller holds the account's lock.
    pub fn grounds(&self) -> Grounds {
        let [held, soft_limit] = self.figures.each_ref().map(|figure| figure.load(Relaxed));
        match self.grounds.load(Relaxed) {
            0 => Grounds::OverSoftLimit { held, soft_limit },
            1 => Grounds::Largest { held },
            2 => Grounds::LargestLoad { held },
            _ => Grounds::Growing { held },
        }
    }

    /// How long the work has been known to be stopped. The first call after a stop starts the count.
    pub fn stopped_for(&self, now: Duration) -> Duration {
        let now: u32 = now.as_millis() as u32 | 1;
        if self.stopped_at.load(Relaxed) == 0 {
            self.stopped_at.store(now, Relaxed);
        }
        // Another search may have read the clock later than this one did.
        let millis: i32 = now.wrapping_sub(self.stopped_at.load(Relaxed)) as i32;
        Duration::from_millis(millis.max(0) as u64)
    }
}

/// What a tracker held at the last checkpoint that it passed, or else one *exception*: the pardon of
/// a victim, or what a group held when its first new task ran above a ceiling.
///
/// It only decides who is stopped first, so threads may overwrite each other's records. The word is 0
/// for none, odd for a checkpoint, and otherwise even.
pub struct LastCheckpoint(AtomicWord);
impl_empty!([] LastCheckpoint = Self(empty!()));

impl LastCheckpoint {
    #[inline]
    pub fn forget(&self) {
        self.0.store(0, Relaxed);
    }

    #[inline(always)]
    pub fn held(&self) -> Option<usize> {
        let word: usize = self.0.load(Relaxed);
        (word & 1 == 1).then_some(word >> 1)
    }

    #[inline(always)]
    pub fn is_at(&self, held: usize) -> bool {
        self.0.load(Relaxed) == held << 1 | 1
    }

    /// It writes only what has changed, so threads that share a tracker do not contend.
    #[inline(always)]
    pub fn record(&self, held: usize) {
        if !self.is_at(held) {
            self.0.store(held << 1 | 1, Relaxed);
        }
    }

    pub fn exception(&self) -> Option<usize> {
        let word: usize = self.0.load(Relaxed);
        (word != 0 && word & 1 == 0).then_some(word >> 1)
    }

    pub fn set_exception(&self, bytes: usize) {
        self.0.store(bytes << 1, Relaxed);
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    pub(super) fn work(&self) -> Option<&'l Work> {
        self.state().policy.work.get()
    }

    pub(super) fn last_checkpoint(&self) -> &'l LastCheckpoint {
        &self.state().policy.last_checkpoint
    }

    pub(super) fn is_marked(&self) -> bool {
        self.work().is_some_and(|work| work.kind.load(Relaxed) != Kind::Unmarked as u8)
    }

    pub(super) fn is_load(&self) -> bool {
        self.work().is_some_and(|work| work.kind.load(Relaxed) == Kind::Load as u8)
    }

    /// Whether the tracker only holds work, as a tenant does, and so is never a victim.
    pub(super) fn is_group(&self) -> bool {
        !self.is_marked() && (self.has_had_child() || self.depth() == 0)
    }

    pub(super) fn is_protected(&self) -> bool {
        self.work().is_some_and(|work| work.protected.load(Relaxed))
    }

    pub(super) fn protections(&self) -> u8 {
        self.work().map_or(0, |work| work.protections.load(Relaxed))
    }

    pub(super) fn soft_limit(&self) -> usize {
        self.work().map_or(usize::MAX, |work| !work.soft_limit.load(Relaxed))
    }

    pub(super) fn guarantee(&self) -> usize {
        self.work().map_or(0, |work| work.floor.load(Relaxed))
    }

    /// Whether the tracker is protected, or would be within its guarantee with `bytes`.
    pub(crate) fn is_shielded(&self, bytes: usize) -> bool {
        self.is_protected() || (1..=self.guarantee()).contains(&bytes)
    }
}

/// What the victim rule goes by. [`Fixed`](crate::Fixed) storage has no room for these settings.
#[cfg(feature = "arbiter")]
impl<P: Platform, S: crate::FullStorage> crate::Builder<'_, '_, P, S> {
    /// Marks the tracker as one piece of work, which is cancelled whole with its descendants.
    /// Beneath no such mark, a tracker that has never had a child counts as a query, but is stopped
    /// only for as long as the shortage lasts.
    pub fn query(mut self) -> Self {
        self.features.marks.kind = Kind::Query;
        self
    }

    /// The same for work that costs more to retry, and so is cancelled after queries.
    pub fn load(mut self) -> Self {
        self.features.marks.kind = Kind::Load;
        self
    }

    /// What this work is expected to hold. It refuses nothing, but work above its soft limit is
    /// cancelled first, and minor reclamation cancels no other.
    pub fn soft_limit(mut self, bytes: usize) -> Self {
        self.features.marks.soft_limit = Some(bytes);
        self
    }

    /// Keeps the tracker and its descendants from being chosen as victims while it holds no more than
    /// `bytes`. Marked work that contains it can still be chosen. It sets no memory aside.
    pub fn guarantee(mut self, bytes: usize) -> Self {
        self.features.marks.floor = bytes;
        self
    }

    /// Keeps the tracker and its descendants from being cancelled to relieve an ancestor or real
    /// memory. Limits still bind them: their checkpoints fail beneath a tracker that is full, and
    /// their refusable charges can still be refused.
    pub fn protected(mut self) -> Self {
        self.features.marks.protected = true;
        self
    }
}

/// The same settings, for a tracker that exists. They hold from the next search for victims.
#[cfg(feature = "arbiter")]
impl<P: Platform, S: crate::FullStorage> Tracker<'_, P, S> {
    /// Changes the [soft limit](crate::Builder::soft_limit). `None` removes it.
    pub fn set_soft_limit(&self, bytes: Option<usize>) {
        self.work().inspect(|work| work.soft_limit.store(!bytes.unwrap_or(usize::MAX), Relaxed));
    }

    /// Changes the [guarantee](crate::Builder::guarantee). 0 removes it.
    pub fn set_guarantee(&self, bytes: usize) {
        self.work().inspect(|work| work.floor.store(bytes, Relaxed));
    }

    /// Gives or ends [protection](crate::Builder::protected), as around a commit. Work that is already
    /// cancelled stays so. Once this has given it, no search that is under way chooses the tracker.
    pub fn set_protected(&self, is_protected: bool) {
        self.work().inspect(|work| work.protected.store(is_protected, Relaxed));
        for above in self.lineage() {
            let count = || above.protections().wrapping_add(1);
            above.locked(|_| above.work().inspect(|work| work.protections.store(count(), Relaxed)));
        }
    }
}
