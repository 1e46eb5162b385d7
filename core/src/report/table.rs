//! How a snapshot prints. Nothing here allocates, so it prints in a tracker that is full.
//!
//! The names come last, so the columns line up however wide a name's characters are.

use core::fmt::{self, Display, Formatter, Write};
use core::iter;

use super::Snapshot;
use super::snapshot::SharedLine;
use crate::Cause;
use crate::ledger::base::text::{Bytes, Escaped};

/// How many entries of a list are printed, unless the format's precision says otherwise.
pub(super) fn listed(f: &Formatter<'_>) -> usize {
    f.precision().unwrap_or(10)
}

/// Prints a value at the right of a column of this width, without a heap.
pub(super) struct Column<T>(pub usize, pub T);

impl<T: fmt::Display> fmt::Display for Column<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Length(usize);
        impl Write for Length {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0 += text.chars().count();
                Ok(())
            }
        }
        let mut length = Length(0);
        write!(length, "{}", self.1)?;
        write!(f, "{:padding$}{}", "", self.1, padding = self.0.saturating_sub(length.0))
    }
}

/// Prints the first number as a percentage of the second, rounded down and without floating point.
pub(super) struct Share(pub usize, pub usize);

impl Display for Share {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self(mut part, mut whole) = *self;
        // Both are halved until the product fits, since some kernels have no 128-bit division.
        while part as u64 > u64::MAX / 1000 {
            (part, whole) = (part / 2, whole / 2);
        }
        match (part as u64 * 1000).checked_div(whole as u64) {
            Some(thousandths) => write!(f, "{}.{}%", thousandths / 10, thousandths % 10),
            None => f.write_str("-"),
        }
    }
}

impl Display for Snapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table { listed: listed(f), whole: self.used, f };
        table.line([&"used", &"peak", &"limit", &"share", &"refusals"], &"tracker")?;
        table.tracker(self, &"", &"")?;

        let (trackers, bytes) = self.dropped_owners();
        if trackers > 0 {
            write!(f, "\ndropped trackers that own bytes: {trackers}, with {}", Bytes(bytes))?;
        }
        if let Some(deferred) = self.deferred.filter(|&bytes| bytes != 0) {
            let sign = if deferred < 0 { '-' } else { '+' };
            let bytes = Bytes(deferred.unsigned_abs());
            write!(f, "\nuntracked in threads until now, and included above: {sign}{bytes}")?;
        }
        if let Some(overhead) = self.overhead {
            write!(f, "\nthe ledger's own memory, not included above: {}", Bytes(overhead))?;
        }
        if let Some(cached) = self.cached.filter(|bytes| *bytes > 0) {
            write!(f, "\nfreed blocks that threads keep, at most: {}", Bytes(cached))?;
        }
        self.resident.map_or(Ok(()), |resident| {
            let (tracked, share) = (Bytes(self.used), Share(self.used, resident));
            write!(f, "\ntracked: {tracked}, or {share} of {} resident", Bytes(resident))
        })
    }
}

impl Snapshot {
    /// How many dropped trackers have bytes of their own, and those bytes.
    fn dropped_owners(&self) -> (usize, usize) {
        let own = if self.dropped { self.own() } else { 0 };
        let here = (usize::from(own > 0) + self.unnamed, own.saturating_add(self.unnamed_bytes));
        let beneath = self.children.iter().map(Self::dropped_owners);
        beneath.fold(here, |a, b| (a.0 + b.0, a.1.saturating_add(b.1)))
    }

    /// The lines for its named children, largest first.
    fn child_lines(&self) -> impl Iterator<Item = Line<'_>> + Clone {
        let alone = self.children.iter().filter(|child| !child.is_on_shared_line).map(Line::Child);
        largest_first(alone, self.shared_lines.iter().map(Line::Shared))
    }

    /// The `listed` largest of those, with the bytes of no named child in their places, and then
    /// one line for the rest.
    fn lines(&self, listed: usize) -> impl Iterator<Item = Line<'_>> {
        let is_root = self.overhead.is_some();
        let has_siblings = is_root || !self.children.is_empty() || self.unnamed > 0;
        let label = if is_root { "(no scope)" } else { "(own)" };
        let own = (self.own() > 0 && has_siblings).then(|| Line::Own(label, self.own()));
        let unnamed = (self.unnamed > 0).then_some(Line::Unnamed(self.unnamed, self.unnamed_bytes));
        let (trackers, bytes) = self.child_lines().skip(listed).fold((0, 0_usize), |sum, line| {
            let trackers = if let Line::Shared(shared) = line { shared.trackers } else { 1 };
            (sum.0 + trackers, sum.1.saturating_add(line.used()))
        });
        let others = largest_first(own.into_iter(), unnamed.into_iter());
        largest_first(self.child_lines().take(listed), others)
            .chain((trackers > 0).then_some(Line::Rest(trackers, bytes)))
    }
}

/// What can hang beneath a tracker. A pair of numbers is a count of trackers, and their bytes.
#[derive(Clone, Copy)]
enum Line<'s> {
    Child(&'s Snapshot),
    Shared(&'s SharedLine),
    Own(&'static str, usize),
    Unnamed(usize, usize),
    Rest(usize, usize),
}

impl Line<'_> {
    fn used(self) -> usize {
        match self {
            Self::Child(child) => child.used,
            Self::Shared(shared) => shared.used,
            Self::Own(_, bytes) | Self::Unnamed(_, bytes) | Self::Rest(_, bytes) => bytes,
        }
    }
}

/// The line's label.
impl Display for Line<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Child(child) if child.dropped => write!(f, "{} (dropped)", Escaped(&child.name)),
            Self::Child(Snapshot { name, cancelled: Some(cause), .. }) => {
                let state = if *cause == Cause::Finished { "finished" } else { "cancelled" };
                write!(f, "{} ({state})", Escaped(name))
            }
            Self::Child(child) => Escaped(&child.name).fmt(f),
            Self::Shared(shared) => {
                write!(f, "{} ({} dropped)", Escaped(&shared.name), shared.trackers)
            }
            Self::Own(label, _) => f.write_str(label),
            Self::Unnamed(trackers, _) => write!(f, "({trackers} dropped)"),
            Self::Rest(trackers, _) => write!(f, "({trackers} more)"),
        }
    }
}

/// Merges two lists that each have their largest line first.
fn largest_first<'s>(
    one: impl Iterator<Item = Line<'s>> + Clone,
    other: impl Iterator<Item = Line<'s>> + Clone,
) -> impl Iterator<Item = Line<'s>> + Clone {
    let (mut one, mut other) = (one.peekable(), other.peekable());
    iter::from_fn(move || {
        let rival = other.peek().map_or(0, |line| line.used());
        one.next_if(|line| line.used() >= rival).or_else(|| other.next())
    })
}

struct Table<'t, 'f> {
    f: &'t mut Formatter<'f>,
    listed: usize,
    /// What shares are of.
    whole: usize,
}

impl Table<'_, '_> {
    fn line(&mut self, figures: [&dyn Display; 5], label: &dyn Display) -> fmt::Result {
        for (width, figure) in [11, 11, 11, 6, 8].into_iter().zip(figures) {
            write!(self.f, "{}  ", Column(width, figure))?;
        }
        write!(self.f, "{label}")
    }

    /// Prints `tracker` after `lead`, and what hangs beneath it after `indent`.
    fn tracker(
        &mut self,
        tracker: &Snapshot,
        lead: &dyn Display,
        indent: &dyn Display,
    ) -> fmt::Result {
        let limit = tracker.limit.map(Bytes);
        let limit: &dyn Display = limit.as_ref().map_or(&"-", |limit| limit);
        let share = Share(tracker.used, self.whole);
        writeln!(self.f)?;
        self.line(
            [&Bytes(tracker.used), &Bytes(tracker.peak), limit, &share, &tracker.refusals],
            &format_args!("{lead}{}", Line::Child(tracker)),
        )?;
        if tracker.on_disk > 0 {
            write!(self.f, " (and {} on disk)", Bytes(tracker.on_disk))?;
        }

        let mut lines = tracker.lines(self.listed).peekable();
        while let Some(line) = lines.next() {
            let (fork, trunk) = lines.peek().map_or(("└─ ", "   "), |_| ("├─ ", "│  "));
            if let Line::Child(child) = line {
                self.tracker(
                    child,
                    &format_args!("{indent}{fork}"),
                    &format_args!("{indent}{trunk}"),
                )?;
                continue;
            }
            let (used, share) = (Bytes(line.used()), Share(line.used(), self.whole));
            writeln!(self.f)?;
            self.line([&used, &"", &"", &share, &""], &format_args!("{indent}{fork}{line}"))?;
        }
        Ok(())
    }
}
