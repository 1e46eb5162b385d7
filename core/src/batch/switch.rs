//! What a batch does when its context changes scope.

use super::desk::Desk;
use super::lease::Leases;
use super::seat::{Seats, Ticket};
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
            Some(batch) if left == next => drop(self.lock_noticing_recalls(batch)),
            Some(batch) => self.switch_batch(batch, left, next),
            None => {}
        }
    }

    #[inline(never)]
    fn switch_batch(&self, batch: &Batch, left: u32, next: u32) {
        let (mut leases, counter) = (self.lock_noticing_recalls(batch), &batch.counter);
        if leases.focus.path == Seats::NONE {
            leases.fold_and_reset(counter);
        } else {
            leases.add_to_path(counter.count(), counter.mark());
            counter.reset();
        }
        let left = self.tree.level(left);
        if left.slot != ROOT
            && let Some(seat) = leases.find(left)
        {
            let lease = leases.at_mut(seat);
            let top = left.node.used().wrapping_add(lease.high);
            if lease.pending == 0 && top <= left.node.peak() && top <= left.node.bound() {
                lease.high = 0;
            } else {
                lease.publish_and_stay(&mut self.tree.lock(left.node));
            }
        }
        leases.aim(counter, Ticket::of(self.tree.level(next)), self.is_sampled());
    }

    /// A forced charge that overlapped a recall counts from here on (promise 3).
    #[inline]
    pub fn notice_recalls(&self, context: &Context) {
        self.switch(context, ROOT, ROOT);
    }

    /// Takes the batch's lock at a moment when none of its leases is recalled.
    #[inline(always)]
    fn lock_noticing_recalls<'b>(&'b self, batch: &'b Batch) -> Guard<'b, Leases> {
        let leases = batch.leases.lock(P::relax);
        if leases.focus.recalled == Seats::NONE { leases } else { self.end_recalls(batch, leases) }
    }

    #[cold]
    fn end_recalls<'b>(&'b self, batch: &'b Batch, leases: Guard<'b, Leases>) -> Guard<'b, Leases> {
        Desk::with_lock(self, batch, leases).finish()
    }
}
