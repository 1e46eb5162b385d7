//! The trackers' figures, one at a time and without a heap.

use core::fmt;

use crate::platform::Platform;
use crate::scope::{Storage, Tracker};
use crate::text::Name;
use crate::tree::{ROOT, reported};

/// One tracker's figures at one moment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Row {
    name: Name,
    /// The tracker's slot. A later tracker may get the same one.
    pub id: u32,
    /// The parent's slot, or `None` for the root.
    pub parent: Option<u32>,
    /// How many levels it is below the root.
    pub depth: usize,
    /// The bytes that it and its descendants hold.
    pub used: usize,
    /// The most that they ever held.
    pub peak: usize,
    /// Its own limit.
    pub limit: Option<usize>,
    /// How many charges that limit has refused.
    pub refusals: usize,
    /// Whether all of its handles are gone.
    pub dropped: bool,
    /// Above the parent's, unless the parent's slot was reused between the two readings.
    #[cfg(feature = "alloc")]
    pub(super) serial: usize,
}

impl Row {
    /// The tracker's name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Row")
            .field("name", &self.name())
            .field("used", &self.used)
            .field("peak", &self.peak)
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

/// The iterator of [`Tracker::rows`].
pub struct Rows<'l, P: Platform, S: Storage> {
    top: Tracker<'l, P, S>,
    next_slot: u32,
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// The figures of this tracker and its descendants, in the order of their slots. Trackers
    /// that were dropped and hold nothing are left out, unless they have children.
    ///
    /// It [flushes](crate::Ledger::flush) first, and holds no lock between rows.
    pub fn rows(&self) -> Rows<'l, P, S> {
        self.ledger.flush();
        Rows { top: self.clone(), next_slot: ROOT }
    }
}

impl<P: Platform, S: Storage> Iterator for Rows<'_, P, S> {
    type Item = Row;

    fn next(&mut self) -> Option<Row> {
        let tree = self.top.tree();
        let row = self.top.ledger.books.locked(|_| {
            let level = tree.occupied(self.next_slot).find(|level| {
                !(level.is_abandoned() && level.node.used() <= 0)
                    && tree.is_within(level.slot, self.top.slot)
            })?;
            let node = level.node;
            Some(Row {
                // SAFETY: slots are reused only under this lock (T3).
                name: Name::of(unsafe { tree.name(level.slot) }),
                id: level.slot,
                parent: (level.slot != ROOT).then(|| node.place().parent),
                depth: level.depth as usize,
                used: reported(node.used()),
                peak: reported(node.peak().max(node.used())),
                limit: node.stated_limit(),
                refusals: node.refusals(),
                dropped: level.slot != ROOT && !node.has_handles(),
                #[cfg(feature = "alloc")]
                serial: node.serial(),
            })
        })?;
        self.next_slot = row.id + 1;
        Some(row)
    }
}
