//! Building and dropping trackers while the ledger's lock is taken.
//!
//! A thread that waits for a preempted holder sleeps, and on a busy machine then waits for every
//! other thread's turn. So a context that has once found the lock taken keeps a few *spare* slots,
//! and builds in those. The new tracker works at once. Only its parent does not list it yet, so it
//! joins a list of *unlinked* trackers, which whoever next reads a node's children links first.
//!
//! A dropped tracker can simply wait, until its context next builds or drops one under the lock, or
//! ends. Only a table that grows has spares, since they would make a fixed one full too soon.

use super::links::{END, LinkWord};
use super::slots::REVIEWS_FOR_A_DROP;
use super::{Extras, NodeRef, Settings, Slots, Table, Tables, Tree};
use crate::platform::Platform;
use crate::sync::{AcqRel, AtomicUsize, Optional, Relaxed, impl_empty};

/// How many builds in a row, and how many drops, a context can make without the lock.
const SPARES: usize = if cfg!(loom) { 1 } else { 16 };

/// What a batch keeps for its context, under its lock. An unused place holds [`END`].
pub struct Spares {
    /// Slots that are on no list, and have their serial numbers.
    vacant: [u32; SPARES],
    /// The slots of trackers that have yet to join the queue of dropped ones.
    dropped: [u32; SPARES],
}
impl_empty!([] Spares { vacant, dropped });

impl Spares {
    /// Notes that the last handle on the tracker in `slot` has gone, if there is room to.
    pub fn drop_later(&mut self, slot: u32) -> Option<()> {
        self.dropped.iter_mut().find(|place| **place == END).map(|place| *place = slot)
    }
}

/// Empties each place that it yields the slot of.
fn drain(places: &mut [u32]) -> impl Iterator<Item = u32> {
    places.iter_mut().map(|place| core::mem::replace(place, END)).filter(|slot| *slot != END)
}

impl<P: Platform, S: Tables> Tree<P, S> {
    #[inline(always)]
    fn unlinked(&self) -> Option<&AtomicUsize> {
        self.unlinked.get().filter(|_| S::Nodes::GROWS)
    }

    /// [`Self::build`] without the ledger's lock, unless there is no spare or it needs that lock.
    #[cold]
    pub fn build_in_spare(
        &self,
        spares: &mut Spares,
        parent: NodeRef<'_, S>,
        name: <S::Extras as Extras>::Name<'_>,
        settings: &Settings,
    ) -> Option<u32> {
        let needs_lock: bool = !parent.standing.has_had_child()
            || settings.threshold.is_some_and(|size| size < self.least_threshold());
        let unlinked: &AtomicUsize = self.unlinked().filter(|_| !needs_lock)?;
        let node: NodeRef<'_, S> = self.at_slot(drain(&mut spares.vacant).next()?);
        // A sampler that comes upon the node by a stale tag waits at this lock before it reads the name.
        let locked = self.lock(node);
        self.start(node, parent, name, settings);
        drop(locked);
        // Until the link is made, this handle stands in for the child (T3).
        parent.retain();
        let push = |older: usize| {
            node.links.next_queued.set(older as u32);
            Some(node.slot as usize)
        };
        // AcqRel: partner of the swap in `meet_builders`. Either that sees the whole node, or this
        // context sees every cancellation that came before it.
        _ = unlinked.fetch_update(AcqRel, Relaxed, push);
        Some(node.id())
    }

    /// Links the trackers whose building happened before this call.
    #[inline(always)]
    pub(super) fn link_unlinked(&self, ledger_lock: &Slots) {
        if self.unlinked().is_some_and(|newest| newest.load(Relaxed) != END as usize) {
            self.meet_builders(ledger_lock);
        }
    }

    /// Links every unlinked tracker. The builder of any later one sees what the caller has stored.
    #[cold]
    pub(super) fn meet_builders(&self, _ledger_lock: &Slots) {
        let Some(unlinked) = self.unlinked() else { return };
        // AcqRel: partner of the update in `build_in_spare`.
        let mut newest: u32 = unlinked.swap(END as usize, AcqRel) as u32;
        // The list is turned round, so that the newest child ends up first among its siblings.
        let mut oldest: u32 = END;
        while newest != END {
            let link = &self.node_in(newest).links.next_queued;
            let older: u32 = link.get();
            link.set(oldest);
            (oldest, newest) = (newest, older);
        }
        while oldest != END {
            let node: NodeRef<'_, S> = self.at_slot(oldest);
            oldest = node.links.next_queued.get();
            let parent: NodeRef<'_, S> = self.at_slot(node.place().parent);
            self.link(parent, node);
            node.links.set_queued(false);
            // Even if this was the parent's last handle, the parent joins the queue with its last child.
            _ = parent.release();
        }
    }

    /// Catches up on a context's drops, and gives it all the spare slots that it can keep.
    #[cold]
    pub fn restock(&self, slots: &mut Slots, spares: &mut Spares) {
        self.queue_drops(slots, spares);
        for place in spares.vacant.iter_mut().filter(|place| **place == END) {
            let Some(node) = self.take_slot(slots) else { return };
            // That keeps a late drop of the slot's last tracker from queueing it.
            node.links.set_queued(true);
            *place = node.slot;
        }
    }

    /// Catches up on the drops of a context that is ending, and takes back its spare slots.
    pub fn take_back(&self, slots: &mut Slots, spares: &mut Spares) {
        if S::Nodes::GROWS {
            self.queue_drops(slots, spares);
            drain(&mut spares.vacant).for_each(|it| self.give_back_slot(slots, self.at_slot(it)));
        }
    }

    fn queue_drops(&self, slots: &mut Slots, spares: &mut Spares) {
        for slot in drain(&mut spares.dropped) {
            self.enqueue_dropped(slots, slot);
            (0..REVIEWS_FOR_A_DROP).for_each(|_| self.review_dropped(slots, false, |_, _| ()));
        }
    }
}
