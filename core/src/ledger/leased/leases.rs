//! Opening, evicting and ending leases, under a table's lock.

use core::borrow::{Borrow, BorrowMut};
use core::mem::replace;
use core::ops::{Index, IndexMut};

use super::counter::Counter;
use super::node::LockedNode;
use super::peak::Delta;
use super::table::{Lease, Slot, Standing, Table, TableState};
use super::window::Window;
use super::{Leased, Tables};
use crate::ledger::base::sync::{Guard, Relaxed};
use crate::ledger::form::{Account, MAX_DEPTH, ROOT, State};
use crate::ledger::port::{Context, Platform};

/// A table starts with this many slots, which is more than the longest path has trackers.
pub const FIRST_SLOTS: u16 = 2 * (MAX_DEPTH as u16 + 1);

/// How many slots all the tables together may grow by. It bounds the memory of idle threads.
const MAX_GROWN_SLOTS: u32 = 1 << 15;

/// A locked table.
pub struct Leases<'l, P, D: State, T: Tables> {
    pub ledger: &'l Leased<P, D, T>,
    pub table: &'l Table<T>,
    pub state: Guard<'l, TableState<T>>,
    /// The table's context, unless another thread has locked the table.
    pub context: Option<&'l Context>,
}

impl<'l, P: Platform, D: State, T: Tables> Leases<'l, P, D, T> {
    #[inline(always)]
    pub fn counter(&self, slot: Slot) -> &'l Counter {
        self.table.counter(slot)
    }

    #[inline(always)]
    pub fn lock_node(&self, slot: Slot) -> LockedNode<'l, P, D, T> {
        self.ledger.lock_node(self.ledger.node_at(self[slot].node))
    }

    #[inline(always)]
    pub fn find(&self, id: u32) -> Option<Slot> {
        let mut slot: Slot = self.table.first_for(id).some()?;
        while self.counter(slot).id() != id {
            slot = self[slot].next_in_chain.some()?;
        }
        Some(slot)
    }

    /// The lease on `id`, first in its bucket, or `None` if the tracker has no node.
    #[inline(always)]
    pub fn lease(&mut self, id: u32) -> Option<Slot> {
        let first: Option<Slot> = self.table.first_for(id).some();
        first.filter(|slot| self.counter(*slot).id() == id).or_else(|| self.open(id, MAX_DEPTH))
    }

    /// Finds or opens the lease on a tracker that has at most `most_ancestors`.
    fn open(&mut self, id: u32, most_ancestors: usize) -> Option<Slot> {
        if let Some(slot) = self.find(id) {
            self.leave_bucket(id, slot);
            self.enter_bucket(id, slot);
            return Some(slot);
        }
        let parent_id: u32 = self.ledger.place(id).0;
        let parent: Slot = match id {
            ROOT => Slot::NONE,
            _ if self.ledger.node_index(id) == 0 => return None,
            _ => self.open(parent_id, most_ancestors.checked_sub(1)?)?,
        };
        self.make_room(parent);
        // A stale id may have gone to a tracker elsewhere in the tree meanwhile.
        let (index, mut node) = self.ledger.try_lock_node(id)?;
        let account: &Account<D> = &node.node.account;
        (account.parent() == parent_id).then_some(())?;

        let slot: Slot = self.take_slot();
        let next_sibling: Slot = replace(&mut self[parent].first_child, slot);
        self[next_sibling].previous_sibling = slot;
        let (subtree, standing) = (Delta::ZERO, Standing::Open);
        self[slot] = Lease { node: index, subtree, standing, parent, next_sibling, ..Lease::FREE };

        let own: usize = if account.is_intercepted.load(Relaxed) { 0 } else { account.threshold() };
        let above: u32 = parent.some().map_or(u32::MAX, |parent| self.counter(parent).threshold());
        self.counter(slot).assign(id, own.min(above as usize) as u32);
        self.enter_bucket(id, slot);
        self.add_holder(slot, &mut node);
        self.state.newest = slot;
        Some(slot)
    }

    /// Frees a slot if none is free, by evicting any lease but `keep` that has no child.
    #[inline(always)]
    fn make_room(&mut self, keep: Slot) {
        while !self.has_free_slot(keep) {
            let next: Slot = Slot(self.state.clock_hand.0 % self.state.last_used.0.max(1) + 1);
            self.state.clock_hand = next;
            if self.is_evictable(next, keep) {
                self.end(next);
            }
        }
    }

    fn is_evictable(&self, slot: Slot, keep: Slot) -> bool {
        slot != keep
            && self[slot].standing != Standing::Free
            && self[slot].first_child == Slot::NONE
    }

    /// Whether a lease can be opened without evicting a live tracker's lease, or the lease `keep`.
    #[inline(always)]
    pub fn has_free_slot(&mut self, keep: Slot) -> bool {
        let capacity: u16 = FIRST_SLOTS + self.state.grown;
        self.state.first_free != Slot::NONE
            || self.state.last_used.0 + 1 < capacity
            || (usize::from(capacity) < T::SLOTS && self.grow(capacity, keep))
    }

    /// Ends the leases on dropped trackers, and doubles the table if that frees few slots. Returns
    /// whether a slot is now free.
    #[cold]
    fn grow(&mut self, capacity: u16, keep: Slot) -> bool {
        let add = |all: u32| Some(all + u32::from(capacity)).filter(|all| *all <= MAX_GROWN_SLOTS);
        if add(self.ledger.grown_slots.load(Relaxed)).is_none() {
            return false;
        }
        let mut freed: u16 = 0;
        for slot in (1..capacity).map(Slot) {
            let handles: usize = self.ledger.node_at(self[slot].node).handles.load(Relaxed);
            if handles == 0 && self[slot].node != 0 && self.is_evictable(slot, keep) {
                self.end(slot);
                freed += 1;
            }
        }
        let grows: bool = freed <= capacity / 4
            && self.ledger.grown_slots.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.state.grown += if grows { capacity } else { 0 };
        grows || freed > 0
    }

    #[inline(always)]
    fn take_slot(&mut self) -> Slot {
        let Some(slot) = self.state.first_free.some() else {
            self.state.last_used.0 += 1;
            return self.state.last_used;
        };
        self.state.first_free = self[slot].next_in_chain;
        slot
    }

    /// Ends every lease, and gives back the slots that the table grew by.
    pub fn clear(&mut self) {
        self.end_children(Slot::NONE);
        self.propagate_frees();
        self.ledger.grown_slots.fetch_sub(replace(&mut self.state.grown, 0).into(), Relaxed);
        (self.state.first_free, self.state.last_used) = (Slot::NONE, Slot::NONE);
        self.state.backoff = 0;
    }

    /// Ends a lease and those beneath it. The count goes to the node and to the parent lease.
    pub fn end(&mut self, slot: Slot) {
        self.end_children(slot);
        self.propagate(slot);
        let Lease { window, parent, standing, subtree, reported, node: index, .. } = self[slot];
        let (id, count): (u32, isize) = (self.counter(slot).id(), self.counter(slot).count());
        if standing == Standing::Detached {
            self.ledger.credit_late_free(id, reported - count);
        } else {
            let mut node = self.lock_node(slot);
            if standing == Standing::Recalled {
                node.add(Delta::step(count - reported));
                node.replace_window(window.after_recall(), Window::NONE);
                self.state.has_overdrawn |=
                    count > reported && node.room() < 0 && !node.is_overdrawn;
            } else {
                node.add(subtree);
                node.replace_window(window, Window::NONE);
            }
            self.remove_holder(slot, &mut node);
            self.ledger.review(index, node, Some(&mut self.state.postponed));
        }
        if parent == Slot::NONE {
            self.cover(Window::NONE);
        }
        self.repay(parent, window, count);
        self.free_slot(id, slot);
    }

    #[inline(always)]
    pub fn end_children(&mut self, slot: Slot) {
        while let Some(child) = self[slot].first_child.some() {
            self.end(child);
        }
    }

    /// Ends a new lease that was given nothing, and its ancestors that have nothing either. Near a limit
    /// no thread is given a window, and every recall would otherwise have to visit them all.
    pub fn end_if_empty(&mut self, mut slot: Slot) {
        while self.is_evictable(slot, Slot::NONE)
            && self[slot].window == Window::NONE
            && !self.counter(slot).is_validated()
        {
            let parent: Slot = self[slot].parent;
            self.end(slot);
            slot = parent;
        }
    }

    /// Ends the leases that were recalled. The caller is the table's thread, so no late update can follow.
    #[cold]
    pub fn end_recalled(&mut self) {
        while let Some(slot) = self.state.first_recalled.some() {
            self.state.first_recalled = self[slot].next_recalled;
            if self[slot].standing != Standing::Free {
                self.end(slot);
            }
        }
        self.table.needs_attention.store(self.state.has_overdrawn, Relaxed);
    }

    #[inline(always)]
    fn free_slot(&mut self, id: u32, slot: Slot) {
        let Lease { parent, previous_sibling, next_sibling, .. } = self[slot];
        match previous_sibling.some() {
            Some(previous) => self[previous].next_sibling = next_sibling,
            None => self[parent].first_child = next_sibling,
        }
        self[next_sibling].previous_sibling = previous_sibling;
        self.leave_bucket(id, slot);
        self[slot].standing = Standing::Free;
        self[slot].next_in_chain = replace(&mut self.state.first_free, slot);
        if self.table.active() == slot {
            self.activate(Slot::NONE);
        }
    }

    /// Makes `slot` the active lease. The caller has propagated the lease that was active.
    #[inline(always)]
    pub fn activate(&mut self, slot: Slot) {
        if self.table.active() != slot {
            self.table.set_active(slot);
            // The fast path may use only the active lease.
            self.context.inspect(|context| context.counter.set(None));
        }
    }

    #[inline(always)]
    fn enter_bucket(&mut self, id: u32, slot: Slot) {
        self[slot].next_in_chain = self.table.first_for(id);
        self.table.set_first_for(id, slot);
    }

    #[inline(always)]
    fn leave_bucket(&mut self, id: u32, slot: Slot) {
        let (mut before, after): (Slot, Slot) =
            (self.table.first_for(id), self[slot].next_in_chain);
        if before == slot {
            return self.table.set_first_for(id, after);
        }
        while self[before].next_in_chain != slot {
            before = self[before].next_in_chain;
        }
        self[before].next_in_chain = after;
    }
}

impl<P, D: State, T: Tables> Index<Slot> for Leases<'_, P, D, T> {
    type Output = Lease;

    #[inline(always)]
    fn index(&self, slot: Slot) -> &Lease {
        &self.state.leases.borrow()[slot.index::<T>()]
    }
}

impl<P, D: State, T: Tables> IndexMut<Slot> for Leases<'_, P, D, T> {
    #[inline(always)]
    fn index_mut(&mut self, slot: Slot) -> &mut Lease {
        &mut self.state.leases.borrow_mut()[slot.index::<T>()]
    }
}
