//! Replaces `malloc` and `operator new`, so that memory taken by C and C++ counts in heapledger.
//!
//! A Rust program names the crate once. Its C libraries' blocks are then charged to the current
//! scope, in the same ledger as its own, and nothing is counted twice.
//!
//! ```
//! use heapledger_malloc as _;
//!
//! let query = heapledger::root().child("query").build()?;
//! // SAFETY: the block is freed once.
//! unsafe {
//!     let block = query.scope(|| std::hint::black_box(libc::malloc(5000)));
//!     assert_eq!(query.used_exact(), 5120);
//!     libc::free(block);
//! }
//! assert_eq!(query.used_exact(), 0);
//! # Ok::<(), heapledger::Error>(())
//! ```
//!
//! The same code builds as a static library for `include/heapledger.h`, and as a shared one for
//! `LD_PRELOAD`. `docs/c-and-cpp.md` describes all three.
//!
//! It covers Linux with glibc or musl, on x86-64 and AArch64. Elsewhere the crate is empty.

#![cfg(supported)]

mod api;
mod cache;
mod cpp_runtime;
mod descriptor;
mod emergency;
#[cfg(target_env = "gnu")]
mod glibc;
mod heap;
mod malloc;
mod misuse;
mod new;
#[cfg(preload)]
mod preload;
mod reentry;
mod start;
mod statistics;
mod stderr;
