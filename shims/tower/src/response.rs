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
use crate::grpc::Framing;
use crate::refusal::Refuser;
use crate::request::Failure;

/// The tracker of a request that is under way. Dropping it ends the request's other tasks.
pub struct Admitted(pub Tracker);

impl Drop for Admitted {
    fn drop(&mut self) {
        self.0.finish();
    }
}

/// What it takes to stop a response whose status has been sent.
pub struct Stop {
    pub upload: Failure,
    pub refuser: Refuser,
    /// The response's framing, if it is a gRPC reply.
    pub framing: Option<Framing>,
}

impl Stop {
    /// Reports the stop, and gives the body's last item.
    #[cold]
    fn last_item(&self, error: Error) -> Result<Frame<Bytes>, BoxError> {
        let (answer, _) = self.refuser.answer(&error).into_parts();
        self.framing.and_then(|it| it.last_frame(answer.headers)).ok_or_else(|| error.into())
    }
}

pin_project! {
    /// The body that the client is sent. Dropping it ends the request's tasks.
    ///
    /// The status has gone by the time that it is polled. So if a checkpoint fails between two
    /// frames, a gRPC reply ends with the status in its trailers. Any other body fails, and the
    /// server breaks the response off.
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
        stop: Stop,
    }

    impl<B> PinnedDrop for Handled<B> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.body.is_some() {
                let tracker: &Tracker = &this.admitted.0;
                tracker.scope(|| this.body.set(None));
                // A server does not poll a body that it cannot send, so a stop may be unreported.
                let cancellation = || tracker.is_cancelled().then(|| tracker.checkpoint().err())?;
                if let Some(error) = this.stop.upload.get().cloned().or_else(cancellation) {
                    this.stop.refuser.answer(&error);
                }
            }
        }
    }
}

impl<B> ResponseBody<B> {
    pub(crate) fn handled(body: B, admitted: Admitted, stop: Stop) -> Self {
        let handled = Handled { body: Some(body), stopped: None, admitted, stop };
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
    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Next> {
        if self.body.is_none() {
            return Poll::Ready(None);
        }
        let polled: Poll<Result<Next, Error>> = self.as_mut().poll_checked(context);
        // A streaming handler reports an upload that failed as its own error, or as the end.
        let error: Error = match (self.stop.upload.get(), polled) {
            (Some(error), _) => error.clone(),
            (None, Poll::Ready(Err(error))) => error,
            (None, Poll::Ready(Ok(next))) => return Poll::Ready(next),
            (None, Poll::Pending) => return Poll::Pending,
        };
        let mut this = self.project();
        this.admitted.0.scope(|| this.body.set(None));
        Poll::Ready(Some(this.stop.last_item(error)))
    }

    fn poll_checked(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Next, Error>> {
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
            return Poll::Ready(Err(error));
        };
        // Failing the last frame would save no memory, and lose a response that is complete.
        if this.body.is_some() {
            tracker.checkpoint()?;
        }
        Poll::Ready(Ok(next.map(|frame| frame.map_err(Into::into))))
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
        if !matches!(&next, Some(Ok(frame)) if frame.is_data()) {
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
