//! Crediting a free: to the count, to the lane, or at the desk.

use core::hint::black_box;

use super::counter::Credit;
use super::desk::Desk;
use super::lease::Leases;
use super::seat::{Seats, Ticket};
use super::{Books, Held, Own, Tables};
use crate::platform::Platform;
use crate::sync::unlikely;
use crate::tree::{Change, Table};

impl<P: Platform, S: Tables> Books<P, S> {
    /// A global allocator's fast path. An overrun has been dealt with, but for telling a sampler.
    ///
    /// `cargo` comes back as it was. It is what the caller still needs after an overrun, and goes
    /// through memory then, as `bytes` does, so that the usual case saves and moves no registers.
    #[inline(always)]
    pub fn credit_inline<T: Copy>(&self, slot: u32, bytes: isize, mut cargo: T) -> (Credit, T) {
        let credit = self.platform.with_context(
            #[inline(always)]
            |context| {
                let context = context?;
                let (own, credit) = match self.through_gate(context, |it| &it.free_gate, Some(slot))
                {
                    Some(own) => (own, own.counter.credit(bytes, &self.platform)),
                    None => {
                        unlikely();
                        let own = self.through_gate(context, |it| &it.free_gate, None)?;
                        (own, own.counter.credit_lane(slot, bytes, &self.platform))
                    }
                };
                if credit == Credit::Overrun {
                    unlikely();
                    let mut parked = cargo;
                    black_box(&mut parked);
                    self.mend(own, slot, black_box(bytes));
                    cargo = parked;
                }
                Some(credit)
            },
        );
        (credit.unwrap_or(Credit::Declined), cargo)
    }

    #[inline(always)]
    pub fn credit(&self, slot: u32, bytes: isize) {
        let credit_batch = |own: Option<Own<'_>>| {
            let (own, platform) = (own?, &self.platform);
            let credit = if own.counter.is_for(slot) {
                own.counter.credit(bytes, platform)
            } else {
                own.counter.credit_lane(slot, bytes, platform)
            };
            match credit {
                Credit::Counted => {}
                Credit::Overrun => self.mend(own, slot, bytes),
                Credit::Declined => self.credit_leases(own, slot, bytes),
            }
            Some(())
        };
        if !S::Batches::EXISTS {
            self.exclusively(|_| self.shift(slot, -bytes, -bytes));
        } else if self.with_batch(credit_batch).is_none() {
            self.apply(Change::uniform(self.tree.or_root(slot), -bytes), false);
        }
    }

    /// Makes room for a free that has been counted past an edge (B6).
    #[cold]
    #[inline(never)]
    fn mend(&self, own: Own<'_>, slot: u32, bytes: isize) {
        let leases = own.lock::<P>();
        let is_stray = leases.focus.has_stray_free(own.counter.read());
        // A recall may have folded the free, and then ended its route.
        let is_recalled = leases.focus.recalled != Seats::NONE;
        let seats = if is_recalled { leases.taken } else { leases.focus.seats() };
        let mut desk = Desk::with_lock(self, own, leases);
        desk.restore_windows(seats);
        if is_stray {
            desk.apply(Change::uniform(slot, -bytes), false, false);
        }
        drop(desk.finish());
    }

    /// Credits a tracker that the counter does not count for, and gives it the lane.
    #[inline(never)]
    fn credit_leases(&self, own: Own<'_>, slot: u32, bytes: isize) {
        let mut leases = own.lock::<P>();
        let is_credited = leases.end_lane(&own.counter)
            && (leases.credit_in_new_lane(&own.counter, slot, bytes)
                || (self.widen_aside(&mut leases, slot, bytes)
                    && leases.credit_in_new_lane(&own.counter, slot, bytes)));
        if !is_credited {
            self.credit_at_desk(own, leases, slot, bytes);
        }
    }

    /// Takes or widens the lease on `slot` for a free, if the count can keep running meanwhile.
    #[inline(never)]
    fn widen_aside(&self, leases: &mut Leases, slot: u32, bytes: isize) -> bool {
        let level = self.tree.cold_level(slot);
        let ticket = Ticket::of(level);
        leases.hint(ticket);
        let seat = leases.find(level);
        if leases.focus.count.seats.contains(ticket.seat()) {
            return seat.is_some();
        }
        if seat.is_some_and(|seat| leases.at(seat).covers(-bytes)) {
            return true;
        }
        self.take_lease(leases, level, -bytes)
    }

    #[inline(never)]
    fn credit_at_desk(&self, own: Own<'_>, leases: Held<'_>, slot: u32, bytes: isize) {
        // The focus may be in this tracker's seat. If it has been idle since the last turn of the
        // lock, more of these frees are likely to follow, and it gives way.
        let refocus = (own.counter.count(), own.counter.mark()) == (0, 0);
        let mut desk = Desk::with_lock(self, own, leases);
        desk.apply(Change::uniform(self.tree.or_root(slot), -bytes), false, refocus);
        drop(desk.finish());
    }
}
