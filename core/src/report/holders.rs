//! The trackers that hold bytes themselves, as a flat list.

use core::cmp::Reverse;
use core::ops::Deref;
use core::{fmt, iter, mem};

use heap::format;
use heap::string::String;
use heap::vec::Vec;

use super::Snapshot;
use super::table::{Share, listed};
use crate::error::Error;
use crate::platform::Platform;
use crate::text::{Bytes, Column, Escaped};
use crate::tracker::{Storage, Tracker};

/// A tracker that has bytes of its own.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The names from the root down, as they were given, joined by `/`. Dropped children that are
    /// no longer known by name make one holder, such as `root/acme/(4096 trackers)`.
    pub path: String,
    /// Its own bytes, without its descendants'.
    pub bytes: usize,
    /// Whether all of its handles are gone.
    pub dropped: bool,
}

/// A slice of [`Holder`]s, largest first. No byte is in two of them.
///
/// It prints the ten largest, one on each line. A precision, as in `{:.3}`, sets another number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holders(Vec<Holder>);

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Who holds the bytes at and beneath this tracker. Once its work has ended, this is what the
    /// work left behind. The list's own memory is the root's, and is never refused.
    pub fn holders(&self) -> Holders {
        let snapshot = self.snapshot();
        self.ledger.reporting(|| {
            let mut path = String::from(self.name());
            for ancestor in iter::successors(self.parent(), Self::parent) {
                path = format!("{}/{path}", ancestor.name());
            }
            let mut holders = Vec::new();
            snapshot.list_holders(path, &mut holders);
            holders.sort_by_key(|holder| Reverse(holder.bytes));
            Holders(holders)
        })
    }

    /// The holders beneath whichever tracker caused `error`, which this tracker's work got. So a
    /// query that its tenant refused lists that tenant's other queries. If the error names neither
    /// this tracker nor an ancestor, they are the root's.
    ///
    /// The figures are those of now, so ask before the work frees its memory.
    pub fn holders_behind(&self, error: &Error) -> Holders {
        let named = match error {
            Error::Refused { tracker, .. }
            | Error::OverLimit { tracker, .. }
            | Error::Cancelled { tracker, .. } => Some(*tracker),
            _ => None,
        };
        let mut path = iter::successors(Some(self.clone()), Self::parent);
        path.find(|tracker| Some(tracker.path()) == named).unwrap_or(self.ledger.root()).holders()
    }
}

impl Snapshot {
    fn list_holders(&self, path: String, holders: &mut Vec<Holder>) {
        for child in self.children.iter().filter(|child| child.used > 0) {
            child.list_holders(format!("{path}/{}", child.name), holders);
        }
        if self.unnamed_bytes > 0 {
            let path = format!("{path}/({} trackers)", self.unnamed);
            holders.push(Holder { path, bytes: self.unnamed_bytes, dropped: true });
        }
        let bytes = self.own();
        holders.extend((bytes > 0).then_some(Holder { path, bytes, dropped: self.dropped }));
    }
}

impl Deref for Holders {
    type Target = [Holder];

    fn deref(&self) -> &[Holder] {
        &self.0
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return f.write_str("nothing is held");
        }
        let sum = |all: &[Holder]| all.iter().map(|it| it.bytes).fold(0, usize::saturating_add);
        let (shown, cut) = self.split_at(listed(f).min(self.len()));
        let (whole, mut separator) = (sum(self), "");
        let mut line = |bytes: usize, label: fmt::Arguments<'_>| {
            let (size, share) = (Column(11, Bytes(bytes)), Column(6, Share(bytes, whole)));
            write!(f, "{}{size}  {share}  {label}", mem::replace(&mut separator, "\n"))
        };
        for holder in shown {
            let note = if holder.dropped { " (dropped)" } else { "" };
            line(holder.bytes, format_args!("{}{note}", Escaped(&holder.path)))?;
        }
        if cut.is_empty() { Ok(()) } else { line(sum(cut), format_args!("({} more)", cut.len())) }
    }
}
