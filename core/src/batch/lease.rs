//! Leases: a batch's right to defer bytes for one tracker, within a window.

use super::budget::Share;
use super::counter::{Counter, INLINE_BELOW};
use crate::sync::impl_empty;
use crate::tree::{Entry, Extras, Level, MAX_DEPTH};

/// How many trackers of one depth a batch can hold leases on.
const WAYS: usize = if cfg!(loom) { 2 } else { 4 };
const SEATS: usize = WAYS * (MAX_DEPTH + 1);

/// The window that a lease starts with near a limit. It doubles from there.
const FIRST_WINDOW: isize = 4 << 10;

/// The place of a lease in a batch. It follows from the tracker, so finding a lease takes no
/// search, and the trackers of one path never compete for a place.
#[derive(Clone, Copy)]
pub struct Seat(usize);

impl Seat {
    pub const ROOT: Self = Self(0);

    #[inline]
    pub fn of<X: Extras>(level: Level<'_, X>) -> Self {
        Self(level.depth as usize * WAYS + level.slot as usize % WAYS)
    }
}

/// A set of seats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seats(u64);
impl_empty!([] Seats = Self::NONE);

impl Seats {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn contains(self, seat: Seat) -> bool {
        self.0 >> (seat.0 % SEATS) & 1 != 0
    }

    #[inline]
    pub fn insert(&mut self, seat: Seat) {
        self.0 |= 1 << (seat.0 % SEATS);
    }

    #[inline]
    pub fn remove(&mut self, seat: Seat) {
        self.0 &= !(1 << (seat.0 % SEATS));
    }
}

impl Iterator for Seats {
    type Item = Seat;

    #[inline]
    fn next(&mut self) -> Option<Seat> {
        let seat = (self.0 != 0).then(|| Seat(self.0.trailing_zeros() as usize))?;
        self.0 &= self.0 - 1;
        Some(seat)
    }
}

/// The bytes that a batch defers for one tracker. A lease that is not taken has all amounts 0.
pub struct Lease {
    pub slot: u32,
    /// Charges less frees that the tracker has not seen.
    pub pending: isize,
    /// The highest that `pending` has been (promise 6).
    pub high: isize,
    /// The window: `pending` may rise to `allowance`, and fall to `-refund` (B3).
    pub allowance: isize,
    pub refund: isize,
    /// Whether the tracker lets a global allocator take the fast path. Changing that recalls.
    pub allows_inline: bool,
}
impl_empty!([] Lease { slot, pending, high, allowance, refund, allows_inline });

impl Lease {
    #[inline]
    pub fn covers(&self, bytes: isize) -> bool {
        (-self.refund..=self.allowance).contains(&self.pending.wrapping_add(bytes))
    }

    #[inline]
    pub fn record(&mut self, bytes: isize) {
        self.pending += bytes;
        self.high = self.high.max(self.pending);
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
        lending.leases += u32::from(is_new);
        if is_new || wanted < -self.refund {
            let refund = cap.min(spare - wanted.min(0));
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
        entry.hold(self.pending - self.allowance);
        entry.spend(self.pending, self.high);
        if let Some(lending) = &mut entry.lending {
            lending.refunds += refund - self.refund;
            lending.settlements = lending.settlements.wrapping_add(1);
        }
        (self.pending, self.high, self.allowance, self.refund) = (0, 0, 0, refund);
    }
}

/// What a batch keeps under its lock.
#[repr(C)]
pub struct Leases {
    pub taken: Seats,
    /// The leases that the counter counts for. Empty once the owner has closed its edges.
    pub path: Seats,
    /// The leases on that path that were recalled (B5).
    pub recalled: Seats,
    /// The counter's count and mark when a recall last folded them into the leases.
    folded_count: isize,
    folded_mark: isize,
    /// The lowest count that the edges allowed when they were last opened.
    pub lowest: isize,
    pub share: Share,
    seats: [Lease; SEATS],
    /// Whether a context owns the batch, and if not, one more than the index of the next spare.
    pub in_use: bool,
    pub next_spare: u32,
    pub index: u32,
}
impl_empty!([] Leases {
    taken, path, recalled, folded_count, folded_mark, lowest, share, seats, in_use, next_spare,
    index
});

impl Leases {
    #[inline]
    pub fn at(&self, seat: Seat) -> &Lease {
        &self.seats[seat.0 % SEATS]
    }

    #[inline]
    pub fn at_mut(&mut self, seat: Seat) -> &mut Lease {
        &mut self.seats[seat.0 % SEATS]
    }

    /// The seat of this batch's lease on `level`, if it has one.
    #[inline]
    pub fn find<X: Extras>(&self, level: Level<'_, X>) -> Option<Seat> {
        let seat = Seat::of(level);
        (self.taken.contains(seat) && self.at(seat).slot == level.slot).then_some(seat)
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
        let seat = Seat::of(level);
        let is_new = !self.taken.contains(seat);
        let lease = self.at_mut(seat);
        let widened = lease.widen(entry, is_new, bytes, forced);
        if widened && is_new {
            (lease.slot, lease.allows_inline) =
                (level.slot, level.node.allows_inline(INLINE_BELOW));
            self.taken.insert(seat);
        }
        widened
    }

    /// Publishes a lease and ends it.
    #[inline]
    pub fn settle<X: Extras>(&mut self, seat: Seat, entry: &mut Entry<'_, X>) {
        self.at_mut(seat).publish(entry, 0);
        if let Some(lending) = &mut entry.lending {
            lending.leases -= 1;
        }
        self.taken.remove(seat);
        self.recalled.remove(seat);
        if self.path.contains(seat) {
            self.path = Seats::NONE;
        }
    }

    /// How far a count and mark have moved since the last fold: by now, and at their highest.
    #[inline]
    pub fn unfolded(&self, count: isize, mark: isize) -> (isize, isize) {
        // A recall cannot reset the mark (B1), so one that it has seen says nothing new.
        let top = if mark > self.folded_mark { mark.max(count) } else { count };
        (count - self.folded_count, top - self.folded_count)
    }

    /// Adds what the counter has counted to each lease on its path, and returns the count.
    #[inline]
    pub fn fold(&mut self, counter: &Counter) -> isize {
        let (count, mark) = (counter.count(), counter.mark());
        let (moved, top) = self.unfolded(count, mark);
        for seat in self.path {
            let lease = self.at_mut(seat);
            lease.high = lease.high.max(lease.pending + top);
            lease.pending += moved;
        }
        (self.folded_count, self.folded_mark) = (count, mark);
        count
    }

    /// Folds the counter and starts it again from 0, which only the owner may do (B1).
    #[inline]
    pub fn fold_and_reset(&mut self, counter: &Counter) {
        self.fold(counter);
        counter.reset();
        (self.folded_count, self.folded_mark) = (0, 0);
    }
}
