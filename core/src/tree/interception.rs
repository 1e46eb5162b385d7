//! What a tracker keeps for the feature `intercept`: its opt-in, and its bytes on disk.

#![cfg_attr(not(feature = "intercept"), allow(dead_code))]

use super::{Extras, Node, Tables, Tree};
use crate::platform::Platform;
use crate::sync::{Acquire, AtomicU32, AtomicUsize, AtomicWord, Relaxed, Release, impl_empty};

/// What a tracker has asked for, for itself and its descendants. Each includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OptIn {
    #[default]
    Nothing,
    /// Forced requests that do not fit go to the port.
    Intercept,
    /// The port may serve them from disk.
    Overflow,
}

/// In [`Interception::excess`]: work in this tracker's own scope has overflowed, and none of its
/// checkpoints has said so yet.
const UNREPORTED: usize = 1 << (usize::BITS - 1);

/// No lock guards these. Each block on disk holds a handle, which keeps its path in place (T3).
pub struct Interception {
    /// The greatest [`OptIn`] on its path, so that a request need not walk it.
    opt_in: AtomicU32,
    /// With [`UNREPORTED`], the depth of the tracker that had no room.
    full_depth: AtomicU32,
    /// The bytes that are on disk because this tracker's own limit had no room for them. The flag
    /// shares the word, so that a checkpoint tests both with one load.
    excess: AtomicUsize,
    /// The bytes on disk of this tracker and its descendants.
    on_disk: AtomicUsize,
    /// Its usage and its excess together, when that last grew.
    pub wanted: AtomicWord,
}
impl_empty!([] Interception { opt_in, full_depth, excess, on_disk, wanted });

impl Interception {
    pub fn excess(&self) -> usize {
        self.excess.load(Relaxed) & !UNREPORTED
    }

    /// Has the tracker's next checkpoint fail, for the limit at `full_depth`.
    pub fn mark(&self, full_depth: u32) {
        self.full_depth.store(full_depth, Relaxed);
        // Release: partner of the Acquire in `take_mark`, which then sees this depth, and the
        // `wanted` that was stored before it.
        self.excess.fetch_or(UNREPORTED, Release);
    }

    /// Takes the mark, if there is one, and returns its depth.
    pub fn take_mark(&self) -> Option<u32> {
        // Acquire: partner of the Release in `mark`.
        let was_marked: bool = self.excess.load(Relaxed) & UNREPORTED != 0
            && self.excess.fetch_and(!UNREPORTED, Acquire) & UNREPORTED != 0;
        was_marked.then(|| self.full_depth.load(Relaxed))
    }
}

impl<S: Tables> Node<S> {
    /// What the tracker keeps, in a ledger that can intercept by tracker.
    #[inline(always)]
    pub fn interception(&self) -> Option<&Interception> {
        self.extras.full()?.interception()
    }

    /// The slot's last tracker had no bytes on disk left, or it would still have had a handle.
    #[inline(always)]
    pub(super) fn reset_interception(&self, parent: &Self, opt_in: OptIn) {
        if let Some((own, parents)) = self.interception().zip(parent.interception()) {
            own.opt_in.store(parents.opt_in.load(Relaxed).max(opt_in as u32), Relaxed);
            own.excess.store(0, Relaxed);
        }
    }

    /// Whether the tracker or an ancestor has asked for at least this.
    #[inline(always)]
    pub fn has(&self, opt_in: OptIn) -> bool {
        self.interception().is_some_and(|it| it.opt_in.load(Relaxed) >= opt_in as u32)
    }

    /// Whether a checkpoint at or beneath the tracker must look into an overflow.
    #[inline(always)]
    pub fn has_overflowed(&self) -> bool {
        self.interception().is_some_and(|it| it.excess.load(Relaxed) != 0)
    }

    pub fn on_disk(&self) -> usize {
        self.interception().map_or(0, |it| it.on_disk.load(Relaxed))
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// Adds `bytes`, which may be negative, to what the tracker `id` has on disk because its
    /// ancestor at `full_depth`, or it itself, had no room.
    pub fn count_on_disk(&self, id: u32, full_depth: u32, bytes: isize) {
        for node in self.path(id) {
            let Some(state): Option<&Interception> = node.node.interception() else { continue };
            state.on_disk.fetch_add(bytes as usize, Relaxed);
            if node.depth == full_depth {
                let before: usize = state.excess.fetch_add(bytes as usize, Relaxed) & !UNREPORTED;
                self.count_events(node.slot, |totals| &totals.overruns, (before == 0).into());
            }
        }
    }
}
