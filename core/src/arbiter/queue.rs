//! The charges that wait for room, in order of arrival.
//!
//! A waiter makes its own charge when it is polled. The queue only says whose turn it is, and
//! wakes. Its links live inside the futures, so waiting needs no heap.
//!
//! - **Q1.** A [`Waiter`] is pinned, belongs to one queue, keeps a handle on its tracker, and
//!   leaves the list before it is dropped. The list changes only under the ledger's lock. A waiter
//!   from before the last [`Queue::clear`] is not in it, and its links are never followed.
//! - **Q2.** A waiter stands in the *line* of the tracker that has no room for it. It may not try
//!   while an earlier one stands in the line of a tracker on its path. So a full tenant holds up
//!   only its own charges.
//! - **Q3.** The earliest waiter of each line is marked as first. When it leaves the line, it
//!   passes the mark on and wakes its heir. One that has expired may never be polled again, so
//!   [`Queue::serve`] takes it out of its line.
//! - **Q4.** A waiter parks its waker before it looks at anything, and whoever wakes it takes
//!   that waker afterwards. So no wake-up is lost (`loom-tests/tests/waiting.rs`).
//! - **Q5.** A free runs no waker (promise 7), so [`Queue::serve`] finds the room that it left.

use core::pin::Pin;
use core::ptr;
use core::task::Waker;
use core::time::Duration;

use crate::platform::Platform;
use crate::sync::{AtomicBool, AtomicU32, AtomicUsize, Relaxed, empty};
use crate::tracker::{Ledger, Storage};
use crate::tree::{NodeRef, ROOT, reported};
use crate::wait_list::{self, Link, List, repeat_despite_panic};

/// The line of a waiter that has not been refused yet, or has expired.
const NO_LINE: u32 = u32::MAX;
/// How many wakers [`Queue::serve`] collects each time that it takes the lock.
const WAKERS: usize = if cfg!(loom) { 2 } else { 32 };

/// The charges that wait for room in one ledger. See [`Queue::charge`].
pub struct Queue<'l, P: Platform, S: Storage> {
    pub(super) ledger: &'l Ledger<P, S>,
    /// Its lock is the ledger's.
    waiters: List<WaitingCharge>,
    arrivals: AtomicUsize,
    /// How often the list has been cleared.
    era: AtomicUsize,
    /// The complement of an arbiter's limit, so that 0 means none.
    most: AtomicUsize,
}

/// One waiting charge, as a link in the queue.
pub(super) type Waiter = Link<WaitingCharge>;

pub(super) struct WaitingCharge {
    /// Its place in its tracker's list, which holds its waker.
    parked: wait_list::Waiter,
    /// The tracker's id.
    id: u32,
    pub bytes: usize,
    pub deadline: Duration,
    arrival: AtomicUsize,
    era: AtomicUsize,
    /// The id of the tracker in whose line it stands.
    line: AtomicU32,
    is_first: AtomicBool,
    has_expired: AtomicBool,
}

impl Waiter {
    pub(super) fn for_charge(id: u32, bytes: usize, deadline: Duration) -> Self {
        Self::new(WaitingCharge {
            parked: Link::new(empty!()),
            id,
            bytes,
            deadline,
            arrival: empty!(),
            era: empty!(),
            line: AtomicU32::new(NO_LINE),
            is_first: empty!(),
            has_expired: empty!(),
        })
    }

    pub(super) fn parked(self: Pin<&Self>) -> Pin<&wait_list::Waiter> {
        // SAFETY: the field is never moved out of a waiter.
        unsafe { self.map_unchecked(|waiter| &waiter.parked) }
    }

    /// The tracker's lock, under which the waker is parked and taken, orders this (Q4).
    pub(super) fn has_expired(&self) -> bool {
        self.has_expired.load(Relaxed)
    }
}

impl<'l, P: Platform, S: Storage> Queue<'l, P, S> {
    /// An empty queue.
    #[cfg(not(loom))]
    pub const fn new(ledger: &'l Ledger<P, S>) -> Self {
        Self { ledger, waiters: empty!(), arrivals: empty!(), era: empty!(), most: empty!() }
    }

    /// An empty queue.
    #[cfg(loom)]
    pub fn new(ledger: &'l Ledger<P, S>) -> Self {
        Self { ledger, waiters: empty!(), arrivals: empty!(), era: empty!(), most: empty!() }
    }

    /// Wakes the charges that now have room, or whose deadline is not after `now`. Returns
    /// whether any charge was in the queue.
    ///
    /// Nothing else notices a free or a deadline, so call it every few milliseconds until it
    /// returns false, and again once a [`Wait`](super::Wait) has been pending.
    pub fn serve(&self, now: Duration) -> bool {
        if self.is_empty() {
            return false;
        }
        self.ledger.flush();
        // A waiter that is woken may park again at once, and must not keep this loop going.
        let mut last_woken: Option<usize> = None;
        loop {
            let mut wakers = [const { None }; WAKERS];
            self.ledger.locked(|_| {
                let after = last_woken;
                let is_new = |waiter: &&Waiter| {
                    let arrival = waiter.arrival.load(Relaxed);
                    after.is_none_or(|after| arrival.wrapping_sub(after) as isize > 0)
                };
                // SAFETY: this is under the ledger's lock.
                let waiters = unsafe { self.waiters.iter() }.filter(is_new);
                // SAFETY: they are in the list, and this is under the ledger's lock.
                let due = waiters.filter(|waiter| unsafe { self.review(waiter, now) });
                let taken = due.filter_map(|waiter| Some((waiter, self.take_waker(waiter)?)));
                for (place, (waiter, waker)) in wakers.iter_mut().zip(taken) {
                    (*place, last_woken) = (Some(waker), Some(waiter.arrival.load(Relaxed)));
                }
            });
            let is_last_batch = wakers[WAKERS - 1].is_none();
            let mut wakers = wakers.into_iter().flatten();
            repeat_despite_panic(|| wakers.next().map(Waker::wake));
            if is_last_batch {
                return true;
            }
        }
    }

    /// Forgets every waiting charge without touching it. One that is polled again joins at the end.
    ///
    /// A child of `fork` must call this before it uses the queue, or polls or drops a
    /// [`Wait`](super::Wait), since other charges may lie on the stacks of threads that are gone.
    pub fn clear(&self) {
        self.ledger.locked(|_| {
            let era = self.era.load(Relaxed).checked_add(1).expect("cleared too often");
            self.era.store(era, Relaxed);
            self.waiters.forget_all();
        });
    }

    /// Whether a waiter that joined has been cleared out since. Only under the lock is "no" final.
    pub(super) fn has_forgotten(&self, waiter: &Waiter) -> bool {
        waiter.era.load(Relaxed) != self.era.load(Relaxed)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// Whether to wake a waiter. One that has expired leaves its line.
    ///
    /// # Safety
    /// It is in the list, and the caller holds the ledger's lock.
    unsafe fn review(&self, waiter: &Waiter, now: Duration) -> bool {
        if now >= waiter.deadline {
            waiter.has_expired.store(true, Relaxed);
            // SAFETY: the contracts are the same. Its heir comes later in the caller's sweep.
            unsafe { Self::move_to(waiter, NO_LINE, false) };
            return true;
        }
        let line = || self.ledger.tree().node(waiter.line.load(Relaxed));
        waiter.is_first.load(Relaxed)
            && (Self::seems_to_fit(line(), waiter.bytes) || self.can_never_fit(waiter))
    }

    fn seems_to_fit(node: NodeRef<'_, S>, bytes: usize) -> bool {
        bytes <= reported(node.bound().saturating_sub(node.used()))
    }

    /// Whether the charge is larger than a limit, so that no free could make room for it.
    pub(super) fn can_never_fit(&self, waiter: &Waiter) -> bool {
        let mut path = self.ledger.tree().path(waiter.id);
        waiter.bytes > !self.most.load(Relaxed)
            || path.any(|node| waiter.bytes > reported(node.limit()))
    }

    /// Makes refusable charges fit the root's usage under `ceiling` as well as under its limit.
    /// Checkpoints ignore it. No recall is needed: leases above it leave the root overdrawn.
    pub(super) fn set_ceiling(&self, ceiling: Option<usize>) {
        self.ledger.root().with_node(|root| root.node.set_ceiling(ceiling));
    }

    pub(super) fn set_most(&self, bytes: usize) {
        self.most.store(!bytes, Relaxed);
    }

    /// The size of the first charge that waits for real memory, or 0.
    pub(super) fn wanted(&self) -> usize {
        let root = self.ledger.tree().root();
        if self.is_empty() || root.bound() == root.limit() {
            return 0;
        }
        self.ledger.locked(|_| {
            // SAFETY: this is under the ledger's lock.
            let mut waiters = unsafe { self.waiters.iter() };
            waiters.find(|waiter| waiter.line.load(Relaxed) == ROOT).map_or(0, |first| first.bytes)
        })
    }

    /// The caller holds the ledger's lock.
    fn take_waker(&self, waiter: &Waiter) -> Option<Waker> {
        let locked = self.ledger.tree().lock(self.ledger.tree().node(waiter.id));
        // SAFETY: a waiter is pinned (Q1) and parks only in its own tracker, whose lock this is.
        unsafe { locked.node.waiters.set(Pin::new_unchecked(waiter).parked(), None) }
    }

    /// Puts a waiter at the end of the list.
    ///
    /// # Safety
    /// It is in no list, and keeps Q1: it is given to [`Self::leave`] before it is dropped.
    pub(super) unsafe fn join(&self, waiter: Pin<&Waiter>) {
        self.ledger.locked(|_| {
            let arrival = self.arrivals.load(Relaxed);
            self.arrivals.store(arrival.wrapping_add(1), Relaxed);
            waiter.arrival.store(arrival, Relaxed);
            waiter.era.store(self.era.load(Relaxed), Relaxed);
            waiter.line.store(NO_LINE, Relaxed);
            waiter.is_first.store(false, Relaxed);
            // SAFETY: this is under the ledger's lock, and the caller keeps Q1.
            unsafe { self.waiters.push(&waiter) };
        });
    }

    /// Takes a waiter out of the list.
    ///
    /// # Safety
    /// It has joined this queue, and has not left.
    pub(super) unsafe fn leave(&self, waiter: &Waiter) {
        let unlink = || {
            // SAFETY: `change_line` calls this under the ledger's lock, for a waiter in the list.
            unsafe { self.waiters.remove(waiter) };
            (NO_LINE, false)
        };
        // SAFETY: the contracts are the same.
        unsafe { self.change_line(waiter, || Some(unlink())) };
    }

    /// Puts a waiter behind an earlier one, if one holds it up (Q2). Returns that line.
    ///
    /// # Safety
    /// It has joined this queue, and has not left.
    pub(super) unsafe fn stand_behind_earlier(&self, waiter: &Waiter) -> Option<u32> {
        let find_line = || {
            // SAFETY: `change_line` calls this under the ledger's lock.
            let earlier = unsafe { self.waiters.iter() }.take_while(|at| !ptr::eq(*at, waiter));
            let firsts = earlier.filter(|earlier| earlier.is_first.load(Relaxed));
            let mut lines = firsts.map(|first| first.line.load(Relaxed));
            Some((
                lines.find(|line| {
                    self.ledger.tree().path(waiter.id).any(|node| node.id() == *line)
                })?,
                false,
            ))
        };
        // SAFETY: the contracts are the same.
        unsafe { self.change_line(waiter, find_line) }
    }

    /// Puts a waiter that was just refused first in the line of the tracker without room. Returns
    /// that line.
    ///
    /// # Safety
    /// It has joined this queue, and has not left.
    pub(super) unsafe fn stand_first(&self, waiter: &Waiter) -> u32 {
        let mut path = self.ledger.tree().path(waiter.id);
        // If the room has come back since, any line will do: the next `serve` wakes it.
        let full = path.find(|node| !Self::seems_to_fit(*node, waiter.bytes));
        let line = full.map_or(waiter.id, |node| node.id());
        // SAFETY: the contracts are the same.
        unsafe { self.change_line(waiter, || Some((line, true))) };
        line
    }

    /// Runs `choose` under the ledger's lock, and moves a waiter to the line that it gives, as its
    /// first or not (Q3). Returns that line.
    ///
    /// # Safety
    /// The waiter has joined this queue, and has not left.
    unsafe fn change_line(
        &self,
        waiter: &Waiter,
        choose: impl FnOnce() -> Option<(u32, bool)>,
    ) -> Option<u32> {
        let (line, waker) = self.ledger.locked(|_| {
            if self.has_forgotten(waiter) {
                return None;
            }
            let (line, is_first) = choose()?;
            // SAFETY: it was in the list when this took the ledger's lock.
            let heir = unsafe { Self::move_to(waiter, line, is_first) };
            Some((line, heir.and_then(|heir| self.take_waker(heir))))
        })?;
        waker.into_iter().for_each(Waker::wake);
        Some(line)
    }

    /// Moves a waiter to a line. Returns the heir to which it passed its mark, if any (Q3).
    ///
    /// # Safety
    /// The caller has held the ledger's lock since the waiter was last in the list, and holds it
    /// for as long as it uses the heir.
    unsafe fn move_to(waiter: &Waiter, line: u32, is_first: bool) -> Option<&Waiter> {
        let (left, was_first) = (waiter.line.load(Relaxed), waiter.is_first.load(Relaxed));
        waiter.line.store(line, Relaxed);
        waiter.is_first.store(is_first, Relaxed);
        if !was_first || left == line {
            return None;
        }
        // SAFETY: the lock has kept those after it in the list.
        let mut later = unsafe { waiter.later() };
        let heir = later.find(|later| later.line.load(Relaxed) == left)?;
        heir.is_first.store(true, Relaxed);
        Some(heir)
    }
}
