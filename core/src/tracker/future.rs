//! Futures that are in a tracker's scope whenever their code runs.

use core::pin::Pin;
use core::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::{Storage, Tracker};
use crate::error::Error;
use crate::platform::Platform;
use crate::sync::empty;
use crate::wait_list::Waiter;

pin_project! {
    /// The future of [`Tracker::scoped`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Scoped<'l, P: Platform, S: Storage, F> {
        tracker: Tracker<'l, P, S>,
        #[pin]
        future: Option<F>,
    }

    impl<P: Platform, S: Storage, F> PinnedDrop for Scoped<'_, P, S, F> {
        fn drop(this: Pin<&mut Self>) {
            this.end();
        }
    }
}

impl<P: Platform, S: Storage, F> Scoped<'_, P, S, F> {
    /// Drops the inner future in scope, since its destructors may allocate.
    fn end(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.future.is_some() {
            this.tracker.scope(|| this.future.set(None));
        }
    }
}

impl<P: Platform, S: Storage, F: Future> Future for Scoped<'_, P, S, F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        this.tracker.scope(|| {
            let future = this.future.as_mut().as_pin_mut().expect("polled after it ended");
            let poll = future.poll(context);
            if poll.is_ready() {
                this.future.set(None);
            }
            poll
        })
    }
}

pin_project! {
    /// The future of [`Tracker::run`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Run<'l, P: Platform, S: Storage, F> {
        #[pin]
        scoped: Scoped<'l, P, S, F>,
        #[pin]
        link: Waiter,
        has_parked: bool,
    }

    impl<P: Platform, S: Storage, F> PinnedDrop for Run<'_, P, S, F> {
        fn drop(this: Pin<&mut Self>) {
            if this.has_parked {
                let this = this.project();
                // SAFETY: the link has only been given to this tracker.
                unsafe { this.scoped.tracker.park(this.link.as_ref(), None) };
            }
        }
    }
}

impl<P: Platform, S: Storage, F: Future> Future for Run<'_, P, S, F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut verdict = this.scoped.tracker.check();
        if verdict.is_ok() {
            if let Poll::Ready(output) = this.scoped.as_mut().poll(context) {
                return Poll::Ready(Ok(output));
            }
            *this.has_parked = true;
            // SAFETY: the tracker never changes, and `drop` takes the link out.
            unsafe { this.scoped.tracker.park(this.link.as_ref(), Some(context.waker())) };
            // Work that has just passed its limit must not park with the memory.
            verdict = this.scoped.tracker.check();
        }
        match verdict {
            Ok(()) => Poll::Pending,
            Err(error) => {
                this.scoped.end();
                Poll::Ready(Err(error))
            }
        }
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// Runs a future in this tracker's scope, on every poll and when it is dropped, with a
    /// [checkpoint](super::Ledger::checkpoint) around each poll.
    ///
    /// When a checkpoint fails, the future is dropped and the output is that error. Cancelling
    /// the tracker wakes it for this. A future that completes always gives `Ok`.
    pub fn run<F: IntoFuture>(&self, future: F) -> Run<'l, P, S, F::IntoFuture> {
        Run { scoped: self.scoped(future), link: Waiter::new(empty!()), has_parked: false }
    }

    /// Runs a future in this tracker's scope with no checkpoints, for one whose output cannot be
    /// an error.
    pub fn scoped<F: IntoFuture>(&self, future: F) -> Scoped<'l, P, S, F::IntoFuture> {
        Scoped { tracker: self.clone(), future: Some(future.into_future()) }
    }
}
