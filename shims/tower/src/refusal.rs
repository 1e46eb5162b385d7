//! The answer to a request that is refused or stopped.

use std::sync::Arc;

use bytes::Bytes;
use heapledger::{Error, Tracker};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

pub type OnError = dyn Fn(&Error, Response<Bytes>) -> Response<Bytes> + Send + Sync;

const GRPC_RESOURCE_EXHAUSTED: u16 = 8;
const GRPC_UNAVAILABLE: u16 = 14;

/// What must be kept of a request to refuse it later.
pub struct Refuser {
    tenant_depth: usize,
    /// The content type of a gRPC call, whose client reads a header and not the HTTP status.
    grpc: Option<HeaderValue>,
    on_error: Option<Arc<OnError>>,
}

impl Refuser {
    pub fn new(parts: &Parts, tenant: &Tracker, on_error: Option<Arc<OnError>>) -> Self {
        let content_type: Option<&HeaderValue> = parts.headers.get(CONTENT_TYPE);
        let grpc = content_type.filter(|it| it.as_bytes().starts_with(b"application/grpc"));
        Self { tenant_depth: tenant.depth(), grpc: grpc.cloned(), on_error }
    }

    #[cold]
    pub fn answer(&self, error: &Error) -> Response<Bytes> {
        let (status, message): (StatusCode, &'static str) = self.status(error);
        let mut response: Response<Bytes> = Response::default();
        if let Some(content_type) = &self.grpc {
            let is_ours: bool = status.is_server_error();
            let code: u16 = if is_ours { GRPC_UNAVAILABLE } else { GRPC_RESOURCE_EXHAUSTED };
            let headers = response.headers_mut();
            headers.insert(CONTENT_TYPE, content_type.clone());
            headers.insert("grpc-status", code.into());
            headers.insert("grpc-message", HeaderValue::from_static(message));
        } else {
            let text = HeaderValue::from_static("text/plain; charset=utf-8");
            response.headers_mut().insert(CONTENT_TYPE, text);
            *response.status_mut() = status;
            *response.body_mut() = Bytes::from_static(message.as_bytes());
        }
        match &self.on_error {
            Some(on_error) => on_error(error, response),
            None => response,
        }
    }

    fn status(&self, error: &Error) -> (StatusCode, &'static str) {
        let depth: Option<usize> = error.limit_depth();
        if *error == Error::TooLarge || depth.is_some_and(|depth| depth > self.tenant_depth) {
            return (StatusCode::PAYLOAD_TOO_LARGE, "this request needs too much memory");
        }
        match depth {
            Some(1..) => (StatusCode::TOO_MANY_REQUESTS, "your requests hold too much memory"),
            Some(0) => (StatusCode::SERVICE_UNAVAILABLE, "the server is short of memory"),
            None => (StatusCode::SERVICE_UNAVAILABLE, "the server stopped this request"),
        }
    }
}
