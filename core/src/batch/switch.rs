//! What a batch does when its context changes scope.

use super::desk::Desk;
use super::lease::Leases;
use super::seat::Seats;
use super::{Batch, Books, Tables};
use crate::platform::{Context, Platform};
use crate::sync::Guard;
use crate::tree::ROOT;

impl<P: Platform, S: Tables> Books<P, S> {
    /// Publishes what this context defers for `left`, so that the next thread to enter that scope
    /// starts from the truth (promise 6), and aims the counter at `next`.
    ///
    /// Every lease stays, so coming back is cheap, and the root's cache line is not written.
    #[inline]
    pub fn switch(&self, context: &Context, left: u32, next: u32) {
        match self.batch(context) {
            Some(batch) if left == next => {
                drop(self.noticing_recalls(batch, batch.leases.lock(P::relax)))
            }
            Some(batch) => self.switch_batch(batch, left, next),
            None => {}
        }
    }

    #[inline(never)]
    fn switch_batch(&self, batch: &Batch, left: u32, next: u32) {
        let (mut leases, counter) = (batch.leases.lock(P::relax), &batch.counter);
        let focus = &leases.focus;
        if focus.recalled != Seats::NONE || focus.path == Seats::NONE || focus.ticket.slot() != left
        {
            return self.switch_slowly(batch, leases, left, next);
        }
        let seat = focus.ticket.seat();
        leases.add_to_path(counter.count(), counter.mark());
        counter.reset();
        if left != ROOT && !leases.at_mut(seat).drop_if_no_news(self.tree.node(left)) {
            return self.publish_and_aim(batch, leases, left, next);
        }
        let target = leases.recent(next);
        leases.aim(counter, target, self.is_sampled());
    }

    #[inline(never)]
    fn switch_slowly<'b>(
        &'b self,
        batch: &'b Batch,
        leases: Guard<'b, Leases>,
        left: u32,
        next: u32,
    ) {
        let mut leases = self.noticing_recalls(batch, leases);
        leases.fold_and_reset(&batch.counter);
        self.publish_and_aim(batch, leases, left, next);
    }

    #[inline(never)]
    fn publish_and_aim(&self, batch: &Batch, mut leases: Guard<'_, Leases>, left: u32, next: u32) {
        let left = self.tree.level(left);
        if let Some(seat) = leases.find(left).filter(|_| left.slot != ROOT) {
            leases.at_mut(seat).publish_and_stay(&mut self.tree.lock(left.node));
        }
        let target = leases.recent(next);
        leases.aim(&batch.counter, target, self.is_sampled());
    }

    /// A forced charge that overlapped a recall counts from here on (promise 3).
    #[inline]
    pub fn notice_recalls(&self, context: &Context) {
        self.switch(context, ROOT, ROOT);
    }

    /// Ends the leases that were recalled, if there are any.
    #[inline(never)]
    fn noticing_recalls<'b>(
        &'b self,
        batch: &'b Batch,
        leases: Guard<'b, Leases>,
    ) -> Guard<'b, Leases> {
        if leases.focus.recalled == Seats::NONE {
            leases
        } else {
            Desk::with_lock(self, batch, leases).finish()
        }
    }
}
