//! The charges that wait for room, in order of arrival.
//!
//! A waiter makes its own charge when it is polled. The queue only says whose turn it is, and wakes.
//! The waiters are in one list, whose links live inside the futures, so waiting needs no heap.
//!
//! - **Q1.** The list, each [`Request`] and each [`Line`] change only under the root's lock. A waiter
//!   keeps a handle on its tracker. One from before the last [`Queue::clear`] is not in the list.
//! - **Q2.** A waiter stands in the *line* of the tracker that has no room for it. It may not try
//!   while an earlier one stands in the line of a tracker on its path. So a full tenant holds up
//!   only its own charges.
//! - **Q3.** When the earliest waiter of a line leaves it, the next is woken. One that has expired
//!   may never be polled again, so [`Queue::serve`] takes it out of its line.
//! - **Q4.** A waiter leaves its waker before it looks at anything, and whoever wakes it takes
//!   that waker afterwards. So no wake-up is lost (`loom-tests/tests/waiting.rs`).
//! - **Q5.** A free runs no waker (promise 7), so [`Queue::serve`] finds the room that it left.

use core::iter::successors;
use core::pin::Pin;
use core::ptr;
use core::task::Waker;
use core::time::Duration;

use crate::features::Optional;
use crate::ledger::base::bytes::reported;
use crate::ledger::base::sync::{
    AtomicBool, AtomicPtr, AtomicU32, AtomicWord, Relaxed, Shared, empty, impl_empty,
};
use crate::ledger::base::waiters::{self, Waiters, repeat_despite_panic};
use crate::ledger::form::{Form, NOBODY, ROOT};
use crate::{FullStorage, Ledger, Platform, Tracker};

/// How many waiters [`Queue::serve`] reviews each time that it takes the lock.
const REVIEWS: usize = if cfg!(loom) { 2 } else { 32 };

/// The charges that wait for room in one ledger. See [`Queue::charge`].
pub struct Queue<'l, P: Platform, S: FullStorage> {
    pub(super) ledger: &'l Ledger<P, S>,
}

/// A ledger's waiting charges.
pub struct Waiting {
    list: Waiters<Request>,
    /// The next waiter that [`Queue::serve`] is to review.
    cursor: AtomicPtr<Waiter>,
    arrivals: AtomicWord,
    /// Waiters that arrived up to this one have been cleared out.
    last_forgotten: AtomicWord,
}
impl_empty!([] Waiting { list, cursor, arrivals, last_forgotten });

impl Waiting {
    /// Empties the list without touching its waiters, which may be gone after a `fork`.
    pub fn forget_all(&self) {
        self.last_forgotten.store(self.arrivals.load(Relaxed), Relaxed);
        self.cursor.store(ptr::null_mut(), Relaxed);
        self.list.forget_all();
    }

    fn is_current(&self, arrival: usize) -> bool {
        arrival > self.last_forgotten.load(Relaxed)
    }

    fn set_cursor(&self, waiter: Option<&Waiter>) {
        self.cursor.store(waiter.map_or(ptr::null(), ptr::from_ref).cast_mut(), Relaxed);
    }
}

/// The waiters for one tracker's room.
pub struct Line {
    /// The earliest waiter's arrival, or 0, and the bytes that it wants.
    first: AtomicWord,
    wanted: AtomicWord,
    len: AtomicWord,
}
impl_empty!([] Line { first, wanted, len });

impl Line {
    fn set_first(&self, request: Option<&Request>) {
        self.first.store(request.map_or(0, Request::arrival), Relaxed);
        self.wanted.store(request.map_or(0, |request| request.bytes), Relaxed);
    }
}

pub(super) type Waiter = waiters::Waiter<Request>;

/// What one charge waits for.
pub struct Request {
    /// The tracker's id.
    id: u32,
    pub bytes: usize,
    pub deadline: Duration,
    /// Its number of arrival, or 0 outside the list.
    arrival: AtomicWord,
    /// The id of the tracker in whose line it stands, or [`NOBODY`].
    line: AtomicU32,
    pub has_expired: AtomicBool,
    waker: Shared<Option<Waker>>,
}

impl Request {
    pub fn new(id: u32, bytes: usize, deadline: Duration) -> Self {
        let (arrival, has_expired, waker) = (empty!(), empty!(), empty!());
        Self { id, bytes, deadline, arrival, line: AtomicU32::new(NOBODY), has_expired, waker }
    }

    fn arrival(&self) -> usize {
        self.arrival.load(Relaxed)
    }
}

/// The queue, while the root's lock is held (Q1).
pub(super) struct Locked<'q, 'l, P: Platform, S: FullStorage>(&'q Queue<'l, P, S>);

impl<'l, P: Platform, S: FullStorage> Queue<'l, P, S> {
    /// The queue of `ledger`.
    pub const fn new(ledger: &'l Ledger<P, S>) -> Self {
        Self { ledger }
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
        // SAFETY: this is under the list's lock.
        self.locked(|_| self.waiting().set_cursor(unsafe { self.waiting().list.first() }));
        repeat_despite_panic(|| {
            self.locked(|queue| queue.review_some(now))?.into_iter().for_each(Waker::wake);
            Some(())
        });
        true
    }

    /// Forgets every waiting charge without touching it. One that is polled again joins at the end.
    ///
    /// A child of `fork` must call this before it uses the queue, or polls or drops a
    /// [`Wait`](super::Wait), since other charges may lie on the stacks of threads that are gone.
    /// `Fork::resume_in_child` does so itself.
    pub fn clear(&self) {
        self.locked(|_| self.waiting().forget_all());
    }

    pub(super) fn locked<R>(&self, f: impl FnOnce(Locked<'_, 'l, P, S>) -> R) -> R {
        self.ledger.root().locked(|_| f(Locked(self)))
    }

    fn waiting(&self) -> &'l Waiting {
        &self.ledger.arbiter_state().waiting
    }

    /// The line of the tracker `id`, which is on the path of a waiter.
    fn line(&self, id: u32) -> &'l Line {
        let state = self.ledger.form.account(id).state.policy.arbiter.get();
        &state.expect("a full storage has every field").line
    }

    /// The arrival of the earliest waiter in the line of the tracker `id`.
    fn first_in(&self, id: u32) -> Option<usize> {
        Some(self.line(id).first.load(Relaxed)).filter(|first| self.waiting().is_current(*first))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting().list.is_empty()
    }

    /// The size of the first charge that waits for room in `tracker`, or 0.
    pub(super) fn wanted_in(&self, tracker: &Tracker<'l, P, S>) -> usize {
        self.first_in(tracker.id).map_or(0, |_| self.line(tracker.id).wanted.load(Relaxed))
    }

    /// Whether the tracker `id` has room for `bytes`, as far as its flushed usage shows.
    pub(super) fn seems_to_fit(&self, id: u32, bytes: usize) -> bool {
        let account = self.ledger.form.account(id);
        let real_limit = self.ledger.arbiter_state().real.real_limit().filter(|_| id == ROOT);
        let limit: usize = reported(account.limit()).min(real_limit.unwrap_or(usize::MAX));
        bytes <= limit.saturating_sub(account.used())
    }

    /// Whether the charge is larger than a limit, so that no free could make room for it.
    pub(super) fn can_never_fit(&self, request: &Request) -> bool {
        self.ledger.arbiter_state().real.most().is_some_and(|most| request.bytes > most)
            || self.ledger.accounts(request.id).any(|it| request.bytes > reported(it.limit()))
    }
}

impl<P: Platform, S: FullStorage> Locked<'_, '_, P, S> {
    fn is_listed(&self, waiter: &Waiter) -> bool {
        self.0.waiting().is_current(waiter.value.arrival())
    }

    /// Returns the old waker, for the caller to wake or drop outside the lock.
    fn replace_waker(&self, waiter: &Waiter, waker: Option<Waker>) -> Option<Waker> {
        // SAFETY: a request's waker is used only here, under the lock.
        unsafe { waiter.value.waker.replace(waker) }
    }

    /// Reviews waiters until one is to be woken, and returns its waker. Gives `None` after the last.
    fn review_some(&self, now: Duration) -> Option<Option<Waker>> {
        for _ in 0..REVIEWS {
            // SAFETY: the cursor is at a waiter in the list, which the lock keeps there.
            let waiter: &Waiter = unsafe { self.0.waiting().cursor.load(Relaxed).as_ref()? };
            // SAFETY: the same.
            self.0.waiting().set_cursor(unsafe { waiter.next() });
            let (request, line): (&Request, u32) = (&waiter.value, waiter.value.line.load(Relaxed));
            if now >= request.deadline {
                request.has_expired.store(true, Relaxed);
                // The next in its line comes later in this sweep.
                self.change_line(waiter, NOBODY);
            } else if line == NOBODY
                || self.0.first_in(line) != Some(request.arrival())
                || !self.0.seems_to_fit(line, request.bytes) && !self.0.can_never_fit(request)
            {
                continue;
            }
            return Some(self.replace_waker(waiter, None));
        }
        Some(None)
    }

    /// Gives a waiter its waker, and a place at the end of the list if it has none. Returns its old waker.
    ///
    /// # Safety
    /// The waiter belongs to this queue, and is given to [`Self::leave`] before it is dropped.
    pub unsafe fn join(&self, waiter: Pin<&Waiter>, waker: Waker) -> Option<Waker> {
        if !self.is_listed(&waiter) {
            let waiting: &Waiting = self.0.waiting();
            let arrival: usize = waiting.arrivals.load(Relaxed).saturating_add(1);
            waiting.arrivals.store(arrival, Relaxed);
            waiter.value.arrival.store(arrival, Relaxed);
            waiter.value.line.store(NOBODY, Relaxed);
            // SAFETY: this is under the list's lock, and the caller keeps W1.
            unsafe { waiting.list.push(&waiter) };
        }
        self.replace_waker(&waiter, Some(waker))
    }

    /// Takes a waiter of this queue out. Returns the waker of the one whose turn it now is (Q3).
    pub fn leave(&self, waiter: &Waiter) -> Option<Waker> {
        self.is_listed(waiter).then_some(())?;
        let (waiting, waker) = (self.0.waiting(), self.stand_in(waiter, NOBODY));
        // SAFETY: the waiter is in the list, and this is under the list's lock.
        unsafe {
            if ptr::eq(waiting.cursor.load(Relaxed), waiter) {
                waiting.set_cursor(waiter.next());
            }
            waiting.list.remove(waiter);
        }
        waiter.value.arrival.store(0, Relaxed);
        waker
    }

    /// Whether an earlier waiter stands in the line of the tracker `id` (Q2).
    pub fn is_held_up_at(&self, waiter: &Waiter, id: u32) -> bool {
        self.0.first_in(id).is_some_and(|first| first < waiter.value.arrival())
    }

    /// Moves a waiter of this queue to a line. Returns the waker of the one whose turn it now is (Q3).
    pub fn stand_in(&self, waiter: &Waiter, line: u32) -> Option<Waker> {
        self.replace_waker(self.change_line(waiter, line)?, None)
    }

    /// Returns the waiter that has become the first of the line that `waiter` has left.
    fn change_line<'w>(&self, waiter: &'w Waiter, id: u32) -> Option<&'w Waiter> {
        let request: &Request = &waiter.value;
        let left: u32 = request.line.load(Relaxed);
        (left != id && self.is_listed(waiter)).then(|| request.line.store(id, Relaxed))?;
        if id != NOBODY {
            let (line, first): (&Line, Option<usize>) = (self.0.line(id), self.0.first_in(id));
            line.len.store(first.map_or(0, |_| line.len.load(Relaxed)) + 1, Relaxed);
            if first.is_none_or(|first| request.arrival() < first) {
                line.set_first(Some(request));
            }
        }
        let line: &Line = (left != NOBODY).then(|| self.0.line(left))?;
        let len: usize = line.len.load(Relaxed) - 1;
        line.len.store(len, Relaxed);
        (line.first.load(Relaxed) == request.arrival()).then_some(())?;
        // SAFETY: these waiters are in the list, and the caller uses the result under the lock.
        let later = successors(Some(waiter), |it| unsafe { it.next() });
        let next = later.filter(|it| it.value.line.load(Relaxed) == left).take(len).next();
        line.set_first(next.map(|next| &next.value));
        next
    }
}
