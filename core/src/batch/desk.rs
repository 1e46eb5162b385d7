//! The slow path: a batch in its owner's hands, under its lock.

use core::mem;

use super::lease::Leases;
use super::seat::{Seat, Seats, Ticket};
use super::{Books, Held, LevelOf, Own, Tables};
use crate::platform::Platform;
use crate::tree::{Change, Entry};

/// The owner's locked batch, with the counter folded into the leases and at 0.
/// [`Desk::finish`] must follow, to set the edges for what the leases then hold.
pub struct Desk<'b, P: Platform, S: Tables> {
    books: &'b Books<P, S>,
    own: Own<'b>,
    leases: Held<'b>,
    /// A lease has left the range that the batch's contribution covers.
    drifted: bool,
    /// What the counter is to count for.
    target: Option<Ticket>,
}

impl<'b, P: Platform, S: Tables> Desk<'b, P, S> {
    #[inline]
    pub(super) fn open(books: &'b Books<P, S>, own: Own<'b>) -> Self {
        Self::with_lock(books, own, own.lock::<P>())
    }

    #[inline]
    pub(super) fn with_lock(books: &'b Books<P, S>, own: Own<'b>, leases: Held<'b>) -> Self {
        let target = leases.focus.count.is_open().then_some(leases.focus.count.ticket);
        let mut desk = Self { books, own, leases, drifted: false, target };
        desk.leases.fold_and_reset(&own.counter);
        // Nothing of the owner's can be in flight now, so recalled leases can end (B5).
        for seat in mem::replace(&mut desk.leases.focus.recalled, Seats::NONE) {
            if desk.leases.taken.contains(seat) {
                books.settle(&mut desk.leases, seat);
            }
        }
        desk
    }

    /// Widens or publishes those of these leases that a free has taken out of their windows (B6).
    pub fn restore_windows(&mut self, seats: Seats) {
        for seat in seats {
            // The free is counted, so only a lease keeps its tracker's slot from reuse (T3).
            if self.leases.taken.contains(seat) {
                let level = self.books.tree.level(self.leases.at(seat).ticket.slot());
                if self.make_room(level, 0, false, false) {
                    self.record(level, 0);
                }
            }
        }
    }

    /// Applies `change`. With `reserved`, [`Books::grant`] already holds room for it. With
    /// `refocus`, its tracker becomes the focus, as it does where there is none.
    #[inline(always)]
    pub fn apply(&mut self, change: Change, reserved: bool, refocus: bool) {
        let refocus = refocus || !self.leases.focus.count.is_open();
        self.note_use(change.slot, refocus);
        for (level, bytes) in self.books.tree.steps(change) {
            if self.make_room(level, bytes, reserved, refocus) {
                self.record(level, bytes);
            }
        }
    }

    /// Makes the tracker's lease quick to find, and with `refocus` makes it the focus.
    #[inline]
    pub fn note_use(&mut self, slot: u32, refocus: bool) {
        let ticket = Ticket::of(self.books.tree.level(slot));
        self.leases.hint(ticket);
        if refocus {
            self.target = Some(ticket);
        }
    }

    /// Adds to a lease that covers `bytes`.
    #[inline]
    pub fn record(&mut self, level: LevelOf<'_, S>, bytes: isize) {
        let lease = self.leases.at_mut(Ticket::of(level).seat());
        lease.record(bytes);
        let pending = lease.pending;
        self.drifted |= !self.leases.share.covered.contains(pending);
    }

    /// Returns true once the lease on `level` covers `bytes`. Where none can, publishes them.
    #[inline]
    fn make_room(
        &mut self,
        level: LevelOf<'_, S>,
        bytes: isize,
        reserved: bool,
        may_evict_focus: bool,
    ) -> bool {
        if let Some(seat) = self.leases.find(level) {
            let lease = self.leases.at_mut(seat);
            if reserved && lease.allowance.wrapping_add(bytes) <= level.node.cap() {
                lease.allowance += bytes;
                return true;
            }
            if !reserved && lease.covers(bytes) {
                return true;
            }
        }
        self.visit_tracker(level, bytes, reserved, may_evict_focus)
    }

    #[inline(never)]
    fn visit_tracker(
        &mut self,
        level: LevelOf<'_, S>,
        bytes: isize,
        reserved: bool,
        may_evict_focus: bool,
    ) -> bool {
        let seat = Ticket::of(level).seat();
        let is_blocked = self.leases.focus.count.seats.contains(seat)
            && !may_evict_focus
            && self.leases.find(level).is_none();
        let may_lease = !reserved && !is_blocked;
        if may_lease {
            self.books.clear_seat(&mut self.leases, level);
        }
        let mut entry = self.books.tree.lock(level.node);
        if may_lease && self.leases.widen(level, &mut entry, bytes, true) {
            return true;
        }
        // What was deferred earlier goes first, so that the peak sees things in order.
        let ended = self.leases.find(level).map(|seat| self.leases.settle(seat, &mut entry));
        entry.post(bytes, reserved);
        // A lease that was only full starts again, which spares the next operation a visit.
        if may_lease && ended.is_some() {
            self.leases.widen(level, &mut entry, 0, true);
        }
        false
    }

    /// Proves by the lease on `level`, widened if need be, that `bytes` more fit. Failing that, it
    /// ends the lease, so that this batch adds no doubt, and returns the tracker to be asked.
    pub fn prove_fit<'t>(
        &mut self,
        level: LevelOf<'t, S>,
        bytes: isize,
    ) -> Result<(), Entry<'t, S::Extras>> {
        let covered =
            self.leases.find(level).is_some_and(|seat| self.leases.at(seat).covers(bytes));
        if covered && !level.node.is_overdrawn() {
            return Ok(());
        }
        self.books.clear_seat(&mut self.leases, level);
        let mut entry = self.books.tree.lock(level.node);
        if self.leases.widen(level, &mut entry, bytes, false) {
            return Ok(());
        }
        if let Some(seat) = self.leases.find(level) {
            self.leases.settle(seat, &mut entry);
        }
        Err(entry)
    }

    /// Turns part of an allowance into a reservation, which the caller carries and no recall can
    /// take. The tracker's `held` includes both, so it does not change.
    pub fn carry(&mut self, level: LevelOf<'_, S>, bytes: isize) {
        self.leases.at_mut(Ticket::of(level).seat()).allowance -= bytes;
    }

    /// Ends the lease on `level`, if there is one.
    #[inline]
    pub fn settle(&mut self, level: LevelOf<'_, S>) {
        if let Some(seat) = self.leases.find(level) {
            self.leases.settle(seat, &mut self.books.tree.lock(level.node));
        }
    }

    /// Updates the per-CPU budget and sets the edges. Returns the lock.
    #[inline]
    pub fn finish(mut self) -> Held<'b> {
        let leases = &mut *self.leases;
        self.books.keep_within_budget(leases, self.drifted);
        let target = self.target.filter(|target| leases.at(target.seat()).ticket == *target);
        if !target.is_some_and(|target| leases.aim(self.own, target)) {
            leases.aim_at_nobody(self.own);
        }
        self.leases
    }
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// Publishes a lease and ends it. Its batch's counter has nothing in flight for it.
    pub(super) fn settle(&self, leases: &mut Leases, seat: Seat) {
        let node = self.tree.node(leases.at(seat).ticket.slot());
        leases.settle(seat, &mut self.tree.lock(node));
    }

    /// Ends another tracker's lease in the seat of `level`.
    #[inline]
    fn clear_seat(&self, leases: &mut Leases, level: LevelOf<'_, S>) {
        let ticket = Ticket::of(level);
        if ![ticket, Ticket::NONE].contains(&leases.at(ticket.seat()).ticket) {
            self.settle(leases, ticket.seat());
        }
    }

    /// Takes or widens the lease on `level` for `bytes` that cannot be refused, whoever had its
    /// seat. Returns whether the tracker allowed that.
    #[inline(always)]
    pub(super) fn take_lease(
        &self,
        leases: &mut Leases,
        level: LevelOf<'_, S>,
        bytes: isize,
    ) -> bool {
        self.clear_seat(leases, level);
        leases.widen(level, &mut self.tree.lock(level.node), bytes, true)
    }

    /// Brings the batch's contribution up to date if the root's lease has left the range that it
    /// covers, or another lease has `drifted` out of it.
    #[inline]
    pub(super) fn keep_within_budget(&self, leases: &mut Leases, drifted: bool) {
        let root = leases.at(Seat::ROOT).pending;
        if (drifted || !leases.share.covered_for_root.contains(root)) && !self.contribute(leases) {
            self.settle_all(leases);
        }
    }

    pub(super) fn settle_all(&self, leases: &mut Leases) {
        for seat in leases.taken {
            self.settle(leases, seat);
        }
        self.withdraw(&mut leases.share);
    }
}
