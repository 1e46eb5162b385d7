//! Connecting a batch's counter to its leases: folding it into them, and aiming it at a path.

use super::Own;
use super::budget::Span;
use super::counter::{Counter, Reading};
use super::lease::{Lease, Leases, Movement};
use super::seat::{Seat, Seats, Ticket};
use crate::sync::{empty, impl_empty, unlikely};

/// The leases that the count, or the lane, stands for.
pub struct Route {
    /// The leases on a tracker and its ancestors. Empty while it stands for nobody.
    pub seats: Seats,
    /// The lowest value that the edge allowed when it was last open.
    pub lowest: isize,
    /// The innermost tracker. It means nothing while `seats` is empty.
    pub ticket: Ticket,
}
impl_empty!([] Route { seats, lowest, ticket });

impl Route {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.seats != Seats::NONE
    }
}

/// What the counter counts for.
pub struct Focus {
    pub count: Route,
    pub lane: Route,
    /// The seats on those routes whose leases were recalled (B5). While there is one, the edges
    /// are closed.
    pub recalled: Seats,
    /// What a recall last folded. It is all 0 unless one has.
    folded: Reading,
}
impl_empty!([] Focus { count, lane, recalled, folded });

impl Focus {
    /// The leases that the counter may be holding bytes for.
    #[inline]
    pub fn seats(&self) -> Seats {
        self.count.seats | self.lane.seats
    }

    #[inline]
    fn count_movement(&self, now: Reading) -> Movement {
        let folded = self.folded;
        // A recall cannot reset a mark (B1), so one that it has seen says nothing new.
        let top = if now.mark > folded.mark { now.mark.max(now.count) } else { now.count };
        Movement { net: now.count - folded.count, top: top - folded.count }
    }

    /// Only a lease that the count stands for too can have risen before the lane's frees.
    #[inline]
    fn lane_movement(&self, seat: Seat, now: Reading) -> Movement {
        let folded = self.folded;
        let is_news = now.lane_mark > folded.lane_mark.max(folded.mark + folded.lane);
        let has_risen = is_news && self.count.seats.contains(seat);
        let top = if has_risen { now.lane_mark - folded.count - folded.lane } else { 0 };
        Movement { net: now.lane - folded.lane, top }
    }

    /// What a fold would add to the lease in `seat`.
    pub fn unfolded(&self, seat: Seat, now: Reading) -> Movement {
        let on = |route: &Route, it| if route.seats.contains(seat) { it } else { Movement::NONE };
        on(&self.lane, self.lane_movement(seat, now))
            .then(on(&self.count, self.count_movement(now)))
    }

    /// How much the owner could have freed of the tracker in `seat` since a recall's fold (B5).
    pub fn unseen_frees(&self, seat: Seat) -> isize {
        let on = |route: &Route, folded: isize| {
            if route.seats.contains(seat) { (folded - route.lowest).max(0) } else { 0 }
        };
        on(&self.count, self.folded.count) + on(&self.lane, self.folded.lane)
    }

    /// Notes that a recall's fold has seen every free that will not go on to the lock (B6).
    pub fn rule_out_unseen_frees(&mut self) {
        (self.count.lowest, self.lane.lowest) = (self.folded.count, self.folded.lane);
    }

    /// Whether the counter holds a free that no lease stands behind. It can when the slot that it
    /// counted for has been reused.
    pub fn has_stray_free(&self, now: Reading) -> bool {
        (!self.count.is_open() && now.count != self.folded.count)
            || (!self.lane.is_open() && now.lane != self.folded.lane)
    }
}

impl Leases {
    /// Moves the lease of `ticket`, and those above it.
    #[inline(always)]
    pub fn move_along(&mut self, mut ticket: Ticket, by: impl Fn(&Focus, Seat) -> Movement) {
        while !ticket.seat().is_root() {
            let movement = by(&self.focus, ticket.seat());
            let lease = self.at_mut(ticket.seat());
            lease.shift(movement);
            ticket = lease.parent;
        }
        let movement = by(&self.focus, Seat::ROOT);
        self.at_mut(Seat::ROOT).shift(movement);
    }

    #[inline(always)]
    pub fn fold_lane(&mut self, now: Reading) {
        self.move_along(self.focus.lane.ticket, |focus, seat| focus.lane_movement(seat, now));
    }

    /// Adds what the counter has counted to each lease that it stands for.
    #[inline]
    pub fn fold(&mut self, counter: &Counter) {
        let now = counter.read();
        if self.focus.lane.is_open() {
            self.fold_lane(now);
            (self.focus.folded.lane, self.focus.folded.lane_mark) = (now.lane, now.lane_mark);
        }
        if self.focus.count.is_open() {
            let movement = self.focus.count_movement(now);
            self.move_along(self.focus.count.ticket, |_, _| movement);
            (self.focus.folded.count, self.focus.folded.mark) = (now.count, now.mark);
        }
    }

    /// Folds the counter and starts it again from 0 with no lane, as only the owner may (B1).
    #[inline]
    pub fn fold_and_reset(&mut self, counter: &Counter) {
        self.fold(counter);
        counter.reset();
        counter.reset_lane();
        (self.focus.lane.seats, self.focus.folded) = (Seats::NONE, empty!());
    }

    /// Has a counter at 0 count for `target`, which has a lease, with its edges as far out as B2
    /// allows. Returns false, and changes nothing, if an ancestor has no lease.
    #[inline(always)]
    pub fn aim(&mut self, own: Own<'_>, target: Ticket) -> bool {
        let (mut lowest, mut highest) = (isize::MIN, isize::MAX);
        let (mut seat, mut seats) = (target.seat(), Seats::ROOT);
        let mut narrow = |lease: &Lease, covered: Span| {
            let pending = lease.pending;
            lowest = lowest.max(-lease.refund - pending).max(covered.least - pending);
            highest = highest.min(lease.allowance - pending).min(covered.most - pending);
        };
        narrow(self.at(Seat::ROOT), self.share.covered_for_root);
        while !seat.is_root() {
            let lease = self.at(seat);
            narrow(lease, self.share.covered);
            seats.insert(seat);
            seat = lease.parent.seat();
            if self.at(seat).ticket != lease.parent {
                return false;
            }
        }
        self.focus.count = Route { seats, lowest, ticket: target };
        own.counter.open(target.slot(), lowest, highest);
        own.context.set_gates(Some(target.slot()));
        if seats.meets(self.watched) {
            unlikely();
            own.context.charge_gate.set(None);
            if self.is_sampled {
                own.context.free_gate.set(None);
            }
        }
        true
    }

    #[inline]
    pub fn aim_at_nobody(&mut self, own: Own<'_>) {
        self.focus.count.seats = Seats::NONE;
        own.counter.drop_focus();
        own.context.set_gates(None);
    }
}
