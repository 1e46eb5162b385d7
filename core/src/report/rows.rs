//! The trackers' figures, one at a time and without a heap.

use core::fmt;

use crate::error::Cause;
use crate::platform::Platform;
use crate::text::Name;
use crate::tracker::{Storage, Tracker};
use crate::tree::{NodeRef, ROOT, Tree, Walk};

/// One tracker's figures at one moment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Row {
    name: Name,
    /// The number in the tracker's [`Tag`](crate::Tag). A later tracker may get the same one.
    pub id: u32,
    /// The parent's id, or `None` for the root.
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
    /// Why it is cancelled or finished, if it is. Its descendants share that fate, but not this field.
    pub cancelled: Option<Cause>,
}

impl Row {
    /// The tracker's name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The row of a tracker, unless it was dropped and has neither bytes nor children.
    ///
    /// # Safety
    /// The node is kept in place meanwhile (T3).
    pub(super) unsafe fn of<P: Platform, S: Storage>(
        tree: &Tree<P, S>,
        node: NodeRef<'_, S>,
    ) -> Option<Self> {
        let (used, dropped) = (node.usage_with(0), node.slot != ROOT && !node.has_handles());
        (!dropped || used > 0 || node.has_children()).then(|| Self {
            // SAFETY: the caller keeps the node in place.
            name: Name::of(unsafe { tree.name(node) }),
            id: node.id(),
            parent: tree.parent(&node).map(NodeRef::id),
            depth: node.depth as usize,
            used,
            peak: node.peak().max(used),
            limit: node.stated_limit(),
            refusals: node.refusals(),
            dropped,
            cancelled: tree.lasting_cause(node),
        })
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
    /// The top, until its row has been yielded.
    first: Option<NodeRef<'l, S>>,
    rest: Walk<'l, P, S>,
    top: Tracker<'l, P, S>,
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// The figures of this tracker and its descendants: each before its children, and the newest
    /// sibling first. Trackers that were dropped and hold nothing are left out, unless they have
    /// children. So are those that have shrunk to records, whose bytes are in their parent's row.
    ///
    /// It [flushes](crate::Ledger::flush) first, and holds no lock between rows.
    pub fn rows(&self) -> Rows<'l, P, S> {
        self.ledger.flush();
        let rest = self.tree().descendants(self.node(), usize::MAX);
        Rows { first: Some(self.node()), rest, top: self.clone() }
    }
}

impl<P: Platform, S: Storage> Iterator for Rows<'_, P, S> {
    type Item = Row;

    fn next(&mut self) -> Option<Row> {
        let mut nodes = self.first.take().into_iter().chain(&mut self.rest);
        // SAFETY: the handle keeps the top in place, and the walk each node that it yields (T3).
        nodes.find_map(|node| unsafe { Row::of(self.top.tree(), node) })
    }
}
