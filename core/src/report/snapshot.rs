//! A copy of the tree, and how it prints.

use core::cmp::Reverse;
use core::fmt;

use heap::format;
use heap::string::{String, ToString};
use heap::vec::Vec;

use super::Row;
use crate::platform::Platform;
use crate::scope::{Storage, Tracker};
use crate::text::{Bytes, Escaped};

/// The figures of a tracker and its descendants. It prints as a table.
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
    /// Its children, largest first.
    pub children: Vec<Snapshot>,
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Copies the figures of this tracker and its descendants. They are exact if the ledger is at
    /// rest. The copy's own memory is the root's, and is never refused.
    pub fn snapshot(&self) -> Snapshot {
        let ledger = self.ledger;
        ledger.root().scope(|| {
            ledger.without_refusals(|| {
                let mut rows: Vec<Row> = self.rows().collect();
                rows.sort_unstable_by_key(|row| row.parent);
                let top = rows.iter().find(|row| row.id == self.slot);
                Snapshot::of(top.expect("a tracker with a handle has a row"), &rows)
            })
        })
    }
}

impl Snapshot {
    /// `rows` are sorted by parent.
    fn of(row: &Row, rows: &[Row]) -> Self {
        let first = rows.partition_point(|other| other.parent < Some(row.id));
        let mut children: Vec<Self> = rows[first..]
            .iter()
            .take_while(|child| child.parent == Some(row.id))
            .filter(|child| child.depth == row.depth + 1 && child.serial >= row.serial)
            .map(|child| Self::of(child, rows))
            .filter(|child| !child.dropped || child.used > 0 || !child.children.is_empty())
            .collect();
        children.sort_by_key(|child| Reverse(child.used));
        Self {
            name: row.name().into(),
            used: row.used,
            peak: row.peak,
            limit: row.limit,
            refusals: row.refusals,
            dropped: row.dropped,
            children,
        }
    }

    fn lines(&self, depth: usize, lines: &mut Vec<[String; 5]>) {
        let note = if self.dropped { " (dropped)" } else { "" };
        lines.push([
            format!("{:indent$}{}{note}", "", Escaped(&self.name), indent = 2 * depth),
            Bytes(self.used).to_string(),
            Bytes(self.peak).to_string(),
            self.limit.map_or("-".into(), |limit| Bytes(limit).to_string()),
            self.refusals.to_string(),
        ]);
        self.children.iter().for_each(|child| child.lines(depth + 1, lines));
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines =
            Vec::from([["tracker", "used", "peak", "limit", "refusals"].map(String::from)]);
        self.lines(0, &mut lines);
        let width = lines.iter().map(|[name, ..]| name.chars().count()).max().unwrap_or(0);
        for (index, [name, used, peak, limit, refusals]) in lines.iter().enumerate() {
            let newline = if index == 0 { "" } else { "\n" };
            write!(f, "{newline}{name:width$} {used:>12} {peak:>12} {limit:>12} {refusals:>9}")?;
        }
        Ok(())
    }
}
