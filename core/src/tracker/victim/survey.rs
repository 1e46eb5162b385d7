//! Finding the work beneath a tracker that may be cancelled, and what is already on its way out.

use core::time::Duration;

use super::Search;
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::Storage;
use crate::tree::NodeRef;
use crate::tree::work::{Kind, Work};

/// What a survey found in a subtree.
#[derive(Default)]
pub struct Found {
    /// The bytes that cancelled work is about to free (V5).
    pub unwinding: isize,
    /// Whether the rule chose any of that work.
    pub has_victim: bool,
    pub visited: u32,
    /// Whether any tracker in it has a handle, and whether protected work does.
    is_live: bool,
    has_protected_work: bool,
}

impl<'l, P: Platform, S: Storage> Search<'l, P, S> {
    /// Visits every tracker beneath the top, and calls `offer` with each that may be cancelled
    /// (V1 to V3) and the bytes that it would free.
    pub(super) fn survey(&self, offer: &mut impl FnMut(NodeRef<'l, S>, isize)) -> Found {
        self.survey_children(self.top, true, offer)
    }

    fn survey_children(
        &self,
        parent: NodeRef<'l, S>,
        may_choose: bool,
        offer: &mut impl FnMut(NodeRef<'l, S>, isize),
    ) -> Found {
        let mut all = Found::default();
        for child in self.ledger.tree().descendants(parent, 1) {
            let found = self.survey_tracker(child, may_choose, offer);
            all.unwinding = all.unwinding.saturating_add(found.unwinding);
            all.has_victim |= found.has_victim;
            all.visited += found.visited + 1;
            all.is_live |= found.is_live;
            all.has_protected_work |= found.has_protected_work;
        }
        // Most trackers are leaves whose figure stays 0, and their cache lines are left clean.
        if let Some(work) =
            parent.work().filter(|work| work.unwinding.load(Relaxed) != all.unwinding)
        {
            work.unwinding.store(all.unwinding, Relaxed);
        }
        all
    }

    fn survey_tracker(
        &self,
        node: NodeRef<'l, S>,
        may_choose: bool,
        offer: &mut impl FnMut(NodeRef<'l, S>, isize),
    ) -> Found {
        let work = node.node.work();
        if may_choose && work.is_some_and(Work::has_floor) {
            // Whether it is within its floor depends on what is unwinding beneath it.
            self.survey_children(node, false, offer);
        }
        let may_choose = may_choose && !Self::is_exempt(node);
        let is_marked = work.is_some_and(|work| work.kind() != Kind::Unmarked);
        let mut found = self.survey_children(node, may_choose && !is_marked, offer);

        let is_work =
            if found.is_live { is_marked && !found.has_protected_work } else { node.has_handles() };
        if let bytes @ 1.. = Self::staying(node)
            && may_choose
            && is_work
        {
            offer(node, bytes);
        }
        found.is_live |= node.has_handles();
        found.has_protected_work |= found.is_live && work.is_some_and(Work::is_protected);
        if let Some(cause) = node.cause() {
            let is_unwinding = found.is_live && self.is_unwinding(node);
            found.unwinding = if is_unwinding { node.used() } else { 0 };
            found.has_victim = is_unwinding && cause != Cause::Requested;
        }
        found
    }

    /// Whether it is cancelled, has bytes left and is not known to be stuck (V5).
    pub(super) fn is_unwinding(&self, node: NodeRef<'l, S>) -> bool {
        let is_in_grace = |(work, now): (&Work, Duration)| {
            // Where the platform has no clock, the period starts when an arbiter first looks.
            let age = work.cancelled_at.age(now).unwrap_or_else(|| {
                work.cancelled_at.set(Some(now));
                Duration::ZERO
            });
            age < self.grace
        };
        node.cause().is_some()
            && node.used() > 0
            && node.work().zip(self.now).is_none_or(is_in_grace)
    }

    /// What it will hold once cancelled work beneath it has unwound.
    fn staying(node: NodeRef<'l, S>) -> isize {
        node.used().saturating_sub(node.work().map_or(0, |work| work.unwinding.load(Relaxed)))
    }

    /// Whether neither it nor its descendants may be chosen (V3).
    fn is_exempt(node: NodeRef<'l, S>) -> bool {
        let is_guarded = |work: &Work| {
            work.is_protected() || (work.has_floor() && work.is_within_floor(Self::staying(node)))
        };
        node.cause().is_some() || node.work().is_some_and(is_guarded)
    }

    /// The ancestors of `node` that have a say (V2).
    pub(super) fn between(&self, node: NodeRef<'l, S>) -> impl Iterator<Item = NodeRef<'l, S>> {
        let above = self.ledger.tree().path_from_slot(node.slot).skip(1);
        above.take_while(|above| above.depth > self.top.depth)
    }

    /// What cancelling a candidate would free now, unless it has become exempt.
    pub(super) fn gain(&self, node: NodeRef<'l, S>) -> Option<isize> {
        let is_live = node.has_handles() || node.has_children();
        let is_exempt = Self::is_exempt(node) || self.between(node).any(Self::is_exempt);
        Some(Self::staying(node)).filter(|bytes| *bytes > 0 && is_live && !is_exempt)
    }
}
