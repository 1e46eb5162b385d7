//! Giving a slot to a new tracker, and taking it back from a dropped one (promise 8).
//!
//! A tracker whose last handle goes may still have leases on it, or blocks. So it joins a queue,
//! and whoever drops a tracker reviews the two at the front. One that nothing refers to vacates its
//! slot. One that only has blocks shrinks to a record if the queue is long or the table is full.
//! Any other goes to the back. Each step takes constant time, and a free has no part in it.
//!
//! Firmware has no flash to spare for the queue. When its table is full, it reviews each slot in turn.

use super::links::{END, LinkWord};
use super::node::Place;
use super::{Extras, MAX_IDS, NodeRef, ROOT, Records, Settings, Table, Tables, Tree};
use crate::platform::Platform;
use crate::sync::{Optional, Relaxed, impl_empty};

/// Up to this many dropped trackers keep their nodes, so that reports can name them.
const NAMED_DROPPED: u32 = if cfg!(loom) { 0 } else { 2048 };

/// Reviewing two trackers for each one that is dropped keeps the queue short.
pub const REVIEWS_FOR_A_DROP: u32 = 2;

/// What the ledger's lock guards.
pub struct Slots {
    /// The greatest slot that was ever used. Those above it have never been touched.
    last_used: u32,
    /// The slot that was vacated last, or [`END`].
    first_vacant: u32,
    /// The queue of dropped trackers. In firmware, `first_dropped` is the slot reviewed last.
    first_dropped: u32,
    last_dropped: u32,
    dropped: u32,
    /// How many victims have been chosen, so that a search can tell that it raced with another.
    pub victims: u32,
    built: usize,
}
impl_empty!([] Slots { last_used, first_vacant, first_dropped, last_dropped, dropped, victims, built });

#[cfg(feature = "arbiter")]
impl Slots {
    /// The last serial number that was given out.
    pub fn built(&self) -> usize {
        self.built
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// Every node that is in the tree. It is for work that has the whole ledger to itself anyway.
    #[cfg(any(feature = "audit", not(loom)))]
    pub fn occupied<'t>(
        &'t self,
        slots: &Slots,
    ) -> impl Iterator<Item = NodeRef<'t, S>> + use<'t, P, S> {
        let nodes = (ROOT..=slots.last_used).map(|slot| self.at_slot(slot));
        nodes.filter(|node| node.slot == ROOT || node.depth > 0)
    }

    /// How many slots were ever used, the root's included.
    #[cfg(feature = "audit")]
    pub fn slots_used(&self, slots: &Slots) -> usize {
        slots.last_used as usize + 1
    }

    /// The memory that the nodes and records in use take outside the ledger's own value.
    pub fn mapped_bytes(&self, slots: &Slots) -> usize {
        self.nodes.mapped_bytes(slots.last_used as usize + 1) + self.mapped_record_bytes()
    }

    /// Whether a new tracker could only have a dropped one's slot, in a table that does not grow.
    pub fn is_full(&self, slots: &Slots) -> bool {
        !S::Nodes::GROWS
            && slots.first_vacant == END
            && slots.last_used as usize + 1 >= self.nodes.len()
    }

    /// How many reviews it takes to have seen every dropped tracker.
    pub fn reviews_for_all(&self, slots: &Slots) -> u32 {
        if S::Extras::IS_FULL { slots.dropped } else { slots.last_used }
    }

    /// Starts a tracker with one handle, and returns its id. The caller has a handle on `parent`.
    #[inline(always)]
    pub fn build(
        &self,
        slots: &mut Slots,
        parent: NodeRef<'_, S>,
        name: <S::Extras as Extras>::Name<'_>,
        settings: &Settings,
    ) -> Option<u32> {
        self.link_unlinked(slots);
        let node = self.take_slot(slots)?;
        self.link(parent, node);
        node.links.set_queued(false);
        parent.standing.note_child();
        self.start(node, parent, name, settings);
        self.lower_least_threshold(settings.threshold);
        Some(node.id())
    }

    /// The part of building that writes only the new tracker's node, which the caller has taken.
    #[inline(always)]
    pub(super) fn start(
        &self,
        node: NodeRef<'_, S>,
        parent: NodeRef<'_, S>,
        name: <S::Extras as Extras>::Name<'_>,
        settings: &Settings,
    ) {
        node.set_place(Place { parent: parent.slot, depth: parent.depth + 1 });
        self.place_record(node, Some(parent));
        node.standing.reset();
        node.store_limit(settings.limit);
        node.set_cap(settings.cap);
        node.store_threshold(settings.threshold);
        #[cfg(feature = "testing")]
        node.faults.set(super::Faults::Off);
        // SAFETY: a name is read only while its node is kept in place (T3), and this one was vacant.
        unsafe { node.extras.set_name(name) };
        if let Some(full) = node.extras.full() {
            full.reset(settings);
            node.reset_interception(&parent, settings.opt_in);
        }
        node.counters.handles.store(1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn take_slot(&self, slots: &mut Slots) -> Option<NodeRef<'_, S>> {
        let is_new = slots.first_vacant == END;
        let slot = if is_new { slots.last_used + 1 } else { slots.first_vacant };
        let node = self.nodes.get_or_grow(slot as usize);
        let node = node.filter(|_| !S::Nodes::GROWS || (slot as usize) < MAX_IDS)?;
        let node = NodeRef { slot, depth: 0, node };
        if is_new {
            self.give_new_id(node)?;
            slots.last_used = slot;
        }
        slots.first_vacant = node.links.next_queued.get();
        if let Some(full) = node.extras.full() {
            slots.built = slots.built.wrapping_add(1);
            full.serial.store(slots.built, Relaxed);
        }
        Some(node)
    }

    /// Puts a node that is not in the tree on the list of vacant slots.
    #[inline(always)]
    pub(super) fn give_back_slot(&self, slots: &mut Slots, node: NodeRef<'_, S>) {
        node.links.set_queued(true);
        node.links.next_queued.set(slots.first_vacant);
        slots.first_vacant = node.slot;
    }

    /// Puts a node at the back of the queue of dropped trackers, unless it is there or is vacant.
    ///
    /// Its last handle went before the caller took the lock, so by now the slot may have another
    /// tracker. That does no harm, since [`Self::try_vacate`] looks at the handles again.
    #[inline]
    pub fn enqueue_dropped(&self, slots: &mut Slots, slot: u32) {
        self.link_unlinked(slots);
        let links = &self.node_in(slot).links;
        if slot == ROOT || !links.may_be_queued() {
            return;
        }
        links.set_queued(true);
        match slots.dropped {
            0 => slots.first_dropped = slot,
            _ => self.node_in(slots.last_dropped).links.next_queued.set(slot),
        }
        (slots.last_dropped, slots.dropped) = (slot, slots.dropped + 1);
    }

    #[inline(always)]
    fn next_to_review(&self, slots: &mut Slots) -> Option<NodeRef<'_, S>> {
        if !S::Extras::IS_FULL {
            let last = slots.first_dropped;
            slots.first_dropped = if last < slots.last_used { last + 1 } else { 1 };
            return Some(self.at_slot(slots.first_dropped));
        }
        slots.dropped = slots.dropped.checked_sub(1)?;
        let node = self.at_slot(slots.first_dropped);
        slots.first_dropped = node.links.next_queued.get();
        node.links.set_queued(false);
        Some(node)
    }

    /// Reviews the tracker at the front of the queue, which `prepare` is shown first. With
    /// `needs_slot`, it shrinks however short the queue is.
    #[inline(always)]
    pub fn review_dropped(
        &self,
        slots: &mut Slots,
        needs_slot: bool,
        prepare: impl FnOnce(&Slots, NodeRef<'_, S>),
    ) {
        let Some(node) = self.next_to_review(slots) else { return };
        // Such a node joins the queue again when its last handle or its last child goes.
        if node.has_handles() || node.has_children() {
            return;
        }
        // A walk that has stopped here may be about to take a handle, and then to charge.
        let next_in_line = if node.links.walks.get() > 0 {
            None
        } else {
            prepare(slots, node);
            self.try_vacate(slots, node, needs_slot || slots.dropped >= NAMED_DROPPED)
        };
        self.enqueue_dropped(slots, next_in_line.unwrap_or(node.slot));
    }

    /// Takes a node without handles, children or walks out of the tree, if nothing else keeps it in
    /// place (T3). Returns its parent's slot if that should now be reviewed, or else the root's.
    #[inline(always)]
    fn try_vacate(&self, slots: &mut Slots, node: NodeRef<'_, S>, may_shrink: bool) -> Option<u32> {
        // This test spares most nodes the lock.
        if node.held() > 0 && !may_shrink {
            return None;
        }
        let (parent, mut locked) = (self.parent(&node)?, self.lock(node));
        // A zero proves nothing while a lease may hold the charges that match flushed frees.
        if locked.leases.as_ref().is_some_and(|leases| leases.count > 0 || leases.pins > 0) {
            return None;
        }
        if node.held() > 0 {
            (S::Records::EXIST && may_shrink && node.set_aside() == 0)
                .then(|| self.shrink(&locked, parent))??;
        }
        locked.clear();
        node.unnamed.get().inspect(|unnamed| unnamed.clear());
        node.set_place(Place::NOWHERE);
        self.place_record(node, None);
        drop(locked);

        self.unlink(parent, node);
        self.give_back_slot(slots, node);
        let is_abandoned = S::Extras::IS_FULL && !parent.has_children() && !parent.has_handles();
        Some(if is_abandoned { parent.slot } else { ROOT })
    }
}
