//! What a program says about its work, for the choice of victims.

use crate::features::Optional;
use crate::ledger::base::sync::{AtomicBool, AtomicU8, AtomicWord, Relaxed, impl_empty};
use crate::{Builder, FullStorage, Platform, Storage, Tracker};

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

/// A tracker's [`Marks`].
pub struct Work {
    kind: AtomicU8,
    protected: AtomicBool,
    /// The complement of the soft limit, so that 0 means none.
    soft_limit: AtomicWord,
    floor: AtomicWord,
}
impl_empty!([] Work { kind, protected, soft_limit, floor });

impl Work {
    pub fn reset(&self, marks: &Marks) {
        self.kind.store(marks.kind as u8, Relaxed);
        self.protected.store(marks.protected, Relaxed);
        self.soft_limit.store(!marks.soft_limit.unwrap_or(usize::MAX), Relaxed);
        self.floor.store(marks.floor, Relaxed);
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    fn work(&self) -> Option<&'l Work> {
        self.state().policy.work.get()
    }

    /// Whether the tracker is protected, or would be within its guarantee with `bytes`.
    pub(crate) fn is_shielded(&self, bytes: usize) -> bool {
        self.work()
            .is_some_and(|work| work.protected.load(Relaxed) || bytes <= work.floor.load(Relaxed))
    }
}

/// What the victim rule goes by. [`Fixed`](crate::Fixed) storage has no room for these settings.
impl<P: Platform, S: FullStorage> Builder<'_, '_, P, S> {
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
impl<P: Platform, S: FullStorage> Tracker<'_, P, S> {
    /// Changes the [soft limit](Builder::soft_limit). `None` removes it.
    pub fn set_soft_limit(&self, bytes: Option<usize>) {
        self.work().inspect(|work| work.soft_limit.store(!bytes.unwrap_or(usize::MAX), Relaxed));
    }

    /// Changes the [guarantee](Builder::guarantee). 0 removes it.
    pub fn set_guarantee(&self, bytes: usize) {
        self.work().inspect(|work| work.floor.store(bytes, Relaxed));
    }

    /// Gives or ends [protection](Builder::protected), as around a commit. Work that is already
    /// cancelled stays so. Once this has given it, no search that is under way chooses the tracker.
    pub fn set_protected(&self, is_protected: bool) {
        self.locked(|_| self.work().inspect(|work| work.protected.store(is_protected, Relaxed)));
    }
}
