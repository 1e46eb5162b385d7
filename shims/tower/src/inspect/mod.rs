//! The service that shows a running process's memory.

mod origin;
mod routes;

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::thread;
use std::time::Instant;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_util::future::BoxFuture;
use heapledger::report::Collector;
use http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use prometheus_client::registry::Registry;
use tower::Service;

use self::routes::{Route, text};

/// How many requests may be under way or waiting for their turn.
const MOST_REQUESTS: usize = 16;

/// A service that shows this process's memory. Mount it at any prefix, behind your authentication:
/// it has none, and shows tenants' names, requests' paths and the program's symbols.
///
/// ```
/// use axum::Router;
///
/// let app: Router = Router::new().nest_service("/debug/memory", heapledger_tower::inspect());
/// ```
///
/// | Beneath the prefix | Does |
/// |---|---|
/// | `GET /` | Gives the page |
/// | `GET /snapshot.json` | Gives the root's snapshot |
/// | `GET /metrics` | Gives Prometheus metrics |
/// | `GET /debug/pprof/heap`, or `allocs` | Gives a profile for `go tool pprof` and Pyroscope |
/// | `POST /profiler/start`, or `stop` | Starts or stops the profiler, unless another origin's page asks |
///
/// It changes no limit, and does nothing between requests. `docs/inspecting.md` is the guide.
pub fn inspect() -> Inspect {
    Inspect::with_collector(Collector::to_depth(1))
}

/// The service of [`inspect`].
#[derive(Clone, Debug)]
pub struct Inspect(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// Requests take turns with this lock, so that their memory does not add up.
    registry: Mutex<Registry>,
    /// Each request that is under way has a clone, so the count of references counts them.
    requests: Arc<()>,
}

impl Inspect {
    /// [`inspect`] with other metrics than those of the root and its children.
    pub fn with_collector(collector: Collector) -> Self {
        let mut registry = Registry::default();
        registry.register_collector(Box::new(collector));
        Self(Arc::new(Shared { registry: Mutex::new(registry), requests: Arc::default() }))
    }

    /// Answers on a new thread, since a profile would hold up an executor's. A new thread is in the
    /// root's scope, so the answer is no tenant's to pay for.
    fn begin(&self, route: Route) -> oneshot::Receiver<Response<Bytes>> {
        let (sender, answer) = oneshot::channel();
        let (shared, counted) = (self.0.clone(), self.0.requests.clone());
        let work = move || {
            let registry = shared.registry.lock().unwrap_or_else(PoisonError::into_inner);
            if sender.is_canceled() {
                return;
            }
            let started = Instant::now();
            let mut response: Response<Bytes> = route.answer(&registry);
            // The page asks less often when an answer takes long.
            let timing = format!("heapledger;dur={:.2}", started.elapsed().as_secs_f64() * 1e3);
            let timing = HeaderValue::try_from(timing).expect("it is ASCII");
            response.headers_mut().insert("server-timing", timing);
            drop(counted);
            _ = sender.send(response);
        };
        // Without a thread the sender is dropped, and the answer is that the service is busy.
        if Arc::strong_count(&self.0.requests) <= MOST_REQUESTS + 1 {
            let thread = thread::Builder::new().name("heapledger-inspect".into());
            _ = thread.spawn(|| heapledger::without_refusals(work));
        }
        answer
    }
}

impl<B> Service<Request<B>> for Inspect {
    type Response = Response<Full<Bytes>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let answer = self.begin(Route::of(&request.into_parts().0));
        Box::pin(async {
            let busy = |_| text(StatusCode::SERVICE_UNAVAILABLE, "too busy to look at memory now");
            let mut response: Response<Bytes> = answer.await.unwrap_or_else(busy);
            let headers = response.headers_mut();
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            // In another site's frame, a click could be steered to the profiler's button.
            headers.insert(
                CONTENT_SECURITY_POLICY,
                HeaderValue::from_static("frame-ancestors 'none'"),
            );
            Ok(response.map(Full::new))
        })
    }
}
