//! Reading the whole tree.

mod rows;
#[cfg(feature = "alloc")]
mod snapshot;

pub use rows::{Row, Rows};
#[cfg(feature = "alloc")]
pub use snapshot::Snapshot;
