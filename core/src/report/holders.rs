//! The trackers that hold bytes themselves, as a flat list.

use core::cmp::Reverse;
use core::ops::Deref;
use core::{fmt, iter, mem};

use heap::format;
use heap::string::String;
use heap::vec::Vec;

use super::Snapshot;
use super::table::{Column, Share, listed};
use crate::Error;
use crate::Platform;
use crate::ledger::base::text::{Bytes, Escaped};
use crate::{Storage, Tracker};

/// How many holders a tracker's dropped descendants make by name. The smaller ones make one more.
const NAMED_DROPPED: usize = 10;

/// A tracker that has bytes of its own, or several dropped trackers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The names from the root down, as they were given, joined by `/`. Dropped trackers with one
    /// path make one holder. So do those beyond a tracker's ten largest, together with those that
    /// are no longer known by name: `root/acme/(4096 trackers)`.
    pub path: String,
    /// Its own bytes, without its descendants'.
    pub bytes: usize,
    /// Whether all of its handles are gone.
    pub dropped: bool,
    /// How many trackers it stands for.
    pub trackers: usize,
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
    /// Lists this tracker and its descendants. Many finished requests that own a little each are
    /// merged, or a tenant that leaks through them would be at the end of the list.
    fn list_holders(&self, path: String, holders: &mut Vec<Holder>) {
        let mut dropped: Vec<Holder> = Vec::new();
        self.list_children(&path, holders, &mut dropped);
        dropped.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        dropped.dedup_by(|next, first| {
            let is_same: bool = next.path == first.path;
            if is_same {
                first.absorb(next);
            }
            is_same
        });
        dropped.sort_by_key(|holder| Reverse(holder.bytes));
        let mut rest: Holder = self.unnamed_holder(String::new());
        dropped.drain(NAMED_DROPPED.min(dropped.len())..).for_each(|holder| rest.absorb(&holder));
        rest.path = format!("{path}/({} trackers)", rest.trackers);
        let others = [rest, self.own_holder(path)].into_iter().filter(|holder| holder.bytes > 0);
        holders.extend(dropped.into_iter().chain(others));
    }

    /// Lists the descendants: in `dropped` those that only dropped trackers lead to.
    fn list_children(&self, path: &str, holders: &mut Vec<Holder>, dropped: &mut Vec<Holder>) {
        for child in self.children.iter().filter(|child| child.used > 0) {
            let path: String = format!("{path}/{}", child.name);
            if !child.dropped {
                child.list_holders(path, holders);
                continue;
            }
            child.list_children(&path, holders, dropped);
            let unnamed = child.unnamed_holder(format!("{path}/({} trackers)", child.unnamed));
            dropped.extend([unnamed, child.own_holder(path)].into_iter().filter(|it| it.bytes > 0));
        }
    }

    fn own_holder(&self, path: String) -> Holder {
        Holder { path, bytes: self.own(), dropped: self.dropped, trackers: self.merged.max(1) }
    }

    fn unnamed_holder(&self, path: String) -> Holder {
        Holder { path, bytes: self.unnamed_bytes, dropped: true, trackers: self.unnamed }
    }
}

impl Holder {
    fn absorb(&mut self, other: &Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.trackers += other.trackers;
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
            let (path, trackers) = (Escaped(&holder.path), holder.trackers);
            if trackers > 1 && !holder.path.ends_with(" trackers)") {
                line(holder.bytes, format_args!("{path} ({trackers} dropped)"))?;
            } else {
                let note = if holder.dropped { " (dropped)" } else { "" };
                line(holder.bytes, format_args!("{path}{note}"))?;
            }
        }
        if cut.is_empty() { Ok(()) } else { line(sum(cut), format_args!("({} more)", cut.len())) }
    }
}
