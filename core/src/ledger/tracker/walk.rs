//! Visiting a subtree. No lock is held between two trackers, so a walk holds nobody up.

use super::Tracker;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::Form;
use crate::ledger::port::Platform;
use crate::ledger::seam::Seam;

/// The descendants of a tracker: each before its children, and the newest sibling first.
///
/// It yields every tracker that exists throughout, and perhaps some that are built meanwhile. Those
/// that were dropped are among them, until they are retired.
pub struct Descendants<'l, P: Platform, S: Seam> {
    top_depth: usize,
    deepest: usize,
    /// The top at first, then the tracker that was yielded last, and `None` at the end.
    at: Option<Tracker<'l, P, S>>,
}

/// The iterator of [`Tracker::children`].
pub struct Children<'l, P: Platform, S: Seam>(Descendants<'l, P, S>);

impl<'l, P: Platform, S: Seam> Tracker<'l, P, S> {
    /// The trackers directly beneath this one, newest first. A tracker whose handles are all gone is
    /// left out, unless it has children. No lock is held between them.
    pub fn children(&self) -> Children<'l, P, S> {
        Children(self.descendants(1))
    }

    /// This tracker's descendants, down to `levels` beneath it.
    pub(crate) fn descendants(&self, levels: usize) -> Descendants<'l, P, S> {
        let top_depth: usize = self.depth();
        Descendants { top_depth, deepest: top_depth.saturating_add(levels), at: Some(self.clone()) }
    }

    /// The next older child than `after`, or the newest.
    pub(crate) fn next_child(&self, after: Option<&Self>) -> Option<Self> {
        let (ledger, after) = (self.ledger, after.map(Self::id));
        let id = ledger.with_context(|context| ledger.form.next_child(context, self.id, after))?;
        Some(Self { ledger, id })
    }

    /// Whether a child was ever built.
    #[inline]
    pub(crate) fn has_had_child(&self) -> bool {
        self.account().has_had_child.load(Relaxed)
    }
}

impl<'l, P: Platform, S: Seam> Iterator for Descendants<'l, P, S> {
    type Item = Tracker<'l, P, S>;

    fn next(&mut self) -> Option<Self::Item> {
        let at: Tracker<'l, P, S> = self.at.take()?;
        let first_child = (at.depth() < self.deepest).then(|| at.next_child(None)).flatten();
        self.at = first_child.or_else(|| {
            let pairs = at.lineage().zip(at.lineage().skip(1));
            let mut beneath_top = pairs.take(at.depth() - self.top_depth);
            beneath_top.find_map(|(child, parent)| parent.next_child(Some(&child)))
        });
        self.at.clone()
    }
}

impl<'l, P: Platform, S: Seam> Iterator for Children<'l, P, S> {
    type Item = Tracker<'l, P, S>;

    fn next(&mut self) -> Option<Self::Item> {
        let is_listed =
            |child: &Self::Item| !child.is_dropped() || child.next_child(None).is_some();
        self.0.find(is_listed).map(Tracker::revived)
    }
}
