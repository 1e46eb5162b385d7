//! Charging and crediting. The caller of every method holds the ledger's lock.
//!
//! Figures are read without that lock, so no step takes a figure below both its old and its new value.

use super::{Direct, Node, Record};
use crate::ledger::base::array::Array;
use crate::ledger::base::bytes::{CAPACITY, saturated};
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{Change, Mode, NOBODY, Phase, ROOT, Refusal, State};
use crate::ledger::port::Platform;

impl<D> Node<D> {
    /// What the tracker holds, as it is compared with a limit.
    #[inline(always)]
    pub(super) fn held(&self) -> isize {
        saturated(self.held.load(Relaxed))
    }

    #[inline(always)]
    fn hold(&self, bytes: isize) {
        self.held.store(self.held.load(Relaxed).wrapping_add(bytes), Relaxed);
    }

    /// Holds `bytes` more if they plainly fit. A count that is negative or has wrapped gives false.
    #[inline(always)]
    fn hold_if_fitting(&self, bytes: isize) -> bool {
        let held: isize = self.held.load(Relaxed);
        let fits: bool = held >= 0 && bytes <= self.account.limit() - held;
        fits.then(|| self.held.store(held + bytes, Relaxed)).is_some()
    }
}

impl<P: Platform, D: State, R: Array<Record>, const N: usize> Direct<P, D, R, N> {
    /// `id`, or the root's id if no node has that one.
    #[inline(always)]
    pub(super) fn known(&self, id: u32) -> u32 {
        let node: Option<&Node<D>> = Array::get(&self.nodes, self.records.slot_of(id));
        if node.is_some_and(|node| node.account.depth() > 0) { id } else { ROOT }
    }

    /// Calls `visit` with each tracker from `id` up to the root, until `visit` returns false. Returns
    /// the id of the tracker at which it did so.
    #[inline(always)]
    pub(super) fn climb(
        &self,
        mut id: u32,
        mut visit: impl FnMut(u32, &Node<D>) -> bool,
    ) -> Option<u32> {
        loop {
            let node: &Node<D> = Array::get(&self.nodes, self.records.slot_of(id))?;
            if !visit(id, node) {
                return Some(id);
            }
            id = (id != ROOT).then(|| node.account.parent())?;
        }
    }

    /// Calls `visit` with each tracker from `first` up to the one beneath `until`.
    #[inline(always)]
    fn climb_to(&self, first: u32, until: u32, visit: impl Fn(&Node<D>)) {
        self.climb(first, |id, node| (id != until).then(|| visit(node)).is_some());
    }

    /// The first tracker from `id` upwards whose limit has no room for `bytes` more.
    #[inline(always)]
    pub fn first_without_room(&self, id: u32, bytes: isize) -> Option<u32> {
        self.climb(id, |_, node| {
            let limit: isize = node.account.limit();
            limit == CAPACITY || bytes <= limit.wrapping_sub(node.held.load(Relaxed))
        })
    }

    /// Charges `bytes` for which the caller has found room.
    #[inline(never)]
    pub fn add(&self, id: u32, bytes: isize) {
        self.climb_to(id, NOBODY, |node| {
            node.hold(bytes);
            node.account.add_and_raise_peak(bytes);
        });
    }

    /// It is inlined, since the caller knows the mode and the phase.
    #[inline(always)]
    pub(super) fn apply(&self, change: &mut Change) -> Result<(), Refusal> {
        let is_new: bool = matches!(change.phase, Phase::Immediate | Phase::Reserve);
        if is_new && self.known(change.id) != change.id {
            change.redirect_to_root();
        }
        if change.mode == Mode::Forced && change.phase == Phase::Immediate {
            self.for_each_part(change, Self::force);
            return Ok(());
        }
        if is_new {
            let doubtful: Option<u32> = match change.common {
                NOBODY => self.hold_while_fitting(change.id, change.bytes),
                _ => Some(change.id),
            };
            doubtful.map_or(Ok(()), |first| self.hold_or_refuse(first, change))?;
        }
        match change.phase {
            Phase::Reserve => {}
            Phase::Abort => self.let_go(change, NOBODY),
            Phase::Immediate | Phase::Commit => self.for_each_part(change, Self::commit),
        }
        Ok(())
    }

    /// Calls `add` for each part of the path whose trackers all get the same bytes: with the part's
    /// first tracker, the bytes, and the tracker above its last. Only a block that moves has two parts.
    #[inline(always)]
    fn for_each_part(&self, change: &Change, add: fn(&Self, u32, isize, u32)) {
        add(self, change.id, change.bytes, change.common);
        if change.common != NOBODY {
            add(self, change.common, change.bytes - change.moved, NOBODY);
        }
    }

    /// Adds `bytes` to what each tracker holds and uses, whatever its limit is.
    #[inline(never)]
    fn force(&self, first: u32, bytes: isize, until: u32) {
        self.climb_to(first, until, |node| {
            if !node.hold_if_fitting(bytes) {
                let room: isize = node.account.limit() - node.held();
                if (0..bytes).contains(&room) {
                    node.account.count_overrun();
                }
                node.hold(bytes);
            }
            node.account.add_and_raise_peak(bytes);
        });
    }

    /// Adds `bytes`, which it holds already, to what each tracker uses.
    #[inline(never)]
    fn commit(&self, first: u32, bytes: isize, until: u32) {
        self.climb_to(first, until, |node| node.account.add_and_raise_peak(bytes));
    }

    /// Adds `bytes` to what each tracker from `first` upwards holds. It stops at the first tracker that
    /// may have no room, and returns that one's id.
    #[inline(never)]
    fn hold_while_fitting(&self, first: u32, bytes: isize) -> Option<u32> {
        self.climb(first, |_, node| node.hold_if_fitting(bytes))
    }

    /// Adds `change` to what each tracker from `first` upwards holds. If the change does not fit, it
    /// is taken off the whole path instead.
    #[cold]
    #[inline(never)]
    fn hold_or_refuse(&self, first: u32, change: &Change) -> Result<(), Refusal> {
        let mut step: Change = *change;
        let refuser: Option<u32> = self.climb(first, |id, node| {
            step.arrive_at(id);
            // A move adds nothing to the ancestors that it shares, so they do not refuse it.
            let fits: bool = step.bytes <= (node.account.limit() - node.held()).max(0);
            fits.then(|| node.hold(step.bytes)).is_some()
        });
        let Some(refuser) = refuser else { return Ok(()) };
        self.let_go(change, refuser);
        let node: &Node<D> = self.node(refuser);
        let (depth, limit): (u8, isize) = (node.account.depth(), node.account.limit());
        // With no limit, the request is bad input that a count cannot hold.
        if limit < CAPACITY {
            node.account.count_refusal();
        }
        Err(Refusal { depth, requested: step.bytes, used: node.held(), limit })
    }

    /// Takes `change` off what the trackers beneath `until` hold.
    #[inline(never)]
    fn let_go(&self, change: &Change, until: u32) {
        let mut step: Change = *change;
        self.climb(step.id, |id, node| {
            step.arrive_at(id);
            (id != until).then(|| node.hold(-step.bytes)).is_some()
        });
    }

    /// See [`Form::credit`](super::Form::credit).
    #[inline(never)]
    pub(super) fn subtract(&self, owner: u32, bytes: isize, until: u32) {
        let retired: Option<isize> = self.records.bytes_of_retired(owner);
        let mut first: u32 = self.known(owner);
        if bytes > retired.unwrap_or_else(|| self.node(first).held()) {
            let count: usize = self.impossible_credits.load(Relaxed);
            return self.impossible_credits.store(count.wrapping_add(1), Relaxed);
        }
        if retired.is_some() {
            first = self.known(self.records.credit_retired(owner, bytes));
        }
        self.climb_to(first, until, |node| {
            node.hold(-bytes);
            node.account.add(-bytes);
        });
    }
}
