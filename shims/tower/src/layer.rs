//! The layer, and the service that admits requests.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Either, lazy};
use heapledger::{Builder, Error, Tracker};
use http::request::Parts;
use http::{Request, Response};
use tower::{Layer, Service};

use crate::finished::{Finished, OnFinish};
use crate::refusal::{OnError, Refuser};
use crate::request::Failure;
use crate::response::Admitted;
use crate::{Rejection, RequestBody, ResponseFuture};

type Classify = dyn Fn(&Parts) -> Result<(Tracker, usize), Rejection> + Send + Sync;
type Configure = dyn Fn(&Parts, Builder<'static>) -> Builder<'static> + Send + Sync;

/// Holds each request to a memory limit. See the [crate's page](crate).
#[derive(Clone)]
pub struct MemoryLayer {
    classify: Arc<Classify>,
    configure: Option<Arc<Configure>>,
    on_error: Option<Arc<OnError>>,
    on_finish: Option<Arc<OnFinish>>,
    is_strict: bool,
}

impl MemoryLayer {
    /// `classify` gives a request's tenant, and the request's own limit in bytes.
    ///
    /// The request gets a tracker named `request` beneath that tenant, marked as a query.
    pub fn new(classify: impl Fn(&Parts) -> (Tracker, usize) + Send + Sync + 'static) -> Self {
        Self::try_new(move |request| Ok(classify(request)))
    }

    /// [`new`](Self::new) with a function that may reject a request, which then reaches no handler.
    ///
    /// ```
    /// # use heapledger::{MIB, Tenants};
    /// # use http::StatusCode;
    /// let tenants = Tenants::new(&heapledger::root(), |_name| 512 * MIB);
    /// let layer = heapledger_tower::MemoryLayer::try_new(move |request| {
    ///     let name = request.headers.get("tenant").ok_or(StatusCode::BAD_REQUEST)?;
    ///     Ok((tenants.get(name)?, 64 * MIB))
    /// });
    /// ```
    pub fn try_new(
        classify: impl Fn(&Parts) -> Result<(Tracker, usize), Rejection> + Send + Sync + 'static,
    ) -> Self {
        Self {
            classify: Arc::new(classify),
            configure: None,
            on_error: None,
            on_finish: None,
            is_strict: true,
        }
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
    ///
    /// If the status has already been sent, only a gRPC client is told the answer, in its trailers.
    #[must_use]
    pub fn on_error(
        self,
        on_error: impl Fn(&Error, Response<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self { on_error: Some(Arc::new(on_error)), ..self }
    }

    /// Has `on_finish` hear of each request that was admitted or refused, once its response and its
    /// upload have ended. It gives the request's peak, as for a histogram from which to choose limits.
    #[must_use]
    pub fn on_finish(self, on_finish: impl Fn(&Finished) + Send + Sync + 'static) -> Self {
        Self { on_finish: Some(Arc::new(on_finish)), ..self }
    }

    /// Sends the response of a handler that completes, even if it passed its limit on the way.
    /// It suits handlers whose effects have happened by then. One that waits is still stopped.
    #[must_use]
    pub fn lenient(self) -> Self {
        Self { is_strict: false, ..self }
    }

    fn admit(&self, parts: &Parts, refuser: &mut Refuser) -> Result<Admitted, Rejection> {
        let (tenant, limit): (Tracker, usize) = (self.classify)(parts)?;
        refuser.tenant_depth = tenant.depth();
        let tenant: &Tracker = refuser.finished.tenant.get_or_init(|| tenant);
        let mut builder: Builder<'static> = tenant.child("request").limit(limit).query();
        if let Some(configure) = &self.configure {
            builder = configure(parts, builder);
        }
        let tracker: Tracker = builder.build()?;
        refuser.finished.tracker.get_or_init(|| tracker.clone());
        tracker.checkpoint()?;
        Ok(Admitted(tracker))
    }

    /// Makes the inner service's `call`, which may do the request's work, under the request's limit.
    fn call_in<F>(&self, tracker: &Tracker, call: impl FnOnce() -> F) -> Result<F, Error> {
        let mut call = Some(call);
        let mut call = || call.take().expect("it is called once")();
        // The one poll is pending only if the ledger holds the work back, before the call is made.
        let strictly = self.is_strict.then(|| tracker.run_strict(lazy(|_| call())).now_or_never());
        strictly.flatten().unwrap_or_else(|| Ok(tracker.scope(call)))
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

impl<S: Clone> Memory<S> {
    /// `poll_ready` may have reserved something for a call that will not come, such as a permit of a
    /// concurrency limit. Replacing the service with its clone is tower's way to give that back.
    fn refuse<F>(&mut self, answer: Response<Bytes>) -> ResponseFuture<F> {
        self.inner = self.inner.clone();
        ResponseFuture::refused(answer)
    }
}

impl<S, In, Out> Service<Request<In>> for Memory<S>
where
    S: Service<Request<RequestBody<In>>, Response = Response<Out>> + Clone,
    In: http_body::Body,
{
    type Response = Response<crate::ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (parts, body): (Parts, In) = request.into_parts();
        let finished: Finished = Finished::new(&parts, self.layer.on_finish.clone());
        let mut refuser: Refuser = Refuser::new(&parts, self.layer.on_error.clone(), finished);
        let admitted: Admitted = match self.layer.admit(&parts, &mut refuser) {
            Ok(admitted) => admitted,
            Err(rejection) => return self.refuse(refuser.reject(rejection)),
        };
        let tracker: &Tracker = &admitted.0;
        let body: RequestBody<In> = RequestBody::new(body, tracker, &refuser);
        let upload: Failure = body.failure();
        let request: Request<RequestBody<In>> = Request::from_parts(parts, body);
        let call: S::Future = match self.layer.call_in(tracker, || self.inner.call(request)) {
            Ok(call) => call,
            Err(error) => return self.refuse(refuser.answer(&error)),
        };
        let handler = if self.layer.is_strict {
            Either::Left(tracker.run_strict(call))
        } else {
            Either::Right(tracker.run(call))
        };
        ResponseFuture::running(handler, admitted, upload, refuser)
    }
}
