//! The layer, and the service that admits requests.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, mem};

use bytes::Bytes;
use futures_util::future::Either;
use heapledger::{Builder, Error, Tracker};
use http::request::Parts;
use http::{Request, Response};
use tower::util::Oneshot;
use tower::{Layer, Service, ServiceExt};

use crate::refusal::{OnError, Refuser};
use crate::request::Failure;
use crate::response::Admitted;
use crate::{RequestBody, ResponseFuture};

type Classify = dyn Fn(&Parts) -> (Tracker, usize) + Send + Sync;
type Configure = dyn Fn(&Parts, Builder<'static>) -> Builder<'static> + Send + Sync;

/// Holds each request to a memory limit. See the [crate's page](crate).
#[derive(Clone)]
pub struct MemoryLayer {
    classify: Arc<Classify>,
    configure: Option<Arc<Configure>>,
    on_error: Option<Arc<OnError>>,
    is_strict: bool,
}

impl MemoryLayer {
    /// `classify` gives a request's tenant, and the request's own limit in bytes.
    ///
    /// The request gets a tracker named `request` beneath that tenant, marked as a query.
    pub fn new(classify: impl Fn(&Parts) -> (Tracker, usize) + Send + Sync + 'static) -> Self {
        Self { classify: Arc::new(classify), configure: None, on_error: None, is_strict: true }
    }

    /// Has `configure` add settings to each request's tracker, such as `overflow` or `soft_limit`.
    #[must_use]
    pub fn configure(
        self,
        configure: impl Fn(&Parts, Builder<'static>) -> Builder<'static> + Send + Sync + 'static,
    ) -> Self {
        Self { configure: Some(Arc::new(configure)), ..self }
    }

    /// Has `on_error` log, change or replace the answer to a request that is refused or stopped.
    /// It is given the error, whose text names trackers, and the default answer, which names none.
    #[must_use]
    pub fn on_error(
        self,
        on_error: impl Fn(&Error, Response<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self { on_error: Some(Arc::new(on_error)), ..self }
    }

    /// Sends the response of a handler that completes, even if it passed its limit on the way.
    /// It suits handlers whose effects have happened by then. One that waits is still stopped.
    #[must_use]
    pub fn lenient(self) -> Self {
        Self { is_strict: false, ..self }
    }

    fn admit(&self, parts: &Parts, tenant: &Tracker, limit: usize) -> Result<Admitted, Error> {
        let mut builder: Builder<'static> = tenant.child("request").limit(limit).query();
        if let Some(configure) = &self.configure {
            builder = configure(parts, builder);
        }
        let tracker: Tracker = builder.build()?;
        tracker.checkpoint()?;
        Ok(Admitted(tracker))
    }
}

impl fmt::Debug for MemoryLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryLayer").field("is_strict", &self.is_strict).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for MemoryLayer {
    type Service = Memory<S>;

    fn layer(&self, inner: S) -> Memory<S> {
        Memory { inner, layer: self.clone() }
    }
}

/// The service of [`MemoryLayer`].
#[derive(Clone, Debug)]
pub struct Memory<S> {
    inner: S,
    layer: MemoryLayer,
}

impl<S, In, Out> Service<Request<In>> for Memory<S>
where
    S: Service<Request<RequestBody<In>>, Response = Response<Out>> + Clone,
    In: http_body::Body,
{
    type Response = Response<crate::ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<Oneshot<S, Request<RequestBody<In>>>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (parts, body): (Parts, In) = request.into_parts();
        let (tenant, limit): (Tracker, usize) = (self.layer.classify)(&parts);
        let refuser = Refuser::new(&parts, &tenant, self.layer.on_error.clone());
        let admitted: Admitted = match self.layer.admit(&parts, &tenant, limit) {
            Ok(admitted) => admitted,
            Err(error) => return ResponseFuture::refused(refuser.answer(&error)),
        };
        let tracker: &Tracker = &admitted.0;
        let body: RequestBody<In> = RequestBody::new(body, tracker);
        let upload: Failure = body.failure();
        // The inner service may do its work in `call`, so that is left to the first poll, which is
        // in scope and under the limit. It is this service that is ready, and not its clone.
        let clone: S = self.inner.clone();
        let call = mem::replace(&mut self.inner, clone).oneshot(Request::from_parts(parts, body));
        let handler = if self.layer.is_strict {
            Either::Left(tracker.run_strict(call))
        } else {
            Either::Right(tracker.run(call))
        };
        ResponseFuture::running(handler, admitted, upload, refuser)
    }
}
