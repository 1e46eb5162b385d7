//! The charges that wait for room, in order of arrival.
//!
//! A waiter makes its own charge when it is polled. The queue only says whose turn it is, and
//! wakes. Its links live inside the futures, so waiting needs no heap.
//!
//! - **Q1.** A [`Waiter`] is pinned, belongs to one queue, keeps a handle on its tracker, and
//!   leaves the [`Lines`] before it is dropped. They change only under the ledger's lock. A waiter
//!   from before the last [`Queue::clear`] is not in them, and its links are never followed.
//! - **Q2.** A waiter stands in the *line* of the tracker that has no room for it. It may not try
//!   while an earlier one stands in the line of a tracker on its path. So a full tenant holds up
//!   only its own charges.
//! - **Q3.** When the earliest waiter of a line leaves it, the next is woken. One that has expired
//!   may never be polled again, so [`Queue::serve`] takes it out of its line.
//! - **Q4.** A waiter parks its waker before it looks at anything, and whoever wakes it takes
//!   that waker afterwards. So no wake-up is lost (`loom-tests/tests/waiting.rs`).
//! - **Q5.** A free runs no waker (promise 7), so [`Queue::serve`] finds the room that it left.

use core::marker::PhantomPinned;
use core::pin::Pin;
use core::ptr;
use core::task::Waker;
use core::time::Duration;

use super::lines::{Key, Lines};
use crate::platform::Platform;
use crate::sync::{AtomicBool, AtomicU32, AtomicUsize, Relaxed, empty};
use crate::tracker::{Ledger, Storage};
use crate::tree::{NodeRef, ROOT, reported};
use crate::wait_list::{self, Link, repeat_despite_panic};

/// The line of a waiter that has not been refused yet, or has expired.
const NO_LINE: u32 = u32::MAX;
/// How many waiters [`Queue::serve`] reviews each time that it takes the lock.
const REVIEWS: usize = if cfg!(loom) { 2 } else { 32 };

/// The charges that wait for room in one ledger. See [`Queue::charge`].
pub struct Queue<'l, P: Platform, S: Storage> {
    pub(super) ledger: &'l Ledger<P, S>,
    waiters: Lines,
    arrivals: AtomicUsize,
    /// How often the queue has been cleared.
    era: AtomicUsize,
    /// The complement of an arbiter's limit, so that 0 means none.
    most: AtomicUsize,
}

/// One waiting charge.
pub(super) struct Waiter {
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
    has_expired: AtomicBool,
    /// Its subtrees in the [`Lines`].
    pub earlier: Lines,
    pub later: Lines,
    _pinned: PhantomPinned,
}

impl Waiter {
    pub(super) fn for_charge(id: u32, bytes: usize, deadline: Duration) -> Self {
        Self {
            parked: Link::new(empty!()),
            id,
            bytes,
            deadline,
            arrival: empty!(),
            era: empty!(),
            line: AtomicU32::new(NO_LINE),
            has_expired: empty!(),
            earlier: empty!(),
            later: empty!(),
            _pinned: PhantomPinned,
        }
    }

    pub(super) fn key(&self) -> Key {
        (self.line.load(Relaxed), self.arrival.load(Relaxed), ptr::from_ref(self).addr())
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
        // Keys only rise, so a waiter that is woken and parks again cannot keep this loop going.
        let mut next: Option<Key> = Some((0, 0, 0));
        while next.is_some() {
            let mut wakers = [const { None }; REVIEWS];
            self.ledger.locked(|_| {
                for waker in &mut wakers {
                    // SAFETY: this is under the ledger's lock.
                    let waiter = next.and_then(|key| unsafe { self.waiters.first_from(key) });
                    next =
                        waiter.map(Waiter::key).map(|(line, arrival, at)| (line, arrival, at + 1));
                    // SAFETY: it is in the lines, and this is under the ledger's lock.
                    let due = waiter.filter(|waiter| unsafe { self.review(waiter, now) });
                    *waker = due.and_then(|waiter| self.take_waker(waiter));
                }
            });
            let mut wakers = wakers.into_iter().flatten();
            repeat_despite_panic(|| wakers.next().map(Waker::wake));
        }
        true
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
    /// It is in the lines, and the caller holds the ledger's lock.
    unsafe fn review(&self, waiter: &Waiter, now: Duration) -> bool {
        if now >= waiter.deadline {
            waiter.has_expired.store(true, Relaxed);
            // SAFETY: the contracts are the same. The next in its line comes next in the caller's sweep.
            unsafe { self.move_to(waiter, Some(NO_LINE)) };
            return true;
        }
        let line = waiter.line.load(Relaxed);
        // SAFETY: this is under the ledger's lock.
        unsafe { self.first_in(line) }.is_some_and(|first| ptr::eq(first, waiter))
            && (Self::seems_to_fit(self.ledger.tree().node(line), waiter.bytes)
                || self.can_never_fit(waiter))
    }

    /// The earliest waiter in a line.
    ///
    /// # Safety
    /// The caller holds the ledger's lock for as long as it uses the waiter.
    unsafe fn first_in<'w>(&self, line: u32) -> Option<&'w Waiter> {
        // SAFETY: the contracts are the same.
        let first = unsafe { self.waiters.first_from((line, 0, 0)) };
        first.filter(|first| line != NO_LINE && first.line.load(Relaxed) == line)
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
        self.ledger.root().with_node(|root| root.set_ceiling(ceiling));
    }

    pub(super) fn set_most(&self, bytes: usize) {
        self.most.store(!bytes, Relaxed);
    }

    /// The size of the first charge that waits for real memory, or 0.
    pub(super) fn wanted(&self) -> usize {
        let root = self.ledger.tree().root();
        if root.bound() == root.limit() { 0 } else { self.wanted_in(ROOT) }
    }

    /// The size of the first charge that waits for room in the tracker with this id, or 0.
    pub(super) fn wanted_in(&self, id: u32) -> usize {
        if self.is_empty() {
            return 0;
        }
        // SAFETY: this is under the ledger's lock.
        self.ledger.locked(|_| unsafe { self.first_in(id) }.map_or(0, |first| first.bytes))
    }

    /// The caller holds the ledger's lock.
    fn take_waker(&self, waiter: &Waiter) -> Option<Waker> {
        let locked = self.ledger.tree().lock(self.ledger.tree().node(waiter.id));
        // SAFETY: a waiter is pinned (Q1) and parks only in its own tracker, whose lock this is.
        unsafe { locked.node.waiters.set(Pin::new_unchecked(waiter).parked(), None) }
    }

    /// Gives a waiter its number of arrival, and no line yet.
    ///
    /// # Safety
    /// It is in no queue, and keeps Q1: it is given to [`Self::leave`] before it is dropped.
    pub(super) unsafe fn join(&self, waiter: Pin<&Waiter>) {
        self.ledger.locked(|_| {
            let arrival = self.arrivals.load(Relaxed);
            self.arrivals.store(arrival.wrapping_add(1), Relaxed);
            waiter.arrival.store(arrival, Relaxed);
            waiter.era.store(self.era.load(Relaxed), Relaxed);
            waiter.line.store(NO_LINE, Relaxed);
            // SAFETY: this is under the ledger's lock, and the caller keeps Q1.
            unsafe { self.waiters.insert(&waiter) };
        });
    }

    /// Takes a waiter out of the queue.
    ///
    /// # Safety
    /// It has joined this queue, and has not left.
    pub(super) unsafe fn leave(&self, waiter: &Waiter) {
        // SAFETY: the contracts are the same.
        unsafe { self.change_line(waiter, || Some(None)) };
    }

    /// Puts a waiter behind an earlier one, if one holds it up (Q2). Returns that line.
    ///
    /// # Safety
    /// It has joined this queue, and has not left.
    pub(super) unsafe fn stand_behind_earlier(&self, waiter: &Waiter) -> Option<u32> {
        let holds_it_up = |line: &u32| {
            // SAFETY: `change_line` calls this under the ledger's lock.
            unsafe { self.first_in(*line) }.is_some_and(|first| first.key().1 < waiter.key().1)
        };
        let mut lines = self.ledger.tree().path(waiter.id).map(NodeRef::id);
        // SAFETY: the contracts are the same.
        unsafe { self.change_line(waiter, || lines.find(holds_it_up).map(Some)) }
    }

    /// Puts a waiter that was just refused in the line of the tracker without room. Returns
    /// that line.
    ///
    /// # Safety
    /// It has joined this queue, and has not left.
    pub(super) unsafe fn stand_in_line(&self, waiter: &Waiter) -> u32 {
        let mut path = self.ledger.tree().path(waiter.id);
        // If the room has come back since, any line will do: the next `serve` wakes it.
        let full = path.find(|node| !Self::seems_to_fit(*node, waiter.bytes));
        let line = full.map_or(waiter.id, |node| node.id());
        // SAFETY: the contracts are the same.
        unsafe { self.change_line(waiter, || Some(Some(line))) };
        line
    }

    /// Runs `choose` under the ledger's lock. If that gives a place, moves a waiter there: to a
    /// line, or out of the queue. Returns that line.
    ///
    /// # Safety
    /// The waiter has joined this queue, and has not left.
    unsafe fn change_line(
        &self,
        waiter: &Waiter,
        choose: impl FnOnce() -> Option<Option<u32>>,
    ) -> Option<u32> {
        let (line, waker) = self.ledger.locked(|_| {
            let line = (!self.has_forgotten(waiter)).then(choose)??;
            // SAFETY: it is in the lines, and this is under the ledger's lock.
            let next = unsafe { self.move_to(waiter, line) };
            Some((line, next.and_then(|next| self.take_waker(next))))
        })?;
        waker.into_iter().for_each(Waker::wake);
        line
    }

    /// Moves a waiter to a line, or with `None` out of the queue. Returns the waiter whose turn it
    /// is in its place, if any (Q3).
    ///
    /// # Safety
    /// The waiter is in the lines. The caller holds the ledger's lock for as long as it uses the result.
    unsafe fn move_to<'w>(&self, waiter: &Waiter, line: Option<u32>) -> Option<&'w Waiter> {
        let left = Some(waiter.line.load(Relaxed)).filter(|left| Some(*left) != line)?;
        // SAFETY: this is under the ledger's lock, and the key changes only outside the tree.
        unsafe {
            let was_first = self.first_in(left).is_some_and(|first| ptr::eq(first, waiter));
            self.waiters.remove(waiter);
            if let Some(line) = line {
                waiter.line.store(line, Relaxed);
                self.waiters.insert(waiter);
            }
            self.first_in(left).filter(|_| was_first)
        }
    }
}
