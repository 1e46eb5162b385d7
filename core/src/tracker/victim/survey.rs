//! Finding the work beneath a tracker that may be cancelled, and what is already on its way out.

use core::time::Duration;

use super::Search;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::Storage;
use crate::tree::NodeRef;
use crate::tree::standing::Phase;
use crate::tree::work::Work;

/// What a survey found in a subtree.
#[derive(Clone, Copy, Default)]
pub struct Found {
    /// The bytes that cancelled work is about to free (V5).
    pub unwinding: isize,
    /// The bytes that cancelled work holds after its grace period.
    pub stuck: isize,
    /// What the rule's victims have taken since they were chosen, or since the last survey.
    pub grown_after_stop: isize,
    pub visited: u32,
    /// Whether any tracker in it has a handle, and whether protected work does.
    is_live: bool,
    has_protected_work: bool,
}

impl<'l, P: Platform, S: Storage> Search<'l, P, S> {
    /// Visits every tracker beneath the top, and calls `offer` with each that may be cancelled
    /// (V1 to V3) and the bytes that it would free.
    ///
    /// With `is_first`, each tracker's growth is measured from now on.
    pub(super) fn survey(
        &self,
        is_first: bool,
        offer: &mut impl FnMut(NodeRef<'l, S>, isize),
    ) -> Found {
        self.survey_children(self.top, true, is_first, offer)
    }

    fn survey_children(
        &self,
        parent: NodeRef<'l, S>,
        may_choose: bool,
        is_first: bool,
        offer: &mut impl FnMut(NodeRef<'l, S>, isize),
    ) -> Found {
        let mut all = Found::default();
        for child in self.ledger.tree().descendants(parent, 1) {
            if is_first {
                self.start_afresh(child);
            }
            let found = self.survey_tracker(child, may_choose, is_first, offer);
            all.unwinding = all.unwinding.saturating_add(found.unwinding);
            all.stuck = all.stuck.saturating_add(found.stuck);
            all.grown_after_stop = all.grown_after_stop.saturating_add(found.grown_after_stop);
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

    /// Takes a tracker's baseline. In a new shortage, it also ends a stop that is left from the
    /// last, unless another search has chosen a victim meanwhile, which may be this one.
    fn start_afresh(&self, node: NodeRef<'l, S>) {
        // In a tracker's own shortage, its baseline is that shortage's.
        if node.standing.phase() == Phase::Within {
            node.standing.set_baseline(node.used());
        }
        let is_ours = || {
            node.cause() == Some(self.shortage.cause)
                && node.standing.limit_depth() == self.top.depth
        };
        if let Some(victims) = self.shortage.new_at
            && node.is_stopped_for_now()
            && is_ours()
        {
            let tree = self.ledger.tree();
            self.ledger.locked(|lock| (lock.victims == victims).then(|| tree.resume(lock, node)));
        }
    }

    fn survey_tracker(
        &self,
        node: NodeRef<'l, S>,
        may_choose: bool,
        is_first: bool,
        offer: &mut impl FnMut(NodeRef<'l, S>, isize),
    ) -> Found {
        let work = node.node.work();
        let mut grown_after_stop: isize = 0;
        if may_choose && work.is_some_and(Work::has_floor) {
            // Whether it is within its floor depends on what is unwinding beneath it.
            grown_after_stop = self.survey_children(node, false, is_first, offer).grown_after_stop;
        }
        let (may_choose, is_marked) = (may_choose && !Self::is_exempt(node), node.is_marked());
        let mut found = self.survey_children(node, may_choose && !is_marked, is_first, offer);
        found.grown_after_stop = found.grown_after_stop.saturating_add(grown_after_stop);

        found.is_live |= node.has_handles();
        let is_work = found.is_live
            && if is_marked { !found.has_protected_work } else { !node.standing.has_had_child() };
        if let bytes @ 1.. = Self::staying(node)
            && may_choose
            && is_work
        {
            offer(node, bytes);
        }
        found.has_protected_work |= found.is_live && work.is_some_and(Work::is_protected);
        if let Some(cause) = node.cause() {
            let held = if found.is_live { node.used().max(0) } else { 0 };
            (found.unwinding, found.stuck) =
                if self.is_unwinding(node) { (held, 0) } else { (0, held) };
            if cause.is_shortage() && node.standing.phase() == Phase::Within {
                found.grown_after_stop = held.saturating_sub(node.standing.baseline()).max(0);
                node.standing.set_baseline(held.max(node.standing.baseline()));
            }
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

    /// Whether minor reclamation leaves work that holds `bytes` alone.
    pub(super) fn is_spared(&self, node: NodeRef<'l, S>, bytes: isize) -> bool {
        self.shortage.is_minor
            && node.work().and_then(|work| work.soft_limit_below(bytes)).is_none()
    }

    /// What cancelling a candidate would free now, unless it has ceased to be one.
    pub(super) fn gain(&self, node: NodeRef<'l, S>) -> Option<isize> {
        let is_work = match node.is_marked() {
            true => node.has_handles() || node.has_children(),
            false => node.has_handles() && !node.standing.has_had_child(),
        };
        let is_exempt = Self::is_exempt(node) || self.between(node).any(Self::is_exempt);
        let bytes = Self::staying(node);
        (is_work && !is_exempt && bytes > 0 && !self.is_spared(node, bytes)).then_some(bytes)
    }
}
