//! A copy of the tree.

use core::cmp::Reverse;

use heap::format;
use heap::string::String;
use heap::vec::Vec;

use super::Row;
use super::allowance::Allowance;
use crate::ledger::form::Form;
use crate::{Cause, Hooks, Ledger, Platform, Storage, Totals, Tracker};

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
    /// The part of `used` that finished and dropped descendants still own.
    pub retained: usize,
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
    /// 0 for a tracker. Otherwise this entry is the sum of that many small siblings, which there
    /// was no room to copy. See [`Tracker::snapshot_within`].
    pub merged: usize,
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
    /// Always 0, since no thread is ever held. Version 1 of the JSON has the field.
    pub held_threads: usize,
    /// The most that threads' caches of freed blocks hold, which is no tracker's. Only the root has it.
    pub cached: Option<usize>,
    /// What this tracker adds to its parent's `retained`.
    left_behind: usize,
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
    /// rest. The copy's own memory is the root's, and is never refused. It is kept
    /// [within](Self::snapshot_within) the room that the root's limit leaves.
    pub fn snapshot(&self) -> Snapshot {
        self.snapshot_to_depth(usize::MAX)
    }

    /// Copies the figures of this tracker and of `levels` beneath it. The bytes of deeper trackers
    /// count as the [own](Snapshot::own) bytes of the deepest that are copied.
    pub fn snapshot_to_depth(&self, levels: usize) -> Snapshot {
        let root = self.ledger.root();
        let room = root.limit().map(|limit| limit.saturating_sub(root.used_exact()));
        self.snapshot_within(levels, room.unwrap_or(usize::MAX))
    }

    /// [`snapshot_to_depth`](Self::snapshot_to_depth) for a process that has only `room` bytes to
    /// spare. Once the copy has taken a quarter of them, and at least 256 KiB, the remaining small
    /// children of each tracker are [merged](Snapshot::merged) into one entry.
    pub fn snapshot_within(&self, levels: usize, room: usize) -> Snapshot {
        let (ledger, deferred) = (self.ledger, Some(self.deferred()));
        let overhead = (self.depth() == 0).then(|| ledger.overhead());
        let cached = overhead.map(|_| S::Hooks::cached_bytes());
        ledger.flush();
        let allowance = &mut Allowance::new(room, self.used());
        let top: Snapshot = ledger.reporting(|| {
            let row: Row =
                Row::of(&self.clone().revived()).expect("a tracker with a handle has a row");
            Snapshot::of(self, &row, levels, allowance)
        });
        Snapshot { deferred, overhead, cached, ..top }
    }

    /// The bytes that this tracker's finished and dropped descendants still own: what work left
    /// behind, as opposed to what running work holds. It visits every descendant.
    pub fn retained(&self) -> usize {
        self.snapshot_within(0, 0).retained
    }
}

impl Snapshot {
    /// The snapshot of the tracker that has this `row`.
    fn of<P: Platform, S: Storage>(
        tracker: &Tracker<'_, P, S>,
        row: &Row,
        levels: usize,
        allowance: &mut Allowance,
    ) -> Self {
        let (mut children, mut small) = (Vec::<Self>::new(), None::<Self>);
        let (mut in_children, mut left) = (0_usize, 0_usize);
        for child in tracker.descendants(1) {
            let Some(row) = Row::of(&child) else { continue };
            let is_copied: bool = levels > 0 && allowance.admits(row.used);
            let deeper: usize = if is_copied { levels - 1 } else { 0 };
            let child = Self::of(&child, &row, deeper, allowance);
            in_children = in_children.saturating_add(child.used);
            left = left.saturating_add(child.left_behind);
            let is_empty = child.dropped && child.used == 0 && child.children.is_empty();
            if is_copied && !(is_empty && deeper > 0) {
                children.push(child);
            } else if !is_copied && levels > 0 {
                small = Some(child.merge_with(small));
            }
        }
        children.extend(
            small.map(|small| Self { name: format!("({} small trackers)", small.merged), ..small }),
        );
        let (unnamed, in_unnamed): (usize, usize) =
            tracker.ledger.form.retired_children(tracker.id);
        let is_finished: bool = row.cancelled == Some(Cause::Finished);
        let in_ended_children: usize = if is_finished { in_children } else { left };
        let retained: usize = in_ended_children.saturating_add(in_unnamed).min(row.used);
        let own: usize = row.used.saturating_sub(in_children).saturating_sub(in_unnamed);
        let shared_lines = share_lines(&mut children);
        children.sort_unstable_by(|a, b| {
            (Reverse(a.used), &a.name, a.serial).cmp(&(Reverse(b.used), &b.name, b.serial))
        });
        Self {
            name: row.name().into(),
            used: row.used,
            retained,
            left_behind: retained + if is_finished || row.dropped { own } else { 0 },
            #[cfg(feature = "intercept")]
            on_disk: tracker.on_disk(),
            #[cfg(not(feature = "intercept"))]
            on_disk: 0,
            peak: row.peak,
            limit: row.limit,
            refusals: row.refusals,
            dropped: row.dropped,
            cancelled: row.cancelled,
            totals: tracker.totals(),
            children,
            unnamed: if levels > 0 { unnamed } else { 0 },
            unnamed_bytes: if levels > 0 { in_unnamed } else { 0 },
            merged: 0,
            serial: tracker.serial(),
            deferred: None,
            resident: None,
            overhead: None,
            held_threads: 0,
            cached: None,
            shared_lines,
            is_on_shared_line: false,
        }
    }

    /// This childless entry as the sum of itself and of `others`.
    fn merge_with(mut self, others: Option<Self>) -> Self {
        (self.merged, self.retained) = (1, self.left_behind);
        if let Some(others) = others {
            self.merged += others.merged;
            self.used = self.used.saturating_add(others.used);
            self.retained = self.retained.saturating_add(others.retained);
            self.on_disk = self.on_disk.saturating_add(others.on_disk);
            self.refusals = self.refusals.saturating_add(others.refusals);
            self.totals += others.totals;
        }
        Self { peak: self.used, limit: None, dropped: false, cancelled: None, serial: 0, ..self }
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
