//! Giving the counter's lane to the tracker whose blocks are being freed outside its scope.
//!
//! The count keeps running meanwhile. The root, at least, is on both routes, so what the lane may
//! fall is taken from what the count may.

use super::counter::Counter;
use super::focus::Route;
use super::lease::Leases;
use super::seat::{Seats, Ticket};

impl Leases {
    /// Gives the lane, which has been ended, to `owner`, and counts a free of `bytes` in it. Returns
    /// false, with nothing counted, if the leases as they stand do not cover that.
    #[inline(never)]
    pub fn credit_in_new_lane(&mut self, counter: &Counter, owner: u32, bytes: isize) -> bool {
        let Some(ticket) = self.recent(owner) else { return false };
        let Some((seats, room_apart)) = self.survey(ticket) else { return false };
        let shared_room = counter.count() - self.focus.count.lowest;
        if bytes > room_apart.min(shared_room) {
            return false;
        }
        let width = room_apart.min(bytes + (shared_room - bytes) / 2);
        self.focus.lane = Route { seats, lowest: -width, ticket };
        self.shift_lowest(counter, width);
        counter.open_lane(owner, -width);
        counter.lower_lane(bytes);
        true
    }

    /// Folds the lane, and gives the count back the width that it did not use. Returns false,
    /// and does nothing, unless the count is running.
    #[inline(always)]
    pub fn end_lane(&mut self, counter: &Counter) -> bool {
        if self.focus.recalled != Seats::NONE || !self.focus.count.is_open() {
            return false;
        }
        if self.focus.lane.is_open() {
            let now = counter.read();
            self.fold_lane(now);
            self.shift_lowest(counter, self.focus.lane.lowest - now.lane);
            self.focus.lane.seats = Seats::NONE;
            counter.reset_lane();
        }
        true
    }

    /// The leases from `ticket` up, if none is missing, and how far those that the count does not
    /// stand for may fall (B2).
    #[inline(always)]
    fn survey(&self, mut ticket: Ticket) -> Option<(Seats, isize)> {
        let (mut seats, mut room) = (Seats::NONE, isize::MAX);
        while ticket != Ticket::NONE {
            let lease = Some(self.at(ticket.seat())).filter(|lease| lease.ticket == ticket)?;
            if !self.focus.count.seats.contains(ticket.seat()) {
                room = room.min(lease.pending - (-lease.refund).max(self.share.covered.least));
            }
            seats.insert(ticket.seat());
            ticket = lease.parent;
        }
        Some((seats, room))
    }

    #[inline(always)]
    fn shift_lowest(&mut self, counter: &Counter, by: isize) {
        self.focus.count.lowest += by;
        counter.set_lowest(self.focus.count.lowest);
    }
}
