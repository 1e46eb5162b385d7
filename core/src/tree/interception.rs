//! What a tracker keeps for the feature `intercept`: its opt-in, and its bytes on disk.

#![cfg_attr(not(feature = "intercept"), allow(dead_code))]

use super::{Extras, Node, NodeRef, Tables, Tree};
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
    /// The part of `on_disk` that was asked for in its own scope.
    own_on_disk: AtomicUsize,
    /// How many blocks that is, which is how many of its handles they hold. The count wraps.
    own_blocks: AtomicU32,
    /// How many requests have gone to disk because of its limit. The count wraps.
    overflows: AtomicU32,
    /// What it would have held, disk included, when its limit last caused a mark.
    wanted: AtomicWord,
}
impl_empty!([] Interception { opt_in, full_depth, excess, on_disk, own_on_disk, own_blocks, overflows, wanted });

impl Interception {
    pub fn excess(&self) -> usize {
        self.excess.load(Relaxed) & !UNREPORTED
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

    pub fn own_on_disk(&self) -> usize {
        self.interception().map_or(0, |it| it.own_on_disk.load(Relaxed))
    }

    pub fn count_blocks_on_disk(&self, change: i32) {
        self.interception().map(|it| it.own_blocks.fetch_add(change as u32, Relaxed));
    }

    /// Whether the tracker has been dropped, but for the handles that its blocks on disk hold.
    pub fn is_kept_only_by_disk(&self) -> bool {
        let handles: u32 = self.counters.handles.load(Relaxed) as u32;
        self.interception().is_some_and(|it| it.own_blocks.load(Relaxed) == handles)
    }

    pub fn overflows(&self) -> u32 {
        self.interception().map_or(0, |it| it.overflows.load(Relaxed))
    }

    pub fn count_overflow(&self) {
        self.interception().map(|it| it.overflows.fetch_add(1, Relaxed));
    }

    pub fn wanted(&self) -> usize {
        self.interception().map_or(0, |it| it.wanted.load(Relaxed))
    }

    /// Has the tracker's next checkpoint fail, because `full` had no room for `wanted` bytes.
    pub fn mark(&self, full: NodeRef<'_, S>, wanted: usize) {
        let Some((own, fulls)) = self.interception().zip(full.interception()) else { return };
        fulls.wanted.store(wanted, Relaxed);
        own.full_depth.store(full.depth, Relaxed);
        // Release: partner of the Acquire in `take_mark`, which then sees both stores.
        own.excess.fetch_or(UNREPORTED, Release);
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// Adds `bytes`, which may be negative, to what the tracker `id` has on disk because its
    /// ancestor at `full_depth`, or it itself, had no room.
    pub fn count_on_disk(&self, id: u32, full_depth: u32, bytes: isize) {
        self.node(id).interception().map(|it| it.own_on_disk.fetch_add(bytes as usize, Relaxed));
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
