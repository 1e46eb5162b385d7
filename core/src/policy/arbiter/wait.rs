//! A charge that waits for room.

use core::mem;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use pin_project_lite::pin_project;

use super::Queue;
use super::queue::{Request, Waiter};
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{NOBODY, ROOT};
use crate::ledger::port::ScopeState;
use crate::ledger::tracker::parking::Parking;
use crate::{Charge, Error, FullStorage, Hooks, Platform, Tracker};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Queued,
    Ended,
}

pin_project! {
    /// The future of [`Queue::charge`]. Dropping it gives up its place.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Wait<'q, 'l, P: Platform, S: FullStorage> {
        queue: &'q Queue<'l, P, S>,
        tracker: Tracker<'l, P, S>,
        #[pin]
        waiter: Waiter,
        #[pin]
        parking: Parking,
        stage: Stage,
    }

    impl<P: Platform, S: FullStorage> PinnedDrop for Wait<'_, '_, P, S> {
        fn drop(this: Pin<&mut Self>) {
            this.end();
        }
    }
}

impl<'l, P: Platform, S: FullStorage> Queue<'l, P, S> {
    /// Charges `tracker` as [`Tracker::try_charge`] does, but waits for room until `deadline`,
    /// which is on the clock that [`serve`](Self::serve) is given.
    ///
    /// Charges that wait for the same tracker's room, or for real memory, are granted in the order
    /// of their first polls. Charges that do not wait can overtake them.
    ///
    /// # Errors
    /// [`Error::TimedOut`], or [`Error::Cancelled`] as soon as the tracker is. A charge that is
    /// larger than a limit fails at once, as `try_charge` does.
    ///
    /// # Panics
    /// If the tracker belongs to another ledger than the queue.
    pub fn charge(
        &self,
        tracker: &Tracker<'l, P, S>,
        bytes: usize,
        deadline: Duration,
    ) -> Wait<'_, 'l, P, S> {
        assert!(core::ptr::eq(self.ledger, tracker.ledger), "the tracker is another ledger's");
        let waiter: Waiter = Waiter::new(Request::new(tracker.id, bytes, deadline));
        let (tracker, parking) = (tracker.clone(), Parking::new());
        Wait { queue: self, tracker, waiter, parking, stage: Stage::New }
    }
}

type Outcome<'l, P, S> = Result<Charge<'l, P, S>, Error>;

impl<'l, P: Platform, S: FullStorage> Wait<'_, 'l, P, S> {
    /// Whether no turn could change the outcome.
    fn needs_no_turn(&self) -> bool {
        self.waiter.value.bytes == 0
            || self.queue.can_never_fit(&self.waiter.value)
            || self.queue.ledger.scope_has(ScopeState::REFUSALS_OFF)
    }

    /// Makes the charge, and is pending if room is all that it lacks.
    fn try_charge(&self) -> Poll<Outcome<'l, P, S>> {
        match self.tracker.try_charge_at_once(self.waiter.value.bytes) {
            Err(Error::Refused { .. } | Error::MemoryShort { .. })
                if !self.queue.can_never_fit(&self.waiter.value) =>
            {
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }

    /// The nearest tracker on the path whose id passes `test`.
    fn find_on_path(&self, test: impl Fn(u32) -> bool) -> Option<u32> {
        self.tracker.lineage().map(|it| it.id).find(|id| test(*id))
    }

    /// Joins the line of an earlier waiter that holds this one up (Q2), or else the line `otherwise`,
    /// if there is one. Returns the line that was joined.
    fn stand_in_line(&self, otherwise: Option<u32>) -> Option<u32> {
        let (line, waker): (u32, Option<Waker>) = self.queue.locked(|queue| {
            let behind: Option<u32> = self.find_on_path(|id| queue.is_held_up_at(&self.waiter, id));
            let line: u32 = behind.or(otherwise)?;
            let has_expired: bool = self.waiter.value.has_expired.load(Relaxed);
            Some((line, queue.stand_in(&self.waiter, if has_expired { NOBODY } else { line })))
        })?;
        waker.into_iter().for_each(Waker::wake);
        Some(line)
    }

    fn advance(mut self: Pin<&mut Self>, waker: &Waker) -> Poll<Outcome<'l, P, S>> {
        if self.stage == Stage::New {
            self.tracker.check_cancelled()?;
            if (self.queue.is_empty() || self.needs_no_turn())
                && let ready @ Poll::Ready(_) = self.try_charge()
            {
                return ready;
            }
        }
        let (this, own_waker) = (self.as_mut().project(), waker.clone());
        *this.stage = Stage::Queued;
        // SAFETY: the queue and the tracker never change, and `end` leaves both.
        unsafe {
            drop(this.queue.locked(|queue| queue.join(this.waiter.as_ref(), own_waker))); // Q4
            this.parking.park(this.tracker, waker);
        }
        self.tracker.check_cancelled()?;

        let request: &Request = &self.waiter.value;
        let mut line: Option<u32> =
            if self.needs_no_turn() { None } else { self.stand_in_line(None) };
        if line.is_none() {
            if let ready @ Poll::Ready(_) = self.try_charge() {
                return ready;
            }
            // If the room has come back since, any line will do: the next `serve` wakes the waiter.
            let full = self.find_on_path(|id| !self.queue.seems_to_fit(id, request.bytes));
            line = self.stand_in_line(full.or(Some(self.tracker.id)));
        }
        // The root's lock, under which the waker is left and taken, orders the flag (Q4).
        let has_expired: bool = request.has_expired.load(Relaxed)
            || S::Hooks::now().is_some_and(|now| now >= request.deadline);
        if has_expired { Poll::Ready(Err(self.timed_out(line))) } else { Poll::Pending }
    }

    #[cold]
    fn timed_out(&self, line: Option<u32>) -> Error {
        let real_limit: Option<usize> = self.queue.ledger.arbiter_state().real.real_limit();
        let full = self.tracker.lineage().find(|it| Some(it.id) == line).filter(|it| {
            it.id != ROOT || real_limit.is_none_or(|real| it.limit().is_some_and(|own| own <= real))
        });
        Error::TimedOut {
            tracker: full.as_ref().map(|full| full.path()),
            requested: self.waiter.value.bytes,
            limit_depth: full.map_or(0, |full| full.account().depth()),
        }
    }

    fn end(self: Pin<&mut Self>) {
        let this = self.project();
        if mem::replace(this.stage, Stage::Ended) == Stage::Queued {
            // A waker's code may panic, so none runs until the waiter has left both lists.
            let next: Option<Waker> = this.queue.locked(|queue| queue.leave(&this.waiter));
            // SAFETY: the parking has only been given to this tracker.
            unsafe { this.parking.leave(this.tracker) };
            next.into_iter().for_each(Waker::wake);
        }
    }
}

impl<'l, P: Platform, S: FullStorage> Future for Wait<'_, 'l, P, S> {
    type Output = Result<Charge<'l, P, S>, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        assert!(self.stage != Stage::Ended, "polled after it ended");
        let poll = self.as_mut().advance(context.waker());
        if poll.is_ready() {
            self.end();
        }
        poll
    }
}
