//! Connecting a batch's counter to its leases: folding it into them, and aiming it at a path.

use super::budget::Span;
use super::counter::Counter;
use super::lease::{Lease, Leases};
use super::seat::{Seat, Seats, Ticket};
use crate::sync::impl_empty;

/// After this many foreign frees with nothing between, moving the focus costs less than going on.
const LONG_RUN: u32 = 8;

/// What the counter counts for.
pub struct Focus {
    /// The innermost tracker. It means nothing while `path` is empty.
    pub ticket: Ticket,
    /// The leases on that tracker and its ancestors. Empty while the counter counts for nobody.
    pub path: Seats,
    /// The leases on that path that were recalled (B5).
    pub recalled: Seats,
    /// The lowest count that the edges allowed when they were last open.
    pub lowest: isize,
    /// How many foreign frees have come in a row, and the count that they all saw.
    run: u32,
    count_during_run: isize,
    /// The count and the mark that a recall last folded. They are 0 unless one has.
    folded_count: isize,
    folded_mark: isize,
}
impl_empty!([] Focus { ticket, path, recalled, lowest, run, count_during_run, folded_count, folded_mark });

impl Focus {
    /// Notes a foreign free, and says whether the focus should move to its owner.
    #[inline(always)]
    pub fn is_in_long_run(&mut self, count: isize) -> bool {
        self.run = if count == self.count_during_run { self.run % LONG_RUN + 1 } else { 0 };
        self.count_during_run = count;
        self.run == LONG_RUN
    }

    /// How far a count and mark have moved since the last fold: by now, and at their highest.
    #[inline]
    pub fn unfolded(&self, count: isize, mark: isize) -> (isize, isize) {
        // A recall cannot reset the mark (B1), so one that it has seen says nothing new.
        let top = if mark > self.folded_mark { mark.max(count) } else { count };
        (count - self.folded_count, top - self.folded_count)
    }
}

impl Leases {
    /// Adds `moved`, which was as much as `top` on the way, to each lease on a path that is not
    /// empty.
    #[inline(always)]
    pub fn add_to_path(&mut self, moved: isize, top: isize) {
        let mut ticket = self.focus.ticket;
        while ticket != Ticket::NONE {
            let lease = self.at_mut(ticket.seat());
            if lease.pending + top > lease.high {
                lease.high = lease.pending + top;
            }
            lease.pending += moved;
            ticket = lease.parent;
        }
    }

    /// Adds what the counter has counted to each lease on its path, and returns the count.
    #[inline]
    pub fn fold(&mut self, counter: &Counter) -> isize {
        let (count, mark) = (counter.count(), counter.mark());
        if self.focus.path != Seats::NONE {
            let (moved, top) = self.focus.unfolded(count, mark);
            self.add_to_path(moved, top);
        }
        (self.focus.folded_count, self.focus.folded_mark) = (count, mark);
        count
    }

    /// Folds the counter and starts it again from 0, which only the owner may do (B1).
    #[inline]
    pub fn fold_and_reset(&mut self, counter: &Counter) {
        self.fold(counter);
        counter.reset();
        (self.focus.folded_count, self.focus.folded_mark) = (0, 0);
    }

    /// Has a counter at 0 count for `target`, which has a lease, with its edges as far out as B2
    /// allows. If an ancestor has none, the counter counts for nobody.
    #[inline(always)]
    pub fn aim(&mut self, counter: &Counter, target: Option<Ticket>, sampled: bool) {
        let Some(target) = target else { return self.aim_at_nobody(counter) };
        let (mut lowest, mut highest) = (isize::MIN, isize::MAX);
        let (mut seat, mut path, mut inline) = (target.seat(), Seats::NONE, !sampled);
        let mut lease = self.at(seat);
        let mut narrow = |lease: &Lease, covered: Span| {
            lowest = lowest.max((-lease.refund).max(covered.least) - lease.pending);
            highest = highest.min(lease.allowance.min(covered.most) - lease.pending);
            inline &= lease.allows_inline;
        };
        while lease.parent != Ticket::NONE {
            narrow(lease, self.share.covered);
            path.insert(seat);
            let parent = lease.parent;
            seat = parent.seat();
            lease = self.at(seat);
            if lease.ticket != parent {
                return self.aim_at_nobody(counter);
            }
        }
        narrow(lease, self.share.covered_for_root);
        path.insert(Seat::ROOT);
        (self.focus.ticket, self.focus.path, self.focus.lowest) = (target, path, lowest);
        counter.set_focus(target.slot(), inline, !sampled);
        counter.open(lowest, highest);
    }

    #[inline(always)]
    fn aim_at_nobody(&mut self, counter: &Counter) {
        self.focus.path = Seats::NONE;
        counter.close();
    }

    /// Takes a free of another tracker's block out of the leases on its path, and leaves the open
    /// counter running. Returns the first slot that this could not be done for, if any.
    #[inline(always)]
    pub fn credit_beside(&mut self, counter: &Counter, owner: u32, bytes: isize) -> Option<u32> {
        // The root, at least, is on both paths. So the counter may fall that much less.
        let (lowest, path, mark) = (self.focus.lowest + bytes, self.focus.path, counter.mark());
        let is_open = self.focus.recalled == Seats::NONE && path != Seats::NONE;
        let Some(mut ticket) = self.recent(owner).filter(|_| is_open && counter.count() >= lowest)
        else {
            return Some(owner);
        };
        self.focus.lowest = lowest;
        counter.set_lowest(lowest);
        let least = self.share.covered.least;
        loop {
            let lease = self.at_mut(ticket.seat());
            let pending = lease.pending - bytes;
            if lease.ticket != ticket || pending < -lease.refund || pending < least {
                return Some(ticket.slot());
            }
            // The mark was reached before this free (promise 6). It can stay as it is, since the
            // same count stands for less from now on.
            if lease.pending + mark > lease.high && path.contains(ticket.seat()) {
                lease.high = lease.pending + mark;
            }
            (lease.pending, ticket) = (pending, lease.parent);
            if ticket == Ticket::NONE {
                return None;
            }
        }
    }
}
