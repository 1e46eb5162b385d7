//! A firmware's ledger under its lock, for a port that calls its heap under that same lock.
//!
//! Such a port needs no reservation and no handle. It asks whether a block would fit, calls its heap,
//! and charges what the block took. Each method here takes a time that grows only with the tree's depth.

use core::iter::successors;
use core::mem::ManuallyDrop;

use crate::ledger::base::bytes::{CAPACITY, countable};
use crate::ledger::form::{Event, Form, NOBODY, ROOT};
use crate::{Context, Fixed, Hooks, Ledger, Platform, Row, Tag, Tracker};

/// A ledger that nobody else can use for the moment. See [`Ledger::exclusively`].
///
/// A tracker is named by its [`Tag`], and needs no handle. Charging a tag that no tracker has makes
/// figures wrong, and does no other harm.
pub struct Exclusive<'l, P: Platform, const TRACKERS: usize, H: Hooks = ()> {
    ledger: &'l Ledger<P, Fixed<TRACKERS, (), H>>,
    context: Option<&'l Context>,
}

impl<P: Platform, const TRACKERS: usize, H: Hooks> Ledger<P, Fixed<TRACKERS, (), H>> {
    /// Runs `f` inside [`Platform::with_context`], so that all its steps are one to other users of the
    /// ledger. It compiles only for a platform that [is exclusive](Platform::IS_EXCLUSIVE).
    #[inline(always)]
    pub fn exclusively<R>(&self, f: impl FnOnce(&Exclusive<'_, P, TRACKERS, H>) -> R) -> R {
        const { assert!(P::IS_EXCLUSIVE, "`with_context` must shut out every other user") };
        self.with_context(|context| f(&Exclusive { ledger: self, context }))
    }
}

impl<'l, P: Platform, const TRACKERS: usize, H: Hooks> Exclusive<'l, P, TRACKERS, H> {
    /// A borrowed handle, for methods that cannot climb from a tracker that is gone.
    #[inline(always)]
    fn tracker(&self, tag: Tag) -> ManuallyDrop<Tracker<'l, P, Fixed<TRACKERS, (), H>>> {
        ManuallyDrop::new(Tracker { ledger: self.ledger, id: tag.into() })
    }

    /// The tracker whose scope the running code is in.
    #[inline(always)]
    pub fn scope(&self) -> Tag {
        self.ledger.visible_scope(self.context).id.into()
    }

    /// The tracker above.
    #[inline(always)]
    pub fn parent(&self, tag: Tag) -> Option<Tag> {
        let account = self.tracker(tag).account();
        (account.depth() > 0).then(|| account.parent().into())
    }

    /// A tracker, and then each of its ancestors.
    #[inline(always)]
    pub fn path(&self, tag: Tag) -> impl Iterator<Item = Tag> {
        successors(Some(tag), |tag| self.parent(*tag))
    }

    /// The bytes that a tracker and its descendants use.
    #[inline]
    pub fn used(&self, tag: Tag) -> usize {
        self.tracker(tag).used()
    }

    /// A tracker's own limit.
    #[inline]
    pub fn limit(&self, tag: Tag) -> Option<usize> {
        self.tracker(tag).limit()
    }

    /// How many handles a tracker has, those of tasks among them. The root's are not counted.
    #[inline]
    pub fn handles(&self, tag: Tag) -> usize {
        self.ledger.form.handles(tag.into())
    }

    /// Whether a tracker has a child that still has its place in the table.
    #[inline]
    pub fn has_children(&self, tag: Tag) -> bool {
        self.ledger.form.has_children(tag.into())
    }

    /// The first tracker on the path of `tag` whose limit has no room for `bytes` more.
    #[inline(always)]
    pub fn refuser(&self, tag: Tag, bytes: usize) -> Option<Tag> {
        let bytes: isize = countable(bytes).unwrap_or(CAPACITY);
        self.ledger.form.first_without_room(tag.into(), bytes).map(Tag::from)
    }

    /// Adds one to a tracker's [refusals](Tracker::refusals).
    #[inline]
    pub fn count_refusal(&self, tag: Tag) {
        self.ledger.form.count(tag.into(), Event::Refusal);
    }

    /// Charges bytes for which there was no [`refuser`](Self::refuser). It looks at no limit.
    #[inline(always)]
    pub fn charge(&self, tag: Tag, bytes: usize) {
        self.ledger.form.add(tag.into(), bytes as isize);
    }

    /// As [`Ledger::credit`].
    #[inline(always)]
    pub fn credit(&self, tag: Tag, bytes: usize) {
        self.ledger.form.credit(tag.into(), countable(bytes).unwrap_or(CAPACITY), NOBODY);
    }

    /// The tracker that follows this one in the order of [`Tracker::rows`], whether it has a row or not.
    pub fn next_in_tree(&self, tag: Tag) -> Option<Tag> {
        let child = |parent: Tag, after: Option<Tag>| {
            let after = after.map(|after| self.tracker(after));
            self.tracker(parent).next_child(after.as_deref()).map(|child| Tag::from(child.id))
        };
        self.is_present(tag).then_some(())?;
        child(tag, None).or_else(|| self.path(tag).find_map(|it| child(self.parent(it)?, Some(it))))
    }

    /// A tracker's row, unless [`Tracker::rows`] would leave the tracker out.
    pub fn row(&self, tag: Tag) -> Option<Row> {
        self.is_present(tag).then(|| Row::of(&self.tracker(tag)))?
    }

    fn is_present(&self, tag: Tag) -> bool {
        u32::from(tag) == ROOT || self.parent(tag).is_some()
    }
}
