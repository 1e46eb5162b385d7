//! Charging and crediting. The caller of every method holds the ledger's lock.
//!
//! Usage is read without that lock, so each tracker's usage changes in one store.

use core::ptr;

use super::{Direct, Node, Record, Records};
use crate::ledger::base::array::Array;
use crate::ledger::base::bytes::{CAPACITY, has_wrapped, reported, saturated};
use crate::ledger::base::hint::unlikely;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{Change, Mode, NOBODY, Phase, ROOT, Refusal, State};
use crate::ledger::port::Platform;

impl<D> Node<D> {
    /// What the tracker uses and has reserved, for arithmetic that wraps.
    #[inline(always)]
    fn count(&self) -> isize {
        self.account.count().wrapping_add(self.reserved.load(Relaxed))
    }

    /// That count, as it is compared with a limit.
    #[inline(always)]
    pub(super) fn held(&self) -> isize {
        saturated(self.count())
    }

    #[inline(always)]
    fn unreserve(&self, bytes: isize) {
        self.reserved.store(self.reserved.load(Relaxed).wrapping_sub(bytes), Relaxed);
    }

    /// Whether `bytes` more take the tracker from within its limit to above it.
    #[inline(always)]
    fn passes_limit_with(&self, bytes: isize) -> bool {
        // In a tracker that is over already the room is negative, and so as an unsigned number is
        // more than any charge.
        bytes as usize > self.account.limit().wrapping_sub(self.count()) as usize
    }

    /// Counts this tracker's refusal of `requested` bytes, and gives the facts.
    #[inline(always)]
    fn refuse(&self, requested: isize) -> Refusal {
        let limit: isize = self.account.limit();
        // With no limit, the request is bad input that a count cannot hold.
        if limit < CAPACITY {
            self.account.count_refusal();
        }
        Refusal { depth: self.account.depth(), requested, used: self.held(), limit }
    }
}

impl<P: Platform, D: State, R: Array<Record>, const N: usize> Direct<P, D, R, N> {
    /// `id`, or the root's id if no node has that one.
    #[inline(always)]
    fn known(&self, id: u32) -> u32 {
        let node: Option<&Node<D>> = Array::get(&self.nodes, self.records.slot_of(id));
        if node.is_some_and(|node| node.account.depth() > 0) { id } else { ROOT }
    }

    /// Calls `visit` with each tracker from `id` up to the root, until `visit` returns false. Returns
    /// the id of the tracker at which it did so.
    #[inline(always)]
    fn climb<'s>(
        &'s self,
        mut id: u32,
        mut visit: impl FnMut(u32, &'s Node<D>) -> bool,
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

    /// [`Self::climb`] along the path of `change`. `visit` is told the bytes that each tracker gets.
    #[inline(always)]
    fn follow<'s>(&'s self, change: &Change, mut visit: impl FnMut(&'s Node<D>, isize) -> bool) {
        let mut bytes: isize = change.bytes;
        self.climb(change.id, |id, node| {
            if id == change.common {
                unlikely();
                bytes -= change.moved;
            }
            visit(node, bytes)
        });
    }

    /// The first tracker from `id` upwards whose limit has no room for `bytes` more.
    #[inline(always)]
    pub fn first_without_room(&self, id: u32, bytes: isize) -> Option<u32> {
        self.climb(id, |_, node| {
            let limit: isize = node.account.limit();
            limit == CAPACITY || bytes <= limit.wrapping_sub(node.count())
        })
    }

    /// Charges `bytes` for which the caller has found room.
    #[inline(always)]
    pub fn add(&self, id: u32, bytes: isize) {
        self.climb_to(id, NOBODY, |node| node.account.add_and_raise_peak(bytes));
    }

    /// It is inlined, since the caller knows the mode and the phase.
    #[inline(always)]
    pub(super) fn apply(&self, change: &mut Change) -> Result<(), Refusal> {
        let (mode, phase): (Mode, Phase) = (change.mode, change.phase);
        let is_new: bool = matches!(phase, Phase::Immediate | Phase::Reserve);
        // Without records, a tracker leaves its node only to a new one, so even a stale id has a node.
        if Records::<R>::EXIST && is_new && self.known(change.id) != change.id {
            change.redirect_to_root();
        }
        if mode == Mode::Refusable
            && is_new
            && let Some((refuser, requested)) = self.admit(change, phase == Phase::Reserve)
        {
            if phase == Phase::Reserve {
                self.abort(change, Some(refuser));
            }
            return Err(refuser.refuse(requested));
        }
        match phase {
            Phase::Reserve => {}
            Phase::Abort => self.abort(change, None),
            Phase::Immediate | Phase::Commit => self.commit(change, mode, phase == Phase::Commit),
        }
        Ok(())
    }

    /// Returns the first tracker on the path that has no room, and the bytes that it was asked for. If
    /// this `reserves`, it does so in each tracker beneath that one.
    #[inline(never)]
    fn admit(&self, change: &Change, reserves: bool) -> Option<(&Node<D>, isize)> {
        let mut refuser: Option<(&Node<D>, isize)> = None;
        self.follow(change, |node, bytes| {
            let reserved: isize = node.reserved.load(Relaxed);
            let held: isize = node.account.count().wrapping_add(reserved);
            if has_wrapped(held) || bytes > node.account.limit() - held {
                unlikely();
                // A move adds nothing to the ancestors that it shares, so none of them refuses it.
                refuser = (bytes > 0).then_some((node, bytes));
                return false;
            }
            if reserves {
                node.reserved.store(reserved.wrapping_add(bytes), Relaxed);
            }
            true
        });
        refuser
    }

    /// Gives up the room that is reserved on the path, or on the part of it beneath `until`.
    #[inline(never)]
    fn abort(&self, change: &Change, until: Option<&Node<D>>) {
        self.follow(change, |node, bytes| {
            let is_beneath: bool = until.is_none_or(|until| !ptr::eq(node, until));
            is_beneath.then(|| node.unreserve(bytes)).is_some()
        });
    }

    /// Adds to each tracker's usage. If the bytes were reserved, that ends their reservation.
    #[inline(never)]
    fn commit(&self, change: &Change, mode: Mode, is_reserved: bool) {
        self.follow(change, |node, bytes| {
            if is_reserved {
                node.unreserve(bytes);
            } else if mode == Mode::Forced && node.passes_limit_with(bytes) {
                unlikely();
                node.account.count_overrun();
            }
            node.account.add_and_raise_peak(bytes);
            true
        });
    }

    /// See [`Form::credit`](super::Form::credit).
    #[inline(never)]
    pub(super) fn subtract(&self, owner: u32, bytes: isize, until: u32) {
        let retired: Option<isize> = self.records.bytes_of_retired(owner);
        let mut first: u32 = self.known(owner);
        // Compared as unsigned, a size that is too large for a count is left out too.
        if bytes as usize > reported(retired.unwrap_or_else(|| self.node(first).account.count())) {
            let count: usize = self.impossible_credits.load(Relaxed);
            return self.impossible_credits.store(count.wrapping_add(1), Relaxed);
        }
        if retired.is_some() {
            first = self.known(self.records.credit_retired(owner, bytes));
        }
        self.climb_to(first, until, |node| node.account.add(bytes.wrapping_neg()));
    }
}
