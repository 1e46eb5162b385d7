//! How a snapshot prints.
//!
//! The names come last, so the columns line up however wide a name's characters are.

use core::cmp::Reverse;
use core::fmt::{self, Display, Formatter};

use heap::collections::BTreeMap;
use heap::string::{String, ToString};
use heap::vec::Vec;
use heap::{format, vec};

use super::Snapshot;
use crate::text::{Bytes, Escaped};

/// How many entries of a list are printed, unless the format's precision says otherwise.
pub(super) fn listed(f: &Formatter<'_>) -> usize {
    f.precision().unwrap_or(10)
}

/// `part` as a percentage of `whole`, rounded down and without floating point.
pub(super) fn share(part: usize, whole: usize) -> String {
    let thousandths = (part as u128 * 1000).checked_div(whole as u128);
    thousandths.map_or("-".into(), |n| format!("{}.{}%", n / 10, n % 10))
}

impl Display for Snapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table { listed: listed(f), whole: self.used, f };
        table.line(["used", "peak", "limit", "share", "refusals"], &"tracker")?;
        table.tracker(self, "", "")?;

        let (trackers, bytes) = self.dropped_owners();
        if trackers > 0 {
            write!(f, "\ndropped trackers that own bytes: {trackers}, with {}", Bytes(bytes))?;
        }
        if let Some(deferred) = self.deferred.filter(|&bytes| bytes != 0) {
            let sign = if deferred < 0 { '-' } else { '+' };
            let bytes = Bytes(deferred.unsigned_abs());
            write!(f, "\nuntracked in threads until now, and included above: {sign}{bytes}")?;
        }
        self.resident.map_or(Ok(()), |resident| {
            let (tracked, share) = (Bytes(self.used), share(self.used, resident));
            write!(f, "\ntracked: {tracked}, or {share} of {} resident", Bytes(resident))
        })
    }
}

impl Snapshot {
    /// How many dropped trackers have bytes of their own, and those bytes.
    fn dropped_owners(&self) -> (usize, usize) {
        let own = if self.dropped { self.own() } else { 0 };
        let beneath = self.children.iter().map(Self::dropped_owners);
        beneath.fold((usize::from(own > 0), own), |a, b| (a.0 + b.0, a.1.saturating_add(b.1)))
    }
}

/// What can hang beneath a tracker.
enum Branch<'s> {
    Child(&'s Snapshot),
    /// Bytes that are no one tracker's figures, and what to call them.
    Sum(usize, String),
}

struct Table<'t, 'f> {
    f: &'t mut Formatter<'f>,
    listed: usize,
    /// What shares are of.
    whole: usize,
}

impl Table<'_, '_> {
    fn line(&mut self, figures: [&str; 5], label: &dyn Display) -> fmt::Result {
        let [used, peak, limit, share, refusals] = figures;
        write!(self.f, "{used:>11}  {peak:>11}  {limit:>11}  {share:>6}  {refusals:>8}  {label}")
    }

    /// Prints `tracker` after `lead`, and what hangs beneath it after `indent`.
    fn tracker(&mut self, tracker: &Snapshot, lead: &str, indent: &str) -> fmt::Result {
        let size = |bytes| Bytes(bytes).to_string();
        let note = if tracker.dropped { " (dropped)" } else { "" };
        writeln!(self.f)?;
        self.line(
            [
                &size(tracker.used),
                &size(tracker.peak),
                &tracker.limit.map_or("-".into(), size),
                &share(tracker.used, self.whole),
                &tracker.refusals.to_string(),
            ],
            &format_args!("{lead}{}{note}", Escaped(&tracker.name)),
        )?;

        let mut branches = branches(tracker, self.listed).into_iter().peekable();
        while let Some(branch) = branches.next() {
            let (fork, trunk) = branches.peek().map_or(("└─ ", "   "), |_| ("├─ ", "│  "));
            let lead = format!("{indent}{fork}");
            match branch {
                Branch::Child(child) => self.tracker(child, &lead, &format!("{indent}{trunk}"))?,
                Branch::Sum(bytes, label) => {
                    writeln!(self.f)?;
                    let figures = [&size(bytes), "", "", &share(bytes, self.whole), ""];
                    self.line(figures, &format_args!("{lead}{label}"))?;
                }
            }
        }
        Ok(())
    }
}

/// The `listed` largest children with the tracker's own bytes in their place, and then the rest.
fn branches(tracker: &Snapshot, listed: usize) -> Vec<Branch<'_>> {
    // A server leaves many finished requests that own a few bytes each. They share a line.
    let mut dropped: BTreeMap<&str, Vec<&Snapshot>> = BTreeMap::new();
    let mut groups: Vec<Vec<&Snapshot>> = Vec::new();
    for child in &tracker.children {
        if child.dropped && child.children.is_empty() {
            dropped.entry(&child.name).or_default().push(child);
        } else {
            groups.push(vec![child]);
        }
    }
    groups.extend(dropped.into_values());
    let sum = |group: &[&Snapshot]| group.iter().map(|it| it.used).fold(0, usize::saturating_add);
    groups.sort_by_cached_key(|group| Reverse(sum(group)));
    let cut = groups.split_off(listed.min(groups.len())).concat();

    let branch = |group: &Vec<_>| match group[..] {
        [child] => Branch::Child(child),
        _ => Branch::Sum(
            sum(group),
            format!("{} ({} dropped)", Escaped(&group[0].name), group.len()),
        ),
    };
    let mut branches: Vec<Branch> = groups.iter().map(branch).collect();
    let own = tracker.own();
    if own > 0 && (tracker.is_root || !tracker.children.is_empty()) {
        let label = if tracker.is_root { "(no scope)" } else { "(own)" };
        let place = groups.partition_point(|group| sum(group) >= own);
        branches.insert(place, Branch::Sum(own, label.into()));
    }
    if !cut.is_empty() {
        branches.push(Branch::Sum(sum(&cut), format!("({} more)", cut.len())));
    }
    branches
}
