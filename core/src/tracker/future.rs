//! Futures that are in a tracker's scope whenever their code runs.

use core::pin::Pin;
use core::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::pause::Pacer;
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
        pacer: Pacer,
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
        let tracker = &this.scoped.tracker;
        let (mut verdict, is_paused) = if tracker.is_calm() {
            this.pacer.reset(tracker);
            (Ok(()), false)
        } else {
            let verdict = tracker.check_closely();
            let is_paused = verdict.is_ok() && this.pacer.pauses(tracker, context.waker());
            (verdict, is_paused)
        };
        if verdict.is_ok() {
            if !is_paused && let Poll::Ready(output) = this.scoped.as_mut().poll(context) {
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

pin_project! {
    /// The future of [`Tracker::run_strict`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct RunStrict<'l, P: Platform, S: Storage, F> {
        #[pin]
        run: Run<'l, P, S, F>,
        // The tracker's peak, its bytes forced past the limit and its overflows, before the first poll.
        before: Option<(usize, usize, u32)>,
    }
}

impl<P: Platform, S: Storage, F: Future> Future for RunStrict<'_, P, S, F> {
    type Output = Result<F::Output, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let counts = |tracker: &Tracker<'_, P, S>| {
            let node = tracker.node();
            (node.peak(), tracker.totals().forced_past_limit, node.overflows())
        };
        let before = *this.before.get_or_insert_with(|| counts(&this.run.scoped.tracker));
        let output = ready!(this.run.as_mut().poll(context))?;
        let tracker = &this.run.scoped.tracker;
        let verdict = tracker.checkpoint().and_then(|()| {
            // An earlier peak may hide this one, but the forced bytes then tell.
            let after @ (peak, _, overflows) = counts(tracker);
            let peak = if overflows == before.2 { peak } else { tracker.node().wanted() };
            let has_passed = after != before && tracker.limit().is_some_and(|limit| peak > limit);
            if has_passed { Err(tracker.over_limit(tracker.node(), peak)) } else { Ok(()) }
        });
        if let Err(error) = verdict {
            // The output's destructors may allocate.
            tracker.scope(|| drop(output));
            return Poll::Ready(Err(error));
        }
        Poll::Ready(Ok(output))
    }
}

pin_project! {
    /// The future of [`Tracker::cancelled`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct Cancelled<'l, P: Platform, S: Storage> {
        tracker: Tracker<'l, P, S>,
        #[pin]
        link: Waiter,
    }

    impl<P: Platform, S: Storage> PinnedDrop for Cancelled<'_, P, S> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            // SAFETY: the link has only been given to this tracker.
            unsafe { this.tracker.park(this.link.as_ref(), None) };
        }
    }
}

impl<P: Platform, S: Storage> Future for Cancelled<'_, P, S> {
    type Output = Error;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Error> {
        let this = self.project();
        // SAFETY: the tracker never changes, and `drop` takes the link out.
        unsafe { this.tracker.park(this.link.as_ref(), Some(context.waker())) };
        this.tracker.check_cancelled().err().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// [`run`](Self::run) for work whose result must not be used if it took too much memory.
    ///
    /// It also fails if a checkpoint does once the future is ready, or if the tracker was over its
    /// limit at any moment since the first poll. The future's output is then dropped, but its
    /// effects have happened. [`Fixed`](crate::Fixed) storage notices only a moment that set a new peak.
    pub fn run_strict<F: IntoFuture>(&self, future: F) -> RunStrict<'l, P, S, F::IntoFuture> {
        RunStrict { run: self.run(future), before: None }
    }

    /// Waits until this tracker or an ancestor is cancelled or [finished](Self::finish), and gives
    /// the error that a checkpoint would. It is for work that cleans up by itself, in a `select!`.
    pub fn cancelled(&self) -> Cancelled<'l, P, S> {
        Cancelled { tracker: self.clone(), link: Waiter::new(empty!()) }
    }

    /// Runs a future in this tracker's scope, on every poll and when it is dropped, with a
    /// [checkpoint](super::Ledger::checkpoint) around each poll.
    ///
    /// When a checkpoint fails, the future is dropped and the output is that error. Cancelling
    /// the tracker wakes it for this. A future that completes always gives `Ok`.
    ///
    /// While memory is being reclaimed, a future whose tracker grows is paused for a bounded time.
    pub fn run<F: IntoFuture>(&self, future: F) -> Run<'l, P, S, F::IntoFuture> {
        Run {
            scoped: self.scoped(future),
            link: Waiter::new(empty!()),
            has_parked: false,
            pacer: Pacer::default(),
        }
    }

    /// Runs a future in this tracker's scope with no checkpoints, for one whose output cannot be
    /// an error.
    pub fn scoped<F: IntoFuture>(&self, future: F) -> Scoped<'l, P, S, F::IntoFuture> {
        Scoped { tracker: self.clone(), future: Some(future.into_future()) }
    }
}
