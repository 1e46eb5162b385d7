//! The slow path: a batch in its owner's hands, under its lock.

use super::counter::Counter;
use super::lease::Leases;
use super::seat::{Seat, Seats, Ticket};
use super::{Batch, Books, LevelOf, Tables};
use crate::platform::Platform;
use crate::sync::Guard;
use crate::tree::{Change, Entry};

/// The owner's locked batch, with the counter folded into the leases and at 0.
/// [`Desk::finish`] must follow, to set the edges for what the leases then hold.
pub struct Desk<'b, P: Platform, S: Tables> {
    books: &'b Books<P, S>,
    counter: &'b Counter,
    leases: Guard<'b, Leases>,
    /// A lease has left the range that the batch's contribution covers.
    drifted: bool,
    /// What the counter is to count for.
    target: Option<Ticket>,
}

impl<'b, P: Platform, S: Tables> Desk<'b, P, S> {
    #[inline]
    pub fn open(books: &'b Books<P, S>, batch: &'b Batch) -> Self {
        Self::with_lock(books, batch, batch.leases.lock(P::relax))
    }

    #[inline]
    pub fn with_lock(books: &'b Books<P, S>, batch: &'b Batch, leases: Guard<'b, Leases>) -> Self {
        let target = (leases.focus.path != Seats::NONE).then_some(leases.focus.ticket);
        let mut desk = Self { books, counter: &batch.counter, leases, drifted: false, target };
        desk.leases.fold_and_reset(desk.counter);
        // Nothing of the owner's can be in flight now, so recalled leases can end (B5).
        for seat in desk.leases.focus.recalled {
            books.settle(&mut desk.leases, seat);
        }
        desk
    }

    /// Applies `change`. With `reserved`, [`Books::grant`] already holds room for it. With
    /// `refocus`, its tracker becomes the focus, as it does where there is none.
    #[inline(always)]
    pub fn apply(&mut self, change: Change, reserved: bool, refocus: bool) {
        let refocus = refocus || self.leases.focus.path == Seats::NONE;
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
        let may_lease = !reserved && self.clear_seat(level, may_evict_focus);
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

    /// Ends another tracker's lease in the seat of `level`. Returns whether `level` may sit there.
    #[inline]
    fn clear_seat(&mut self, level: LevelOf<'_, S>, may_evict_focus: bool) -> bool {
        let ticket = Ticket::of(level);
        let seat = ticket.seat();
        if ![ticket, Ticket::NONE].contains(&self.leases.at(seat).ticket) {
            if self.leases.focus.path.contains(seat) && !may_evict_focus {
                return false;
            }
            self.books.settle(&mut self.leases, seat);
        }
        true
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
        self.clear_seat(level, true);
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
    pub fn finish(mut self) -> Guard<'b, Leases> {
        let leases = &mut *self.leases;
        let root = leases.at(Seat::ROOT).pending;
        if (self.drifted || !leases.share.covered_for_root.contains(root))
            && !self.books.contribute(leases)
        {
            self.books.settle_all(leases);
        }
        let target = self.target.filter(|target| leases.at(target.seat()).ticket == *target);
        leases.aim(self.counter, target, self.books.is_sampled());
        self.leases
    }
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// Publishes a lease and ends it. Its batch's counter has nothing in flight for it.
    pub(super) fn settle(&self, leases: &mut Leases, seat: Seat) {
        let node = self.tree.node(leases.at(seat).ticket.slot());
        leases.settle(seat, &mut self.tree.lock(node));
    }

    pub(super) fn settle_all(&self, leases: &mut Leases) {
        for seat in leases.taken {
            self.settle(leases, seat);
        }
        self.withdraw(&mut leases.share);
    }
}
