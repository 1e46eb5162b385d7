//! Futures that are in a tracker's scope whenever their code runs.

use core::pin::Pin;
use core::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::Tracker;
use super::parking::Parking;
use crate::ledger::base::error::Error;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::port::{Platform, ScopeState};
use crate::ledger::seam::{Caller, Seam};

pin_project! {
    /// The future of [`Tracker::scoped`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Scoped<'l, P: Platform, S: Seam, F> {
        tracker: Tracker<'l, P, S>,
        #[pin]
        future: Option<F>,
    }

    impl<P: Platform, S: Seam, F> PinnedDrop for Scoped<'_, P, S, F> {
        fn drop(this: Pin<&mut Self>) {
            this.end();
        }
    }
}

impl<P: Platform, S: Seam, F> Scoped<'_, P, S, F> {
    /// Drops the inner future in scope, since its destructors may allocate.
    fn end(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.future.is_some() {
            this.tracker.scope(|| this.future.set(None));
        }
    }
}

impl<P: Platform, S: Seam, F: Future> Future for Scoped<'_, P, S, F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        this.tracker.scope_with(ScopeState::POLLING, || {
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
    pub struct Run<'l, P: Platform, S: Seam, F> {
        #[pin]
        scoped: Scoped<'l, P, S, F>,
        #[pin]
        parking: Parking,
        patience: S::Patience,
        has_run: bool,
    }

    impl<P: Platform, S: Seam, F> PinnedDrop for Run<'_, P, S, F> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            // SAFETY: the parking has only been given to this tracker.
            unsafe { this.parking.leave(&this.scoped.tracker) };
        }
    }
}

impl<P: Platform, S: Seam, F> Run<'_, P, S, F> {
    /// A checkpoint that is pending where a thread's would sleep.
    #[inline]
    fn checkpoint(self: Pin<&mut Self>, caller: Caller<'_>) -> Poll<Result<(), Error>> {
        let this = self.project();
        if this.scoped.tracker.is_calm() {
            *this.patience = S::Patience::default();
            return Poll::Ready(Ok(()));
        }
        let outcome: Result<(), Error> = ready!(this.scoped.tracker.judge(caller, this.patience));
        Poll::Ready(outcome.inspect_err(|_| this.scoped.end()))
    }
}

impl<P: Platform, S: Seam, F: Future> Future for Run<'_, P, S, F> {
    type Output = Result<F::Output, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let caller = if self.has_run { Caller::BeforePoll } else { Caller::FirstPoll };
        ready!(self.as_mut().checkpoint(caller(context.waker())))?;
        let mut this = self.as_mut().project();
        *this.has_run = true;
        if let Poll::Ready(output) = this.scoped.as_mut().poll(context) {
            return Poll::Ready(Ok(output));
        }
        // SAFETY: the tracker never changes, and `drop` leaves it.
        unsafe { this.parking.park(&this.scoped.tracker, context.waker()) };
        // Work that has just passed its limit must not park with the memory.
        ready!(self.checkpoint(Caller::AfterPoll(context.waker())))?;
        Poll::Pending
    }
}

pin_project! {
    /// The future of [`Tracker::run_strict`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct RunStrict<'l, P: Platform, S: Seam, F> {
        #[pin]
        run: Run<'l, P, S, F>,
        // The tracker's count of overruns before the first poll.
        overruns: Option<u16>,
    }
}

impl<P: Platform, S: Seam, F: Future> Future for RunStrict<'_, P, S, F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let overruns = |tracker: &Tracker<'_, P, S>| tracker.account().overruns.load(Relaxed);
        let before: u16 = *this.overruns.get_or_insert_with(|| overruns(&this.run.scoped.tracker));
        let output: F::Output = ready!(this.run.as_mut().poll(context))?;
        let tracker: &Tracker<'_, P, S> = &this.run.scoped.tracker;
        let verdict: Poll<Result<(), Error>> = match tracker.is_calm() {
            true => Poll::Ready(Ok(())),
            false => tracker.judge(Caller::Completed, &mut S::Patience::default()),
        };
        let error: Error = match verdict {
            Poll::Ready(Err(error)) => error,
            _ if overruns(tracker) == before => return Poll::Ready(Ok(output)),
            _ => {
                let most: usize = tracker.peak().max(S::last_wanted(tracker.state()));
                // If the peak has been reset since, all that is known is that the limit was passed.
                let used: usize = most.max(tracker.account().limit() as usize + 1);
                tracker.failed(tracker.over_limit(used))
            }
        };
        // The output's destructors may allocate.
        tracker.scope(|| drop(output));
        Poll::Ready(Err(error))
    }
}

pin_project! {
    /// The future of [`Tracker::cancelled`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Cancelled<'l, P: Platform, S: Seam> {
        tracker: Tracker<'l, P, S>,
        #[pin]
        parking: Parking,
    }

    impl<P: Platform, S: Seam> PinnedDrop for Cancelled<'_, P, S> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            // SAFETY: the parking has only been given to this tracker.
            unsafe { this.parking.leave(this.tracker) };
        }
    }
}

impl<P: Platform, S: Seam> Future for Cancelled<'_, P, S> {
    type Output = Error;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Error> {
        let this = self.project();
        // SAFETY: the tracker never changes, and `drop` leaves it.
        unsafe { this.parking.park(this.tracker, context.waker()) };
        this.tracker.check_cancelled().err().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<'l, P: Platform, S: Seam> Tracker<'l, P, S> {
    /// [`run`](Self::run) for work whose result must not be used if it took too much memory.
    ///
    /// It also fails if a checkpoint does once the future is ready, or if the tracker was over its
    /// limit at any moment since the first poll. The future's output is then dropped, but its
    /// effects have happened.
    pub fn run_strict<F: IntoFuture>(&self, future: F) -> RunStrict<'l, P, S, F::IntoFuture> {
        RunStrict { run: self.run(future), overruns: None }
    }

    /// Waits until this tracker or an ancestor is cancelled or [finished](Self::finish), and gives
    /// the error that a checkpoint would. It is for work that cleans up by itself, in a `select!`.
    pub fn cancelled(&self) -> Cancelled<'l, P, S> {
        Cancelled { tracker: self.clone(), parking: Parking::new() }
    }

    /// Runs a future in this tracker's scope, on every poll and when it is dropped, with a
    /// [checkpoint](super::Ledger::checkpoint) around each poll.
    ///
    /// When a checkpoint fails, the future is dropped and the output is that error. Cancelling
    /// the tracker wakes it for this. A future that completes always gives `Ok`.
    ///
    /// Where a thread's checkpoint would wait for room, the future is paused. A future in the own scope
    /// of a tracker with children, such as a tenant's background task, never ends for a shortage that
    /// other work made. It is paused only if it grows above a ceiling.
    pub fn run<F: IntoFuture>(&self, future: F) -> Run<'l, P, S, F::IntoFuture> {
        Run {
            scoped: self.scoped(future),
            parking: Parking::new(),
            patience: Default::default(),
            has_run: false,
        }
    }

    /// Runs a future in this tracker's scope with no checkpoints, for one whose output cannot be
    /// an error.
    pub fn scoped<F: IntoFuture>(&self, future: F) -> Scoped<'l, P, S, F::IntoFuture> {
        Scoped { tracker: self.clone(), future: Some(future.into_future()) }
    }
}
