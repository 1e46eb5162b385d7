//! Reading the whole tree.

#[cfg(feature = "alloc")]
mod allowance;
#[cfg(feature = "alloc")]
mod holders;
#[cfg(feature = "serde")]
mod json;
mod rows;
#[cfg(feature = "alloc")]
pub(crate) mod serial;
#[cfg(feature = "alloc")]
mod snapshot;
#[cfg(feature = "alloc")]
mod table;

#[cfg(feature = "alloc")]
pub use holders::{Holder, Holders};
pub use rows::{Row, Rows};
#[cfg(feature = "alloc")]
pub use snapshot::Snapshot;
