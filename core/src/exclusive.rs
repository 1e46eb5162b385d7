//! A firmware's ledger under its lock, for a port that calls its heap under that same lock.
//!
//! Such a port needs no reservation and no handle. It asks whether a block would fit, calls its heap,
//! and charges what the block took. Each method here takes a time that grows only with the tree's depth.

use core::iter::successors;
use core::mem::ManuallyDrop;

use crate::ledger::base::bytes::{CAPACITY, countable};
use crate::ledger::form::{Event, Form, NOBODY, ROOT};
use crate::{Fixed, Hooks, Ledger, Platform, Row, Tag, Tracker};

/// A ledger that nobody else can use for the moment. See [`Ledger::exclusively`].
///
/// A tracker is named by its [`Tag`], and needs no handle. Charging a tag that no tracker has makes
/// figures wrong, and does no other harm.
pub struct Exclusive<'l, P: Platform, const TRACKERS: usize, H: Hooks = ()> {
    ledger: &'l Ledger<P, Fixed<TRACKERS, (), H>>,
}

impl<P: Platform, const TRACKERS: usize, H: Hooks> Ledger<P, Fixed<TRACKERS, (), H>> {
    /// Runs `f` inside [`Platform::with_context`], so that all its steps are one to other users of the
    /// ledger. It compiles only for a platform that [is exclusive](Platform::IS_EXCLUSIVE).
    #[inline(always)]
    pub fn exclusively<R>(&self, f: impl FnOnce(&Exclusive<'_, P, TRACKERS, H>) -> R) -> R {
        // SAFETY: the result is used only inside `with_context`.
        self.with_context(|_| f(&unsafe { self.assume_exclusive() }))
    }

    /// What [`exclusively`](Self::exclusively) lends, for code that has shut everybody out by itself, as
    /// a scheduler has during a switch.
    ///
    /// # Safety
    /// Nobody else uses the ledger for as long as the result lives.
    #[inline(always)]
    pub unsafe fn assume_exclusive(&self) -> Exclusive<'_, P, TRACKERS, H> {
        const { assert!(P::IS_EXCLUSIVE, "`with_context` must shut out every other user") };
        Exclusive { ledger: self }
    }
}

impl<'l, P: Platform, const TRACKERS: usize, H: Hooks> Exclusive<'l, P, TRACKERS, H> {
    /// A borrowed handle, for methods that cannot climb from a tracker that is gone.
    #[inline(always)]
    fn tracker(&self, tag: Tag) -> ManuallyDrop<Tracker<'l, P, Fixed<TRACKERS, (), H>>> {
        ManuallyDrop::new(Tracker { ledger: self.ledger, id: tag.into() })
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

    /// Whether a checkpoint in a tracker passes with nothing to look into. That then counts as the
    /// checkpoint. If not, [`Tracker::checkpoint`] decides, and may search the tree for a victim.
    #[inline]
    pub fn passes_checkpoint(&self, tag: Tag) -> bool {
        self.ledger.passes_at_once(tag.into())
    }

    /// Lets a tracker that was chosen as a victim run again, until another search chooses it. A
    /// tracker that was cancelled stays so.
    pub fn forget_victim(&self, tag: Tag) {
        let account = self.tracker(tag).account();
        account.set_stop(account.stop().filter(|stop| !stop.is_temporary));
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
        self.ledger.form.credit(tag.into(), bytes as isize, NOBODY);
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
