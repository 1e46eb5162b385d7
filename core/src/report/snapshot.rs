//! A copy of the tree.

use core::cmp::Reverse;

use heap::string::String;
use heap::vec;
use heap::vec::Vec;

use super::Row;
use crate::platform::Platform;
use crate::scope::{Ledger, Storage, Tracker};
use crate::tree::Totals;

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
    /// The most that they ever held.
    pub peak: usize,
    /// Its own limit.
    pub limit: Option<usize>,
    /// How many charges that limit has refused.
    pub refusals: usize,
    /// Whether all of its handles are gone. It is listed because bytes or children are left.
    pub dropped: bool,
    /// The events at and beneath it, including those of trackers that are gone.
    pub totals: Totals,
    /// Its children, largest first.
    pub children: Vec<Snapshot>,
    /// What all threads had [deferred](Tracker::deferred) just before, which `used` includes.
    /// Only the top tracker has it.
    pub deferred: Option<isize>,
    /// The memory that is really in use, to print beside `used`. The core cannot tell, so it is
    /// for the caller to set, as `heapledger::report::snapshot` does.
    pub resident: Option<usize>,
    pub(super) is_root: bool,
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
        let deferred = Some(self.deferred());
        self.ledger.reporting(|| {
            let mut rows: Vec<Row> = self.rows().collect();
            let totals = self.totals_by_slot(&rows);
            rows.sort_unstable_by_key(|row| row.parent);
            let top = rows.iter().find(|row| row.id == self.slot);
            let top = top.expect("a tracker with a handle has a row");
            Snapshot { deferred, ..Snapshot::of(top, &rows, &totals) }
        })
    }

    /// The totals of all `rows`, which are in the order of their slots. They are read at once,
    /// because reusing a slot moves its counts to the parent, and a counter must not seem to fall.
    fn totals_by_slot(&self, rows: &[Row]) -> Vec<Totals> {
        let tree = self.tree();
        let mut sums = vec![Totals::default(); rows.last().map_or(0, |row| row.id as usize + 1)];
        self.ledger.books.locked(|_| {
            let all = tree.occupied(0).map(|level| (level.slot, level.node.totals()));
            for (slot, totals) in all.filter(|(_, totals)| *totals != Totals::default()) {
                for level in tree.path(slot) {
                    if let Some(sum) = sums.get_mut(level.slot as usize) {
                        *sum += totals;
                    }
                }
            }
        });
        sums
    }
}

impl Snapshot {
    /// `rows` are sorted by parent.
    fn of(row: &Row, rows: &[Row], totals: &[Totals]) -> Self {
        let first = rows.partition_point(|other| other.parent < Some(row.id));
        let mut children: Vec<Self> = rows[first..]
            .iter()
            .take_while(|child| child.parent == Some(row.id))
            .filter(|child| child.depth == row.depth + 1 && child.serial >= row.serial)
            .map(|child| Self::of(child, rows, totals))
            .filter(|child| !child.dropped || child.used > 0 || !child.children.is_empty())
            .collect();
        children.sort_by(|a, b| (Reverse(a.used), &a.name).cmp(&(Reverse(b.used), &b.name)));
        Self {
            name: row.name().into(),
            used: row.used,
            peak: row.peak,
            limit: row.limit,
            refusals: row.refusals,
            dropped: row.dropped,
            totals: totals[row.id as usize],
            children,
            deferred: None,
            resident: None,
            is_root: row.parent.is_none(),
        }
    }

    /// The bytes that were charged to this tracker itself, and not to a descendant. The root's
    /// are those that belong to no scope.
    pub fn own(&self) -> usize {
        self.children.iter().fold(self.used, |own, child| own.saturating_sub(child.used))
    }
}
