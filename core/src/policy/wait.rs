//! A charge that waits for room.

use core::mem;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};
use core::time::Duration;

use pin_project_lite::pin_project;

use super::Queue;
use super::queue::Waiter;
use crate::error::Error;
use crate::platform::Platform;
use crate::tracker::{Charge, Storage, Tracker};
use crate::tree::ROOT;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Queued,
    Ended,
}

pin_project! {
    /// The future of [`Queue::charge`]. Dropping it gives up its place.
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Wait<'q, 'l, P: Platform, S: Storage> {
        queue: &'q Queue<'l, P, S>,
        tracker: Tracker<'l, P, S>,
        #[pin]
        waiter: Waiter,
        stage: Stage,
    }

    impl<P: Platform, S: Storage> PinnedDrop for Wait<'_, '_, P, S> {
        fn drop(this: Pin<&mut Self>) {
            this.end();
        }
    }
}

impl<'l, P: Platform, S: Storage> Queue<'l, P, S> {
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
        let waiter = Waiter::for_charge(tracker.id, bytes, deadline);
        Wait { queue: self, tracker: tracker.clone(), waiter, stage: Stage::New }
    }
}

type Outcome<'l, P, S> = Result<Charge<'l, P, S>, Error>;

impl<'l, P: Platform, S: Storage> Wait<'_, 'l, P, S> {
    /// Whether no turn could change the outcome.
    fn needs_no_turn(&self) -> bool {
        let ledger = self.queue.ledger;
        self.waiter.bytes == 0
            || self.queue.can_never_fit(&self.waiter)
            || !ledger.with_context(|context| ledger.are_refusals_on(context))
    }

    /// Makes the charge, and is pending if room is all that it lacks.
    fn try_charge(&self) -> Poll<Outcome<'l, P, S>> {
        match self.tracker.try_charge(self.waiter.bytes) {
            Err(Error::Refused { .. } | Error::MemoryShort { .. })
                if !self.queue.can_never_fit(&self.waiter) =>
            {
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }

    fn advance(mut self: Pin<&mut Self>, waker: &Waker) -> Poll<Outcome<'l, P, S>> {
        if self.stage == Stage::New {
            self.tracker.check_cancelled()?;
            if (self.queue.is_empty() || self.needs_no_turn())
                && let ready @ Poll::Ready(_) = self.try_charge()
            {
                return ready;
            }
            let this = self.as_mut().project();
            *this.stage = Stage::Queued;
            // SAFETY: a new waiter is in no queue, and `end` takes a queued one out.
            unsafe { this.queue.join(this.waiter.as_ref()) };
        } else if self.queue.has_forgotten(&self.waiter) {
            // SAFETY: it is no longer in the queue, and `end` takes it out again.
            unsafe { self.queue.join(self.as_ref().project_ref().waiter) };
        }
        let (queue, waiter) = (self.queue, self.as_ref().project_ref().waiter);
        // SAFETY: the tracker never changes, and `end` takes the link out.
        unsafe { self.tracker.park(waiter.parked(), Some(waker)) }; // Q4
        self.tracker.check_cancelled()?;

        // SAFETY: the waiter is queued.
        let behind =
            (!self.needs_no_turn()).then(|| unsafe { queue.stand_behind_earlier(&waiter) });
        let line = match behind.flatten() {
            Some(line) => line,
            None => match self.try_charge() {
                // SAFETY: the waiter is queued.
                Poll::Pending => unsafe { queue.stand_in_line(&waiter) },
                ready => return ready,
            },
        };
        let now = queue.ledger.platform().now();
        if waiter.has_expired() || now.is_some_and(|now| now >= waiter.deadline) {
            Poll::Ready(Err(self.timed_out(line)))
        } else {
            Poll::Pending
        }
    }

    #[cold]
    fn timed_out(&self, line: u32) -> Error {
        let (tree, node) = (self.tracker.tree(), self.tracker.tree().node(line));
        let is_real_memory = line == ROOT && node.bound() < node.limit();
        // SAFETY: a waiter's line is on the path of its tracker, whose handle keeps it (T3).
        let tracker = (!is_real_memory).then(|| unsafe { tree.path_text(node) });
        Error::TimedOut { tracker, requested: self.waiter.bytes, limit_depth: node.depth as u8 }
    }

    fn end(self: Pin<&mut Self>) {
        let this = self.project();
        if mem::replace(this.stage, Stage::Ended) == Stage::Queued {
            // Each step runs a waker's code after it has unlinked, and that code may panic.
            struct Unpark<'w, 'l, P: Platform, S: Storage>(&'w Tracker<'l, P, S>, Pin<&'w Waiter>);
            impl<P: Platform, S: Storage> Drop for Unpark<'_, '_, P, S> {
                fn drop(&mut self) {
                    // SAFETY: the link has only been given to this tracker.
                    unsafe { self.0.park(self.1.parked(), None) };
                }
            }
            let _unpark = Unpark(this.tracker, this.waiter.as_ref());
            // SAFETY: the waiter is queued.
            unsafe { this.queue.leave(&this.waiter) };
        }
    }
}

impl<'l, P: Platform, S: Storage> Future for Wait<'_, 'l, P, S> {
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
