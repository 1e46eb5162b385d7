//! Streams that are in a tracker's scope whenever their code runs.
//!
//! [`run`] and [`scoped`] are to a stream what [`Tracker::run`](heapledger_core::Tracker::run) and
//! [`Tracker::scoped`](heapledger_core::Tracker::scoped) are to a future.

use std::convert::Infallible;
use std::future::{Pending, pending};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::{FusedStream, Stream};
use pin_project_lite::pin_project;

use crate::{Error, Tracker};

/// Runs a stream in the scope of `tracker`, on every poll and when it is dropped, with a
/// [checkpoint](crate::checkpoint) before each poll and before it waits.
///
/// When a checkpoint fails, the stream is dropped and its last item is that error. Cancelling the
/// tracker wakes it for this.
pub fn run<S: Stream>(tracker: &Tracker, stream: S) -> Run<S> {
    Run { scoped: scoped(tracker, stream), stopped: tracker.run(pending()) }
}

/// Runs a stream in the scope of `tracker`, on every poll and when it is dropped. It only counts.
pub fn scoped<S: Stream>(tracker: &Tracker, stream: S) -> Scoped<S> {
    Scoped { tracker: tracker.clone(), stream: Some(stream) }
}

pin_project! {
    /// The stream of [`scoped`].
    #[must_use = "streams do nothing unless they are polled"]
    pub struct Scoped<S> {
        tracker: Tracker,
        #[pin]
        stream: Option<S>,
    }

    impl<S> PinnedDrop for Scoped<S> {
        fn drop(this: Pin<&mut Self>) {
            this.end();
        }
    }
}

impl<S> Scoped<S> {
    /// Drops the inner stream in scope, since its destructors may allocate.
    fn end(self: Pin<&mut Self>) {
        let mut this = self.project();
        if this.stream.is_some() {
            this.tracker.scope(|| this.stream.set(None));
        }
    }
}

impl<S: Stream> Stream for Scoped<S> {
    type Item = S::Item;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<S::Item>> {
        let this = self.as_mut().project();
        let Some(stream) = this.stream.as_pin_mut() else { return Poll::Ready(None) };
        let poll: Poll<Option<S::Item>> = this.tracker.scope(|| stream.poll_next(context));
        if let Poll::Ready(None) = poll {
            self.end();
        }
        poll
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.stream.as_ref().map_or((0, Some(0)), S::size_hint)
    }
}

impl<S: Stream> FusedStream for Scoped<S> {
    fn is_terminated(&self) -> bool {
        self.stream.is_none()
    }
}

pin_project! {
    /// The stream of [`run`].
    #[must_use = "streams do nothing unless they are polled"]
    pub struct Run<S> {
        #[pin]
        scoped: Scoped<S>,
        // Each poll of it is a checkpoint, and leaves the waker for a cancellation.
        #[pin]
        stopped: crate::Run<Pending<Infallible>>,
    }
}

impl<S: Stream> Stream for Run<S> {
    type Item = Result<S::Item, Error>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        if this.scoped.is_terminated() {
            return Poll::Ready(None);
        }
        let error: Error = match this.scoped.tracker.checkpoint() {
            Err(error) => error,
            Ok(()) => {
                if let Poll::Ready(item) = this.scoped.as_mut().poll_next(context) {
                    return Poll::Ready(item.map(Ok));
                }
                let Err(error) = std::task::ready!(this.stopped.poll(context));
                error
            }
        };
        this.scoped.end();
        Poll::Ready(Some(Err(error)))
    }
}

impl<S: Stream> FusedStream for Run<S> {
    fn is_terminated(&self) -> bool {
        self.scoped.is_terminated()
    }
}
