//! What a request came to, which is reported when the last part of the request is dropped.

use std::fmt;
use std::sync::{Arc, OnceLock};

use heapledger::{Error, Tracker};
use http::Method;
use http::request::Parts;

pub type OnFinish = dyn Fn(&Finished) + Send + Sync;

/// How much of a request's path is kept. A clone of the URI would keep the connection's buffer alive.
const PATH_BYTES: usize = 80;

/// A request that has ended. See [`MemoryLayer::on_finish`](crate::MemoryLayer::on_finish).
pub struct Finished {
    method: Method,
    path: [u8; PATH_BYTES],
    path_length: usize,
    pub(crate) tenant: OnceLock<Tracker>,
    pub(crate) tracker: OnceLock<Tracker>,
    pub(crate) error: OnceLock<Box<Error>>,
    peak: usize,
    on_finish: Option<Arc<OnFinish>>,
}

impl Finished {
    pub(crate) fn new(request: &Parts, on_finish: Option<Arc<OnFinish>>) -> Self {
        let (whole, mut path) = (request.uri.path().as_bytes(), [0; PATH_BYTES]);
        let path_length: usize = whole.len().min(PATH_BYTES);
        path[..path_length].copy_from_slice(&whole[..path_length]);
        let (method, (tenant, tracker, error)) = (request.method.clone(), Default::default());
        Self { method, path, path_length, tenant, tracker, error, peak: 0, on_finish }
    }

    /// The request's method.
    pub fn method(&self) -> &Method {
        &self.method
    }

    /// The first 80 bytes of the request's path, without the query.
    pub fn path(&self) -> &str {
        self.path[..self.path_length].utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }

    /// The request's tenant, unless the layer's function gave an error in its place.
    pub fn tenant(&self) -> Option<&Tracker> {
        self.tenant.get()
    }

    /// The most bytes that the request held.
    pub fn peak(&self) -> usize {
        self.peak
    }

    /// Why the request was refused or stopped, if it was.
    pub fn error(&self) -> Option<&Error> {
        self.error.get().map(|error| &**error)
    }
}

impl Drop for Finished {
    fn drop(&mut self) {
        // A request that the layer's function rejected with a status never met a limit.
        if self.tenant().is_none() && self.error().is_none() {
            return;
        }
        self.peak = self.tracker.get().map_or(0, Tracker::peak);
        let label = || format!("{} {}", self.method, self.path());
        heapledger::report::note_request(self.tenant(), self.peak, self.error(), label);
        if let Some(on_finish) = &self.on_finish {
            // A histogram's buckets must not be charged to whichever task dropped the request.
            heapledger::root().scope(|| on_finish(self));
        }
    }
}

impl fmt::Debug for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finished")
            .field("path", &self.path())
            .field("peak", &self.peak)
            .finish_non_exhaustive()
    }
}
