//! A copy of the tree.

use core::cmp::Reverse;

use heap::string::String;
use heap::vec::Vec;

use super::Row;
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::{Optional, Relaxed};
use crate::tracker::{Ledger, Storage, Tracker};
use crate::tree::{Extras, NodeRef, Totals, Tree, reported};

/// The figures of a tracker and its descendants.
///
/// It prints as a tree, with the ten largest children of each tracker. A precision, as in
/// `{:.50}`, sets another number.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The tracker's name.
    pub name: String,
    /// The bytes that it and its descendants hold.
    pub used: usize,
    /// The bytes that they have on disk through overflow, which `used` leaves out.
    pub on_disk: usize,
    /// The most that they ever held.
    pub peak: usize,
    /// Its own limit.
    pub limit: Option<usize>,
    /// How many charges that limit has refused.
    pub refusals: usize,
    /// Whether all of its handles are gone. It is listed because bytes or children are left.
    pub dropped: bool,
    /// Why it is cancelled or finished, if it is. Its descendants share that fate, but not this field.
    pub cancelled: Option<Cause>,
    /// The events at and beneath it, including those of trackers that are gone.
    pub totals: Totals,
    /// Its children, largest first.
    pub children: Vec<Snapshot>,
    /// How many more of its children were dropped, still own bytes and are no longer known by name.
    pub unnamed: usize,
    /// The bytes that those own.
    pub unnamed_bytes: usize,
    /// A number that no other tracker has had, which tells apart two of one name. It is 0 in
    /// [`Fixed`](crate::Fixed) storage.
    pub serial: usize,
    /// What all threads had [deferred](Tracker::deferred) just before, which `used` includes.
    /// Only the top tracker has it.
    pub deferred: Option<isize>,
    /// The memory that is really in use, to print beside `used`. The core cannot tell, so it is
    /// for the caller to set, as `heapledger::report::snapshot` does.
    pub resident: Option<usize>,
    /// The ledger's [own memory](Ledger::overhead). Only the root has it.
    pub overhead: Option<usize>,
    /// How many threads are held at a request that does not fit. Only the root has them.
    pub held_threads: usize,
    /// The most that threads' caches of freed blocks hold, which is no tracker's. Only the root has it.
    pub cached: Option<usize>,
    /// The lines that dropped children of one name share, largest first. They are worked out here
    /// so that printing allocates nothing, and so works in a tracker that is full.
    pub(super) shared_lines: Vec<SharedLine>,
    /// Whether this tracker is on one of its parent's.
    pub(super) is_on_shared_line: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SharedLine {
    pub name: String,
    pub trackers: usize,
    pub used: usize,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Runs `f` so that its memory is the root's and is never refused: a report is most wanted
    /// when its subject is full.
    pub(super) fn reporting<R>(&self, f: impl FnOnce() -> R) -> R {
        self.root().scope(|| self.without_refusals(f))
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Copies the figures of this tracker and its descendants. They are exact if the ledger is at
    /// rest. The copy's own memory is the root's, and is never refused.
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_to_depth(usize::MAX)
    }

    /// Copies the figures of this tracker and of `levels` beneath it, and visits no deeper tracker.
    /// The bytes of those count as the [own](Snapshot::own) bytes of the deepest that are copied.
    pub fn snapshot_to_depth(&self, levels: usize) -> Snapshot {
        let (ledger, deferred) = (self.ledger, Some(self.deferred()));
        let overhead = (self.depth() == 0).then(|| ledger.overhead());
        let cached = overhead.map(|_| ledger.platform().cached_bytes());
        ledger.flush();
        // SAFETY: this handle keeps the node in place (T3).
        let top = ledger.reporting(|| unsafe { Snapshot::of(self.tree(), self.node(), levels) });
        Snapshot { deferred, overhead, cached, ..top.expect("a tracker with a handle has a row") }
    }
}

impl Snapshot {
    /// The snapshot of a tracker, unless it was dropped and nothing is left in it.
    ///
    /// # Safety
    /// The node is kept in place meanwhile (T3).
    unsafe fn of<P: Platform, S: Storage>(
        tree: &Tree<P, S>,
        node: NodeRef<'_, S>,
        levels: usize,
    ) -> Option<Self> {
        // SAFETY: the caller keeps the node in place.
        let row = unsafe { Row::of(tree, node) }?;
        let walk = tree.descendants(node, levels.min(1));
        // SAFETY: the walk keeps each child in place until it yields the next.
        let mut children: Vec<Self> =
            walk.filter_map(|child| unsafe { Self::of(tree, child, levels - 1) }).collect();
        if row.dropped && row.used == 0 && children.is_empty() && levels > 0 {
            return None;
        }
        let shared_lines = share_lines(&mut children);
        children.sort_unstable_by(|a, b| {
            (Reverse(a.used), &a.name, a.serial).cmp(&(Reverse(b.used), &b.name, b.serial))
        });
        let unnamed = node.unnamed.get().filter(|_| levels > 0);
        Some(Self {
            name: row.name().into(),
            used: row.used,
            on_disk: node.on_disk(),
            peak: row.peak,
            limit: row.limit,
            refusals: row.refusals,
            dropped: row.dropped,
            cancelled: row.cancelled,
            totals: tree.totals(node),
            children,
            unnamed: unnamed.map_or(0, |unnamed| unnamed.count.load(Relaxed) as usize),
            unnamed_bytes: unnamed.map_or(0, |unnamed| reported(unnamed.bytes.load(Relaxed))),
            serial: node.extras.full().map_or(0, |full| full.serial.load(Relaxed)),
            deferred: None,
            resident: None,
            overhead: None,
            #[cfg(feature = "intercept")]
            held_threads: if node.depth == 0 { tree.platform.held_threads() } else { 0 },
            #[cfg(not(feature = "intercept"))]
            held_threads: 0,
            cached: None,
            shared_lines,
            is_on_shared_line: false,
        })
    }

    /// The bytes that were charged to this tracker itself, and not to a descendant. The root's
    /// are those that belong to no scope.
    pub fn own(&self) -> usize {
        let named = self.used.saturating_sub(self.unnamed_bytes);
        self.children.iter().fold(named, |own, child| own.saturating_sub(child.used))
    }
}

/// A server leaves many finished requests that own a few bytes each. Those of one name share a line.
fn share_lines(children: &mut [Snapshot]) -> Vec<SharedLine> {
    let mut dropped: Vec<&mut Snapshot> =
        children.iter_mut().filter(|child| child.dropped && child.children.is_empty()).collect();
    dropped.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let groups = dropped.chunk_by_mut(|a, b| a.name == b.name).filter(|group| group.len() > 1);
    let mut lines: Vec<SharedLine> = groups
        .map(|group| {
            group.iter_mut().for_each(|child| child.is_on_shared_line = true);
            let used = group.iter().map(|child| child.used).fold(0, usize::saturating_add);
            SharedLine { name: group[0].name.clone(), trackers: group.len(), used }
        })
        .collect();
    lines.sort_by_key(|line| Reverse(line.used));
    lines
}
