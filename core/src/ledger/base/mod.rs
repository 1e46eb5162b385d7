//! What every other part of the ledger uses: atomics and locks, arrays, names and errors.

pub mod array;
pub mod bytes;
pub mod error;
pub mod hint;
pub mod sync;
pub mod text;
pub mod waiters;
