//! Holds a DataFusion query to the bytes that it really has on the heap.
//!
//! DataFusion's own pools add up what operators say they use. A [`Query`] has a tracker that
//! counts every allocation, and a pool that spills and refuses by that count.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use heapledger::{MIB, Tracked};
//! use heapledger_datafusion::Query;
//!
//! #[global_allocator]
//! static HEAP: Tracked = Tracked::system();
//!
//! #[tokio::main]
//! async fn main() -> datafusion::error::Result<()> {
//!     let session = SessionContext::new();
//!     let query = Query::new(&session, heapledger::root().child("q-17").limit(32 * MIB))?;
//!
//!     let sql = "select array_agg(value) from range(100000000)";
//!     let rows = query.run(async { query.context().sql(sql).await?.collect().await }).await;
//!     assert!(rows.unwrap_err().to_string().contains("its limit is 32 MiB"));
//!     Ok(())
//! }
//! ```
//!
//! An engine that builds its own `RuntimeEnv` and polls its own plans uses a [`QueryScope`].

#[cfg(any(
    all(feature = "datafusion-55", feature = "datafusion-56"),
    not(any(feature = "datafusion-55", feature = "datafusion-56"))
))]
compile_error!(
    "turn on exactly one of the features `datafusion-56` (the default) and `datafusion-55` \
     (with `default-features = false`)"
);

#[cfg(all(feature = "datafusion-55", not(feature = "datafusion-56")))]
extern crate datafusion_55 as datafusion;

mod cache;
mod checkpoint;
mod error;
mod footer;
mod grants;
mod pool;
mod query;
mod read;
mod scope;
mod spill;
mod store;
mod tasks;

pub use cache::{cache_tracker, charge_caches};
pub use checkpoint::with_checkpoints;
pub use query::Query;
pub use scope::QueryScope;
pub use store::charge_reads;
pub use tasks::install_with_tracer;
