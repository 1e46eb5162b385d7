//! Containers whose growth can be refused, so that work at its limit stops with an error.
//!
//! | Container | For |
//! |---|---|
//! | [`Arena`] | Many small values that are freed together |
//! | [`PodArray`] | A column of plain data |
//! | [`PartitionedTable`] | A large map, which threads can build apart and merge |
//! | [`BlockPool`] | Buffers that pass from producers to consumers |
//!
//! Each takes its memory from a [`Source`], which is usually a
//! [strict allocator](crate::Tracked::strict_allocator). They share three rules:
//!
//! - A call that fails leaves the contents and every tracker's usage as they were.
//! - If the usual step of growth is refused, a smaller one is taken, down to the request itself.
//! - `move_to` hands all of a container's bytes to another tracker, or none.

mod arena;
mod partition;
mod pod_array;
mod pool;
mod source;
mod table;

pub use arena::Arena;
pub use partition::Growth;
pub use pod_array::PodArray;
pub use pool::{Block, BlockPool};
pub use source::{Source, Untracked};
pub use table::{Merge, PartitionedTable};
