//! A request's body, charged to the request as it arrives.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use heapledger::{Cause, Error, Tracker};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::BoxError;
use crate::refusal::Refuser;

/// Tells the layer which checkpoint failed a request's body. An empty body needs none.
#[derive(Clone, Debug)]
pub struct Failure(Option<Arc<OnceLock<Error>>>);

impl Failure {
    pub fn get(&self) -> Option<&Error> {
        self.0.as_ref()?.get()
    }

    fn set(&self, error: &Error) {
        if let Some(first) = &self.0 {
            first.get_or_init(|| error.clone());
        }
    }
}

pin_project! {
    /// The body that the inner service is given. A chunk is the request's until it is dropped, so
    /// an upload that is streamed through may be larger than the limit, and one that is held may not.
    ///
    /// If it is still read after the response has ended, it gets a new tracker with the same limit.
    pub struct RequestBody<B> {
        #[pin]
        inner: B,
        tracker: Tracker,
        failure: Failure,
        refuser: Refuser,
        has_outlived_request: bool,
    }
}

impl<B: fmt::Debug> fmt::Debug for RequestBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { inner, tracker, .. } = self;
        f.debug_struct("RequestBody").field("inner", inner).field("tracker", tracker).finish()
    }
}

impl<B: Body> RequestBody<B> {
    pub(crate) fn new(inner: B, tracker: &Tracker, refuser: &Refuser) -> Self {
        let failure = Failure((!inner.is_end_stream()).then(Arc::default));
        let (tracker, refuser): (Tracker, Refuser) = (tracker.clone(), refuser.clone());
        Self { inner, tracker, failure, refuser, has_outlived_request: false }
    }

    pub(crate) fn failure(&self) -> Failure {
        self.failure.clone()
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for RequestBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        // A chunk was dropped with the first error, so reading on would leave a gap in the upload.
        if let Some(error) = self.failure.get() {
            return Poll::Ready(Some(Err(error.clone().into())));
        }
        if self.inner.is_end_stream() {
            return Poll::Ready(None);
        }
        let this = self.project();
        let next = || this.inner.poll_frame(context).map_ok(|frame| frame.map_data(copy));
        let Some(frame) = ready!(this.tracker.scope(next)) else { return Poll::Ready(None) };
        let frame: Frame<Bytes> = frame.map_err(|error| without_axum_box(error.into()))?;
        let mut verdict: Result<(), Error> = this.tracker.checkpoint();
        if let Err(Error::Cancelled { cause: Cause::Finished, .. }) = verdict {
            *this.has_outlived_request = true;
            verdict = renew(this.tracker);
        }
        if let Err(error) = verdict {
            this.failure.set(&error);
            // Until the request ends, its future or its response's body reports the failure.
            if *this.has_outlived_request {
                this.refuser.answer(&error);
            }
            return Poll::Ready(Some(Err(error.into())));
        }
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream() && self.failure.get().is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Replaces the tracker of a finished request with a new one beside it, under the same limit.
#[cold]
fn renew(request: &mut Tracker) -> Result<(), Error> {
    let tenant: Tracker = request.parent().unwrap_or_else(heapledger::root);
    let upload: Tracker = tenant.child("upload").query().build()?;
    upload.set_limit(request.limit());
    *request = upload;
    request.checkpoint()
}

/// axum boxes a body's error again for each layer that wraps the body, and looks for a length limit's
/// error only two boxes deep. Taking one box off makes up for the one that this body causes.
fn without_axum_box(error: BoxError) -> BoxError {
    error.downcast::<axum_core::Error>().map_or_else(|other| other, |axum| axum.into_inner())
}

/// A chunk is a slice of the connection's buffer, which was allocated in no request's scope. A
/// charge for the slice would count it twice at the root, and miss the rest of the buffer that it
/// keeps alive. A copy is counted once, and lets the connection reuse its buffer.
fn copy(chunk: impl Buf) -> Bytes {
    let mut bytes: Vec<u8> = Vec::with_capacity(chunk.remaining());
    bytes.put(chunk);
    bytes.into()
}
