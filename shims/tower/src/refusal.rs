//! The answer to a request that is rejected, refused or stopped.

use std::sync::Arc;

use bytes::Bytes;
use heapledger::{Error, TenantError};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};

use crate::{Finished, grpc};

pub type OnError = dyn Fn(&Error, Response<Bytes>) -> Response<Bytes> + Send + Sync;

/// Most shortages end when the running requests do, and the header counts whole seconds.
const RETRY_SECONDS: u16 = 1;

/// Why the function of [`MemoryLayer::try_new`](crate::MemoryLayer::try_new) turned a request away.
///
/// `?` makes one from a [`StatusCode`], a [`TenantError`] or an [`Error`].
#[derive(Clone, Debug)]
pub struct Rejection(Reason);

#[derive(Clone, Debug)]
enum Reason {
    Status(StatusCode, &'static str),
    Error(Box<Error>),
}

impl From<StatusCode> for Rejection {
    fn from(status: StatusCode) -> Self {
        Self(Reason::Status(status, status.canonical_reason().unwrap_or_default()))
    }
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self(Reason::Error(Box::new(error)))
    }
}

impl From<TenantError> for Rejection {
    fn from(error: TenantError) -> Self {
        let (status, message): (StatusCode, &'static str) = match error {
            TenantError::Ledger(error) => return error.into(),
            TenantError::BadName => BAD_NAME,
            TenantError::Unknown => (StatusCode::FORBIDDEN, "there is no such tenant"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "the server has too many tenants"),
        };
        Self(Reason::Status(status, message))
    }
}

const BAD_NAME: (StatusCode, &str) = (StatusCode::BAD_REQUEST, "the tenant's name is not valid");

/// What must be kept of a request to refuse it later.
#[derive(Clone)]
pub struct Refuser {
    /// The depth of the request's tenant, once that is known.
    pub tenant_depth: usize,
    /// The content type of a gRPC call, whose client reads a header and not the HTTP status.
    grpc: Option<HeaderValue>,
    is_head: bool,
    on_error: Option<Arc<OnError>>,
    /// It is reported when the last clone goes.
    pub finished: Arc<Finished>,
}

impl Refuser {
    pub fn new(parts: &Parts, on_error: Option<Arc<OnError>>, finished: Finished) -> Self {
        // Every gRPC call is a POST. Its refusal has status 200, which would accept a CONNECT.
        let is_grpc: bool =
            parts.method == Method::POST && grpc::Framing::of(&parts.headers).is_some();
        let grpc: Option<HeaderValue> = is_grpc.then(|| parts.headers[CONTENT_TYPE].clone());
        let (is_head, finished) = (parts.method == Method::HEAD, Arc::new(finished));
        Self { tenant_depth: usize::MAX, grpc, is_head, on_error, finished }
    }

    #[cold]
    pub fn reject(&self, rejection: Rejection) -> Response<Bytes> {
        match rejection.0 {
            Reason::Status(status, message) => self.for_method(self.response(status, message)),
            Reason::Error(error) => self.answer(&error),
        }
    }

    /// Tells `on_error` of a refusal or a stop, and returns what to tell the client.
    #[cold]
    pub fn answer(&self, error: &Error) -> Response<Bytes> {
        let (status, message): (StatusCode, &'static str) = self.status(error);
        if status != BAD_NAME.0 {
            self.finished
                .error
                .get_or_init(|| heapledger::root().scope(|| Box::new(error.clone())));
        }
        let response: Response<Bytes> = self.response(status, message);
        self.for_method(match &self.on_error {
            // A log's buffers must not be charged to whichever task met the error.
            Some(on_error) => heapledger::root().scope(|| on_error(error, response)),
            None => response,
        })
    }

    fn response(&self, status: StatusCode, message: &'static str) -> Response<Bytes> {
        let mut response: Response<Bytes> = Response::default();
        let headers = response.headers_mut();
        if let Some(content_type) = &self.grpc {
            headers.insert(CONTENT_TYPE, content_type.clone());
            headers.insert(grpc::STATUS, grpc::code(status).into());
            headers.insert(grpc::MESSAGE, HeaderValue::from_static(message));
            return response;
        }
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            headers.insert(RETRY_AFTER, RETRY_SECONDS.into());
        }
        *response.status_mut() = status;
        *response.body_mut() = Bytes::from_static(message.as_bytes());
        response
    }

    /// The answer to a HEAD has the length of its body, and no body.
    fn for_method(&self, mut response: Response<Bytes>) -> Response<Bytes> {
        if self.is_head {
            let length: usize = std::mem::take(response.body_mut()).len();
            response.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        response
    }

    fn status(&self, error: &Error) -> (StatusCode, &'static str) {
        let depth: Option<usize> = error.limit_depth();
        if *error == Error::TooLarge || depth.is_some_and(|depth| depth > self.tenant_depth) {
            return (StatusCode::PAYLOAD_TOO_LARGE, "this request needs too much memory");
        }
        let is_before_admission: bool = self.tenant_depth == usize::MAX;
        match depth {
            Some(1..) => (StatusCode::TOO_MANY_REQUESTS, "your requests hold too much memory"),
            Some(0) => (StatusCode::SERVICE_UNAVAILABLE, "the server is short of memory"),
            None if is_before_admission && matches!(error, Error::NameTooLong { .. }) => BAD_NAME,
            None => (StatusCode::SERVICE_UNAVAILABLE, "the server stopped this request"),
        }
    }
}
