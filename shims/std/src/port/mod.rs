//! The port: all that the ledger needs from a process. It is the threads' contexts, the operating
//! system's hooks, the backends and the global allocator.
//!
//! Every module outside this folder is a service on top of the port, which a program may leave unused.

pub mod cache;
pub mod counted_once;
#[cfg(feature = "mimalloc")]
pub mod mimalloc;
pub mod os;
pub mod process;
pub mod tracked;
