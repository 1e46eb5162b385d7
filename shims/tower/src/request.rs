//! A request's body, charged to the request as it arrives.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes};
use heapledger::{Error, Tracker};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::BoxError;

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
    #[derive(Debug)]
    pub struct RequestBody<B> {
        #[pin]
        inner: B,
        tracker: Tracker,
        failure: Failure,
    }
}

impl<B: Body> RequestBody<B> {
    pub(crate) fn new(inner: B, tracker: &Tracker) -> Self {
        let failure = Failure((!inner.is_end_stream()).then(Arc::default));
        Self { inner, tracker: tracker.clone(), failure }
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
        if self.inner.is_end_stream() {
            return Poll::Ready(None);
        }
        let this = self.project();
        let next = || this.inner.poll_frame(context).map_ok(|frame| frame.map_data(copy));
        let Some(frame) = ready!(this.tracker.scope(next)) else { return Poll::Ready(None) };
        let frame: Frame<Bytes> = frame.map_err(Into::into)?;
        this.tracker.checkpoint().inspect_err(|error| this.failure.set(error))?;
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// A chunk is a slice of the connection's buffer, which was allocated in no request's scope. A
/// charge for the slice would count it twice at the root, and miss the rest of the buffer that it
/// keeps alive. A copy is counted once, and lets the connection reuse its buffer.
fn copy(chunk: impl Buf) -> Bytes {
    let mut bytes: Vec<u8> = Vec::with_capacity(chunk.remaining());
    bytes.put(chunk);
    bytes.into()
}
