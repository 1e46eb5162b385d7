//! Each node's list of the leases on it, so that a recall visits only the tables that hold one.
//!
//! A link is a table's number and a slot, packed in 32 bits. Links change under the node's lock.

use super::counter::Counter;
use super::leases::Leases;
use super::node::{LockedNode, Node};
use super::table::{Slot, Standing, Table};
use super::{Leased, Tables};
use crate::ledger::base::array::Array;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::State;
use crate::ledger::port::Platform;

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// The table and the slot that a link stands for, or `None` at the end of a list.
    #[inline(always)]
    fn holder(&self, link: u32) -> Option<(&Table<T>, Slot)> {
        let table: &Table<T> = self.tables.get((link / T::SLOTS as u32).checked_sub(1)?)?;
        Some((table, Slot((link % T::SLOTS as u32) as u16)))
    }

    #[inline(always)]
    fn holder_counter(&self, link: u32) -> Option<&Counter> {
        self.holder(link).map(|(table, slot)| table.counter(slot))
    }

    /// Calls `visit` with each lease that a node has throughout the call, under that lease's table's lock. The
    /// caller keeps the node, and has passed the gate.
    ///
    /// No lock is held from one table to the next, so the next lease may end meanwhile. The walk then
    /// starts again, and so may visit a lease twice.
    pub(super) fn visit_holders(
        &self,
        index: u32,
        mut visit: impl FnMut(&mut Leases<'_, P, D, T>, Slot),
    ) {
        let node: &Node<D> = self.node_at(index);
        let mut link: u32 = self.platform.with_context(|_| self.lock_node(node).first_holder);
        while let Some((table, slot)) = self.holder(link) {
            // A kernel takes interrupts between two tables.
            link = self.platform.with_context(|_| {
                let mut leases: Leases<'_, P, D, T> = self.lock_table(table, None);
                let is_listed: bool = leases[slot].node == index
                    && matches!(leases[slot].standing, Standing::Open | Standing::Recalled);
                if is_listed {
                    visit(&mut leases, slot);
                }
                let locked = self.lock_node(node);
                match leases[slot].standing {
                    Standing::Open | Standing::Recalled if is_listed => {
                        table.counter(slot).next_holder.load(Relaxed)
                    }
                    _ => locked.first_holder,
                }
            });
        }
    }
}

impl<'l, P: Platform, D: State, T: Tables> Leases<'l, P, D, T> {
    /// Puts a new lease first in its node's list, where no walk that is under way meets it.
    #[inline(always)]
    pub fn add_holder(&self, slot: Slot, node: &mut LockedNode<'l, P, D, T>) {
        let link: u32 = self.state.number * T::SLOTS as u32 + u32::from(slot.0);
        let next: u32 = core::mem::replace(&mut node.first_holder, link);
        self.counter(slot).next_holder.store(next, Relaxed);
        self.counter(slot).previous_holder.store(0, Relaxed);
        self.ledger.holder_counter(next).inspect(|next| next.previous_holder.store(link, Relaxed));
        node.leases += 1;
    }

    #[inline(always)]
    pub fn remove_holder(&self, slot: Slot, node: &mut LockedNode<'l, P, D, T>) {
        let counter: &Counter = self.counter(slot);
        let (previous, next) =
            (counter.previous_holder.load(Relaxed), counter.next_holder.load(Relaxed));
        match self.ledger.holder_counter(previous) {
            Some(previous) => previous.next_holder.store(next, Relaxed),
            None => node.first_holder = next,
        }
        self.ledger
            .holder_counter(next)
            .inspect(|next| next.previous_holder.store(previous, Relaxed));
        node.leases -= 1;
    }
}
