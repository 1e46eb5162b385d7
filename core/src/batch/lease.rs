//! Leases: a batch's right to defer bytes for one tracker, within a window.

use super::budget::Share;
use super::counter::INLINE_BELOW;
use super::focus::Focus;
use super::seat::{SEATS, Seat, Seats, Ticket};
use crate::sync::impl_empty;
use crate::tree::{CAPACITY, Entry, Extras, Full, Level, Node};

/// The window that a lease starts with near a limit. It doubles from there.
const FIRST_WINDOW: isize = 4 << 10;

/// Once the windows on a tracker add up to this much, they get no spare width. That keeps them
/// within the counters' range above the greatest usage, which 32-bit targets can come near.
const MOST_LENT: isize = (isize::MAX - CAPACITY) / 2;

/// The bytes that a batch defers for one tracker. A lease that is not taken has all amounts 0.
#[repr(align(64))]
pub struct Lease {
    /// The tracker, or [`Ticket::NONE`] if the lease is not taken.
    pub ticket: Ticket,
    pub parent: Ticket,
    /// Charges less frees that the tracker has not seen.
    pub pending: isize,
    /// The highest that `pending` has been (promise 6).
    pub high: isize,
    /// The window: `pending` may rise to `allowance`, and fall to `-refund` (B3). A reservation
    /// that was carried out of it can leave the allowance below 0.
    pub allowance: isize,
    pub refund: isize,
}
impl_empty!([] Lease { ticket, parent, pending, high, allowance, refund });

/// How far an amount has moved: by now, and at its highest.
#[derive(Clone, Copy)]
pub struct Movement {
    pub net: isize,
    pub top: isize,
}

impl Movement {
    pub const NONE: Self = Self { net: 0, top: 0 };

    /// This movement, followed by `next`.
    pub fn then(self, next: Self) -> Self {
        Self { net: self.net + next.net, top: self.top.max(self.net + next.top) }
    }
}

impl Lease {
    #[inline]
    pub fn covers(&self, bytes: isize) -> bool {
        (-self.refund..=self.allowance).contains(&self.pending.wrapping_add(bytes))
    }

    #[inline]
    pub fn record(&mut self, bytes: isize) {
        self.shift(Movement { net: bytes, top: bytes });
    }

    #[inline(always)]
    pub fn shift(&mut self, Movement { net, top }: Movement) {
        if self.pending + top > self.high {
            self.high = self.pending + top;
        }
        self.pending += net;
    }

    /// Widens the window to cover `bytes` more, if the tracker lets that much be deferred. Only
    /// a `forced` change may overdraw the tracker.
    fn widen<X: Extras>(
        &mut self,
        entry: &mut Entry<'_, X>,
        is_new: bool,
        bytes: isize,
        forced: bool,
    ) -> bool {
        let (cap, room) = (entry.node.cap(), entry.node.room());
        let Some(lending) = &mut entry.lending else { return false };
        let wanted = self.pending.wrapping_add(bytes);
        let shortfall = wanted.saturating_sub(self.allowance).max(0);
        let fits = shortfall <= room;
        if lending.frozen || lending.cooling > 0 || wanted.abs() > cap || !(fits || forced) {
            return false;
        }
        // Spare width saves visits to the tracker, but blurs its usage, and a request that falls
        // in the blur costs a recall. So each lease gets a share of the room that is left, and
        // where the limit has proved near, no more than it has shown a need for.
        let doubled = wanted.abs().max(FIRST_WINDOW);
        let spare = if fits {
            let share = (room - shortfall) / (4 + 2 * lending.leases as isize);
            if lending.cautious { share.min(doubled) } else { share }
        } else {
            doubled
        };
        let lent = entry.node.held().wrapping_sub(entry.node.used()).max(lending.refunds);
        let spare = if lent < MOST_LENT { spare } else { 0 };
        lending.leases += u32::from(is_new);
        if is_new || wanted < -self.refund {
            // Any refund beyond what was freed puts in doubt a request that is just too large.
            let freed = -wanted.min(0);
            let refund =
                cap.min(freed + if lending.cautious { spare.min(self.refund) } else { spare });
            lending.refunds += refund - self.refund;
            self.refund = refund;
        }
        if is_new || wanted > self.allowance {
            let allowance = cap.min(spare + wanted.max(0));
            entry.hold(allowance - self.allowance);
            self.allowance = allowance;
        }
        true
    }

    /// Publishes what is pending, and gives back the window except for `refund`.
    #[inline]
    pub fn publish<X: Extras>(&mut self, entry: &mut Entry<'_, X>, refund: isize) {
        self.publish_into(entry, 0, refund);
    }

    /// Forgets the high-water mark if publishing would change no figure of the tracker.
    #[inline(always)]
    pub fn drop_if_no_news<X: Extras>(&mut self, node: &Node<X>) -> bool {
        // The mark is within the allowance, so only an overdrawn tracker can have passed its limit.
        let no_news = self.pending == 0
            && node.used().wrapping_add(self.high) <= node.peak()
            && !node.is_overdrawn();
        if no_news {
            self.high = 0;
        }
        no_news
    }

    /// Publishes what is pending, and keeps as much of the window as lies within both its old
    /// edges and its old widths.
    #[inline]
    pub fn publish_and_stay<X: Extras>(&mut self, entry: &mut Entry<'_, X>) {
        let allowance = (self.allowance - self.pending).min(self.allowance.max(0));
        self.publish_into(entry, allowance, self.refund + self.pending.min(0));
    }

    #[inline]
    fn publish_into<X: Extras>(
        &mut self,
        entry: &mut Entry<'_, X>,
        allowance: isize,
        refund: isize,
    ) {
        entry.hold(self.pending + allowance - self.allowance);
        entry.spend(self.pending, self.high);
        if let Some(lending) = &mut entry.lending {
            lending.refunds += refund - self.refund;
            lending.settlements = lending.settlements.wrapping_add(1);
        }
        (self.pending, self.high, self.allowance, self.refund) = (0, 0, allowance, refund);
    }
}

/// What a batch keeps under its lock.
#[repr(C)]
pub struct Leases {
    pub taken: Seats,
    /// The leases whose trackers keep allocations off the fast path. Changing that recalls.
    pub watched: Seats,
    /// Whether the root had a sampler when its lease was taken, which keeps frees off it too.
    pub is_sampled: bool,
    pub focus: Focus,
    pub share: Share,
    /// Whether a context owns the batch, and if not, one more than the index of the next spare.
    pub in_use: bool,
    pub next_spare: u32,
    pub index: u32,
    /// For some slots, by their low bits, the seat that their lease had when it was last used.
    hints: [u8; SEATS],
    seats: [Lease; SEATS],
}
impl_empty!([] Leases { taken, watched, is_sampled, focus, share, in_use, next_spare, index, hints, seats });

impl Leases {
    #[inline(always)]
    pub fn at(&self, seat: Seat) -> &Lease {
        &self.seats[seat.index()]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, seat: Seat) -> &mut Lease {
        &mut self.seats[seat.index()]
    }

    /// The seat of this batch's lease on `level`, if it has one.
    #[inline(always)]
    pub fn find<X: Extras>(&self, level: Level<'_, X>) -> Option<Seat> {
        let ticket = Ticket::of(level);
        (self.at(ticket.seat()).ticket == ticket).then_some(ticket.seat())
    }

    /// Finds a lease without reading its tracker, whose cache line others write. It may miss one.
    #[inline(always)]
    pub fn recent(&self, slot: u32) -> Option<Ticket> {
        let ticket = self.at(Seat::at(self.hints[slot as usize % SEATS])).ticket;
        (ticket.slot() == slot && ticket != Ticket::NONE).then_some(ticket)
    }

    /// Lets [`Self::recent`] find this tracker's lease.
    #[inline]
    pub fn hint(&mut self, ticket: Ticket) {
        self.hints[ticket.slot() as usize % SEATS] = ticket.seat().index() as u8;
    }

    /// Widens the lease on `level`, or takes one in its empty seat. See [`Lease::widen`].
    #[inline]
    pub fn widen<X: Extras>(
        &mut self,
        level: Level<'_, X>,
        entry: &mut Entry<'_, X>,
        bytes: isize,
        forced: bool,
    ) -> bool {
        let ticket = Ticket::of(level);
        let lease = self.at_mut(ticket.seat());
        let is_new = lease.ticket == Ticket::NONE;
        let widened = lease.widen(entry, is_new, bytes, forced);
        if widened && is_new {
            (lease.ticket, lease.parent) = (ticket, Ticket::above(level));
            if !level.node.allows_inline(INLINE_BELOW) {
                self.watched.insert(ticket.seat());
            }
            if ticket.seat().is_root() {
                self.is_sampled = level.node.extras.full().is_some_and(Full::is_sampled);
            }
            self.taken.insert(ticket.seat());
        }
        widened
    }

    /// Publishes a lease and ends it.
    #[inline]
    pub fn settle<X: Extras>(&mut self, seat: Seat, entry: &mut Entry<'_, X>) {
        let lease = self.at_mut(seat);
        lease.publish(entry, 0);
        lease.ticket = Ticket::NONE;
        if let Some(lending) = &mut entry.lending {
            lending.leases -= 1;
        }
        self.taken.remove(seat);
        self.watched.remove(seat);
        for route in [&mut self.focus.count, &mut self.focus.lane] {
            if route.seats.contains(seat) {
                route.seats = Seats::NONE;
            }
        }
    }
}
