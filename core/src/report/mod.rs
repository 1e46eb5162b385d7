//! Reading the whole tree.

#[cfg(feature = "serde")]
mod json;
mod rows;
#[cfg(feature = "alloc")]
mod snapshot;

pub use rows::{Row, Rows};
#[cfg(feature = "alloc")]
pub use snapshot::Snapshot;
