//! A tower layer that gives each HTTP request a tracker and a limit, beneath its tenant's.
//!
//! ```
//! use axum::{Router, routing::get};
//! use heapledger::{MIB, Tracked};
//! use heapledger_tower::MemoryLayer;
//!
//! #[global_allocator]
//! static HEAP: Tracked = Tracked::system();
//!
//! fn main() -> Result<(), heapledger::Error> {
//!     let tenant = heapledger::root().child("acme").limit(512 * MIB).build()?;
//!     let app: Router = Router::new()
//!         .route("/", get(async || "hello"))
//!         .layer(MemoryLayer::new(move |_request| (tenant.clone(), 64 * MIB)));
//!     Ok(())
//! }
//! ```
//!
//! The handler, the request's body and the response's body are charged to the request. A request
//! that is refused or stopped is answered by whose limit it met:
//!
//! | Limit | HTTP | gRPC |
//! |---|---|---|
//! | The request's | 413 | `RESOURCE_EXHAUSTED` |
//! | Its tenant's, or that of another tracker below the root | 429 | `RESOURCE_EXHAUSTED` |
//! | The root's, or real memory | 503 | `UNAVAILABLE` |
//!
//! 429 and 503 carry `Retry-After`. A handler gets the same answers for an
//! [`Error`](heapledger::Error) of its own by putting it in its response's extensions.
//! In axum that is `.map_err(Extension)?`.
//!
//! `docs/servers.md` is the guide.

mod finished;
mod future;
mod grpc;
#[cfg(feature = "inspect")]
mod inspect;
mod layer;
mod refusal;
mod request;
mod response;

pub use finished::Finished;
pub use future::ResponseFuture;
#[cfg(feature = "inspect")]
pub use inspect::{Inspect, inspect};
pub use layer::{Memory, MemoryLayer};
pub use refusal::Rejection;
pub use request::RequestBody;
pub use response::ResponseBody;

/// The error of both bodies: the inner body's, or a [`heapledger::Error`].
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
