//! What a batch does when its context changes scope.

use super::desk::Desk;
use super::lease::Movement;
use super::seat::{Seat, Seats, Ticket};
use super::{Books, Held, Own, Tables};
use crate::platform::{Context, Platform};
use crate::tree::ROOT;

impl<P: Platform, S: Tables> Books<P, S> {
    /// Publishes what this context defers for `left`, so that the next thread to enter that scope
    /// starts from the truth (promise 6), and aims the counter at `next`.
    ///
    /// Every lease stays, so coming back is cheap, and the root's cache line is not written.
    #[inline(always)]
    pub fn switch(&self, context: &Context, left: u32, next: u32) {
        match self.batch(context) {
            Some(own) if left == next => self.notice_own_recalls(own),
            Some(own) => self.leave(own, left, next),
            None => {}
        }
    }

    #[inline(never)]
    fn leave(&self, own: Own<'_>, left: u32, next: u32) {
        let (mut leases, counter) = (own.lock::<P>(), &own.counter);
        let focus = &leases.focus;
        // The usual case is that the count is for `left`, and is all that there is to fold.
        if focus.recalled | focus.lane.seats != Seats::NONE || !counter.is_for(left) {
            return self.leave_slowly(own, leases, left, next);
        }
        let ticket = focus.count.ticket;
        let movement = Movement { net: counter.count(), top: counter.mark() };
        counter.reset();
        if left == ROOT {
            leases.at_mut(Seat::ROOT).shift(movement);
        } else {
            let parent = leases.at(ticket.seat()).parent;
            leases.move_along(parent, |_, _| movement);
            let lease = leases.at_mut(ticket.seat());
            lease.shift(movement);
            if !lease.drop_if_no_news(self.tree.node(left)) {
                return self.publish_and_aim(own, leases, ticket, next);
            }
        }
        self.aim_at_scope(own, leases, next);
    }

    #[inline(never)]
    fn leave_slowly<'b>(&'b self, own: Own<'b>, leases: Held<'b>, left: u32, next: u32) {
        let mut leases = self.noticing_recalls(own, leases);
        leases.fold_and_reset(&own.counter);
        let left = self.tree.level(left);
        if left.slot != ROOT && leases.find(left).is_some() {
            return self.publish_and_aim(own, leases, Ticket::of(left), next);
        }
        self.aim_at_scope(own, leases, next);
    }

    #[inline(never)]
    fn publish_and_aim(&self, own: Own<'_>, mut leases: Held<'_>, left: Ticket, next: u32) {
        let node = self.tree.node(left.slot());
        leases.at_mut(left.seat()).publish_and_stay(&mut self.tree.lock(node));
        self.aim_at_scope(own, leases, next);
    }

    #[inline(never)]
    fn aim_at_scope(&self, own: Own<'_>, mut leases: Held<'_>, next: u32) {
        if !leases.recent(next).is_some_and(|target| leases.aim(own, target)) {
            self.lease_and_aim(own, leases, next);
        }
    }

    /// Taking the leases now spares the scope's first charge a turn of the lock.
    #[inline(never)]
    fn lease_and_aim(&self, own: Own<'_>, mut leases: Held<'_>, next: u32) {
        // A recall may have published the root's lease since the batch last contributed.
        self.keep_within_budget(&mut leases, false);
        let mut target = None;
        for level in self.tree.path(next) {
            if leases.find(level).is_none() && !self.take_lease(&mut leases, level, 0) {
                break;
            }
            let target = *target.get_or_insert(Ticket::of(level));
            // The ancestors' leases are usually there, and then the first attempt succeeds.
            if leases.aim(own, target) {
                return leases.hint(target);
            }
        }
        leases.aim_at_nobody(own);
    }

    /// A forced charge that overlapped a recall counts from here on (promise 3).
    #[inline]
    pub fn notice_recalls(&self, context: &Context) {
        self.switch(context, ROOT, ROOT);
    }

    #[inline(never)]
    fn notice_own_recalls(&self, own: Own<'_>) {
        drop(self.noticing_recalls(own, own.lock::<P>()));
    }

    /// Ends the leases that were recalled, if there are any.
    #[inline]
    fn noticing_recalls<'b>(&'b self, own: Own<'b>, leases: Held<'b>) -> Held<'b> {
        if leases.focus.recalled == Seats::NONE { leases } else { self.reopen(own, leases) }
    }

    #[cold]
    fn reopen<'b>(&'b self, own: Own<'b>, leases: Held<'b>) -> Held<'b> {
        Desk::with_lock(self, own, leases).finish()
    }
}
