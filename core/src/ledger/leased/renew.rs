//! The slow path: a change climbs until it reaches a lease that has room for the change, and each
//! lease that the change passes is renewed on the way back down.
//!
//! The nodes on the way stay locked until all have admitted the change. So no thread ever sees a
//! request that is going to be refused.

use super::Tables;
use super::leases::Leases;
use super::node::{DEFAULT_CAP, Failure, LockedNode, Test};
use super::peak::Delta;
use super::table::Slot;
use super::window::Window;
use crate::ledger::form::{Change, NOBODY, Phase, State};
use crate::ledger::port::Platform;

// These constants only tune. Limits, peaks and the lag hold whatever they are.

/// A range starts at the first size, and is four times as wide each time it runs out.
const FIRST_RANGE: isize = 16 << 10;
const MAX_RANGE: isize = 256 << 10;
/// How many times exhausted leases can halve [`MAX_RANGE`].
const MAX_BACKOFF: u8 = 7;

impl<'l, P: Platform, D: State, T: Tables> Leases<'l, P, D, T> {
    /// Makes a change at `slot` and above, and tries to leave that lease the spare room `to_lend`, which
    /// a child lease wants to borrow. The caller has propagated
    /// whatever other leases did before the change.
    #[inline(always)]
    pub fn apply(
        &mut self,
        slot: Slot,
        change: &mut Change,
        test: Test,
        to_lend: Window,
    ) -> Result<(), Failure> {
        let counter = self.counter(slot);
        change.arrive_at(counter.id());
        let spare: Window = counter.spare_after(change.bytes);
        let (lacks_up, lacks_down) = (spare.up < to_lend.up, spare.down < to_lend.down);
        let is_uniform: bool = change.common == NOBODY && change.phase == Phase::Immediate;
        let is_proven: bool = matches!(test, Test::Forced | Test::Credit) || counter.is_validated();
        if is_uniform && is_proven && !lacks_up && !lacks_down {
            if change.bytes != 0 {
                let delta: Delta = counter.delta().then(Delta::step(change.bytes));
                counter.add_propagated(change.bytes);
                self.append(slot, delta);
            }
            return Ok(());
        }
        let widest: isize = MAX_RANGE >> self.state.backoff;
        let grown = |range: isize, bytes: isize| {
            (4 * range).max(FIRST_RANGE).min(widest).max(bytes.min(DEFAULT_CAP))
        };
        let demand: &mut Window = &mut self[slot].demand;
        if lacks_up {
            demand.up = grown(demand.up, change.bytes);
        }
        if lacks_down {
            demand.down = grown(demand.down, -change.bytes);
        }
        self.renew(slot, change, test, to_lend)
    }

    /// Flushes a lease, makes the change at the lease's node, and gives the lease a new range.
    fn renew(
        &mut self,
        slot: Slot,
        change: &mut Change,
        test: Test,
        to_lend: Window,
    ) -> Result<(), Failure> {
        let (counter, parent) = (self.counter(slot), self[slot].parent);
        let (used, reserved): (isize, isize) = change.used_and_reserved();
        self.propagate(slot);
        let mut node = self.lock_node(slot);
        self.flush(slot, &mut node, counter.range());

        node.admit(used + reserved, test)?;
        let (most, may_validate) = node.offer(used + reserved, self[slot].window);
        let wanted: Window = most.min(self[slot].demand + to_lend);
        if parent != Slot::NONE {
            // The owner has been found to hold the bytes of a credit, so its ancestors do too.
            let test_above: Test = if test == Test::Credit { Test::Forced } else { test };
            self.apply(parent, change, test_above, wanted)?;
        }
        node.add(Delta { net: used, high: self[slot].subtree.net + Delta::step(used).high });
        node.reserved += reserved;

        if may_validate && (parent == Slot::NONE || self.counter(parent).is_validated()) {
            counter.validate();
        }
        let range: Window = self.borrow(slot, wanted);
        // Idle child leases would also starve their parent, once the parent's own scope is at work.
        let (demand, lent): (Window, Window) = (self[slot].demand, self[slot].window);
        if to_lend == Window::NONE && is_starved(range, demand, lent) {
            self.exhaust(slot);
        }
        counter.set_range(range);
        node.replace_window(Window::NONE, range);
        self[slot].window += range;
        Ok(())
    }

    /// Flushes a lease, which keeps the part of its range that its count has not spent.
    #[inline(always)]
    pub fn publish(&mut self, slot: Slot) {
        self.propagate(slot);
        let mut node = self.lock_node(slot);
        self.flush(slot, &mut node, Window::taken_by(self.counter(slot).count()));
    }

    /// Moves a propagated count to the lease's node and to the parent lease, with the `repaid` part
    /// of the range, which covers the count.
    #[inline(always)]
    fn flush(&mut self, slot: Slot, node: &mut LockedNode<'l, P, D, T>, repaid: Window) {
        let (counter, lease) = (self.counter(slot), &mut self[slot]);
        let count: isize = counter.count();
        counter.reset(counter.range() - repaid);
        node.add(Delta { net: count, high: lease.subtree.high });
        node.replace_window(repaid, Window::NONE);
        lease.subtree = Delta::without_charge(lease.subtree.net - count);
        lease.window -= repaid;
        self.repay(self[slot].parent, repaid, count);
    }

    /// Gives the `parent` lease a window back, with what a child lease counted in that window.
    #[inline(always)]
    pub fn repay(&mut self, parent: Slot, window: Window, count: isize) {
        if parent != Slot::NONE {
            let counter = self.counter(parent);
            counter.set_range(counter.range() + window);
            counter.add_propagated(count);
        }
    }

    /// Takes up to `wanted` from a lease's parent, which for the root's lease is the CPU's budget.
    #[inline(always)]
    fn borrow(&mut self, slot: Slot, wanted: Window) -> Window {
        let Some(parent) = self[slot].parent.some() else {
            let window: Window = self[slot].window;
            let covered: Window = self.cover(window + wanted);
            if covered == window + wanted && self.state.shares.has_borrowed() {
                self.state.backoff = self.state.backoff.saturating_sub(1);
            }
            return covered - window.min(covered);
        };
        let lender = self.counter(parent);
        let got: Window = wanted.min(lender.spare_after(0));
        // Idle siblings would starve a busy lease, so a lease that has lent too much ends its children.
        if got != wanted && is_starved(got, wanted, self[parent].window - lender.range()) {
            self.exhaust(parent);
        }
        lender.set_range(lender.range() - got);
        got
    }

    /// Has a lease's children ended before the table is unlocked, and makes later ranges narrower.
    fn exhaust(&mut self, slot: Slot) {
        if self.state.exhausted == Slot::NONE {
            self.state.exhausted = slot;
            self.state.backoff = MAX_BACKOFF.min(self.state.backoff + 1);
        }
    }
}

/// Whether a lease got far less than it wanted, while more than that is `lent` to other leases.
#[inline(always)]
fn is_starved(got: Window, wanted: Window, lent: Window) -> bool {
    let on_side = |got: isize, wanted: isize, lent: isize| 4 * got < wanted && lent > got;
    on_side(got.up, wanted.up, lent.up) || on_side(got.down, wanted.down, lent.down)
}
