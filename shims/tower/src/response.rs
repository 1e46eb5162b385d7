//! A response's body, which runs in its request's scope and ends the request.

use std::convert::Infallible;
use std::future::{Pending, pending};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use heapledger::{Error, Run, Tracker};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::BoxError;

/// The tracker of a request that is under way. Dropping it ends the request's other tasks.
pub struct Admitted(pub Tracker);

impl Drop for Admitted {
    fn drop(&mut self) {
        self.0.finish();
    }
}

pin_project! {
    /// The body that the client is sent. Dropping it ends the request's tasks.
    ///
    /// The status has gone by the time that it is polled. So if a checkpoint fails between two
    /// frames, the body fails, and the server breaks the response off.
    pub struct ResponseBody<B> {
        #[pin]
        handled: Option<Handled<B>>,
        // The whole body, if the layer has answered in the handler's place.
        refusal: Bytes,
    }
}

pin_project! {
    struct Handled<B> {
        #[pin]
        body: Option<B>,
        // Each poll of it is a checkpoint, and leaves the waker for a cancellation. It is made
        // when the body first waits, which most never do.
        stopped: Option<Pin<Box<Run<Pending<Infallible>>>>>,
        admitted: Admitted,
    }

    impl<B> PinnedDrop for Handled<B> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.body.is_some() {
                this.admitted.0.scope(|| this.body.set(None));
            }
        }
    }
}

impl<B> ResponseBody<B> {
    pub(crate) fn handled(body: B, admitted: Admitted) -> Self {
        let handled = Handled { body: Some(body), stopped: None, admitted };
        Self { handled: Some(handled), refusal: Bytes::new() }
    }

    pub(crate) fn refusal(refusal: Bytes) -> Self {
        Self { handled: None, refusal }
    }

    fn inner(&self) -> Option<&B> {
        self.handled.as_ref()?.body.as_ref()
    }
}

/// An empty body, which tonic's layers need.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::refusal(Bytes::new())
    }
}

type Next = Option<Result<Frame<Bytes>, BoxError>>;

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Handled<B> {
    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        let mut this = self.project();
        let tracker: &Tracker = &this.admitted.0;
        let poll = || {
            let Some(mut body) = this.body.as_mut().as_pin_mut() else { return Poll::Ready(None) };
            let next = ready!(body.as_mut().poll_frame(context));
            // Dropping it here spares most responses a second entry into the scope.
            if !matches!(&next, Some(Ok(frame)) if frame.is_data() && !body.is_end_stream()) {
                this.body.set(None);
            }
            Poll::Ready(next)
        };
        let Poll::Ready(next) = tracker.scope(poll) else {
            let stopped = this.stopped.get_or_insert_with(|| Box::pin(tracker.run(pending())));
            let Err(error): Result<Infallible, Error> = ready!(stopped.as_mut().poll(context));
            return Poll::Ready(Some(Err(error.into())));
        };
        // Failing the last frame would save no memory, and lose a response that is complete.
        if this.body.is_some() {
            tracker.checkpoint()?;
        }
        Poll::Ready(next.map(|frame| frame.map_err(Into::into)))
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        let mut this = self.project();
        let Some(handled) = this.handled.as_mut().as_pin_mut() else {
            let refusal: Bytes = std::mem::take(this.refusal);
            return Poll::Ready((!refusal.is_empty()).then(|| Ok(Frame::data(refusal))));
        };
        let next: Next = ready!(handled.poll_frame(context));
        if !matches!(next, Some(Ok(_))) {
            this.handled.set(None);
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.inner().map_or(self.refusal.is_empty(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner().map_or_else(|| SizeHint::with_exact(self.refusal.len() as u64), B::size_hint)
    }
}
