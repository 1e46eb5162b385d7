//! Connecting a batch's counter to its leases: folding it into them, and aiming it at a path.

use super::counter::Counter;
use super::lease::Leases;
use super::seat::{Seat, Seats, Ticket};
use crate::sync::impl_empty;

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
    /// The count and the mark that a recall last folded. They are 0 unless one has.
    folded_count: isize,
    folded_mark: isize,
}
impl_empty!([] Focus { ticket, path, recalled, lowest, folded_count, folded_mark });

impl Focus {
    /// Whether the edges are open: the counter has a path, and no recall has come by.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.recalled == Seats::NONE && self.path != Seats::NONE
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
            lease.high = lease.high.max(lease.pending + top);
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

    /// Has a counter at 0 count for `target`, with its edges as far out as B2 allows. If a tracker
    /// on that path has no lease, the counter counts for nobody.
    #[inline(always)]
    pub fn aim(&mut self, counter: &Counter, target: Ticket, sampled: bool) {
        let (covered, for_root) = (self.share.covered(), self.share.covered_for_root());
        let root = self.at(Seat::ROOT).pending;
        let (mut lowest, mut highest) = (for_root.start() - root, for_root.end() - root);
        let (mut ticket, mut path, mut inline) = (target, Seats::NONE, !sampled);
        while ticket != Ticket::NONE {
            let lease = self.at(ticket.seat());
            if lease.ticket != ticket {
                return self.aim_at_nobody(counter);
            }
            lowest = lowest.max((-lease.refund).max(*covered.start()) - lease.pending);
            highest = highest.min(lease.allowance.min(*covered.end()) - lease.pending);
            inline &= lease.allows_inline;
            path.insert(ticket.seat());
            ticket = lease.parent;
        }
        (self.focus.ticket, self.focus.path, self.focus.lowest) = (target, path, lowest);
        counter.set_focus(target.slot(), inline, !sampled);
        counter.open(lowest, highest);
    }

    #[inline(always)]
    pub fn aim_at_nobody(&mut self, counter: &Counter) {
        self.focus.path = Seats::NONE;
        counter.close();
    }

    /// Takes a free of another tracker's block out of the leases on its path, and leaves the open
    /// counter running. Returns the first tracker that this could not be done for, if any.
    #[inline(always)]
    pub fn credit_beside(&mut self, counter: &Counter, owner: Ticket, bytes: isize) -> Ticket {
        // The root, at least, is on both paths. So the counter may fall that much less.
        let (lowest, path, mark) = (self.focus.lowest + bytes, self.focus.path, counter.mark());
        if counter.count() < lowest {
            return owner;
        }
        self.focus.lowest = lowest;
        counter.set_lowest(lowest);
        let (mut ticket, least) = (owner, *self.share.covered().start());
        while ticket != Ticket::NONE {
            let lease = self.at_mut(ticket.seat());
            let pending = lease.pending - bytes;
            if lease.ticket != ticket || pending < -lease.refund || pending < least {
                break;
            }
            // The mark was reached before this free (promise 6). It can stay as it is, since the
            // same count stands for less from now on.
            if path.contains(ticket.seat()) {
                lease.high = lease.high.max(lease.pending + mark);
            }
            lease.pending = pending;
            ticket = lease.parent;
        }
        ticket
    }
}
