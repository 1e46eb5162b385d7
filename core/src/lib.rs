//! Memory accounting with exact limits, for kernels, firmware and servers.
//!
//! A [`Ledger`] holds a tree of [`Tracker`]s. Every byte is charged to one tracker and its
//! ancestors, and is credited to the same ones when it is freed. This crate makes every decision,
//! needs no heap, and learns about the machine through [`Platform`] and [`Backend`]. A program
//! with `std` depends on the `heapledger` crate instead.
//!
//! Comments cite the promises in `docs/promises.md` by number. Modules depend one way:
//!
//! | Layer | Job |
//! |---|---|
//! | `sync`, `error` | Every atomic and lock; every error |
//! | `platform` | The hooks that a port supplies |
//! | `tree` | Trackers' counters, and the table that holds them |
//! | `batch` | Deferring charges without losing exact limits |
//! | `scope` | Handles, scopes, futures and checkpoints |
//! | `alloc` | Allocators, and the tags that record a block's owner |
//! | `arbiter`, `collections`, `report` | Real memory; containers that fail cleanly; reading the tree |
//! | `storage`, `conformance` | The layouts that a ledger comes in; checks for a port |

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc as heap;

mod alloc;
pub mod arbiter;
mod batch;
#[cfg(feature = "collections")]
pub mod collections;
#[cfg(feature = "testing")]
pub mod conformance;
#[cfg(feature = "defmt")]
mod defmt;
mod error;
mod platform;
mod report;
mod scope;
mod storage;
mod sync;
mod text;
mod tree;

#[cfg(not(loom))]
pub use alloc::Unsized;
pub use alloc::{Allocator, Observer, Sample, Sampler, Tracked};
#[cfg(feature = "audit")]
pub use batch::Audit;
pub use error::{Cause, Error, Grounds};
pub use platform::{Backend, Context, Pages, Plain, Platform};
pub use report::*;
#[cfg(not(loom))]
pub use scope::Fork;
pub use scope::{Builder, Charge, Ledger, Run, Scope, Scoped, Storage, Tag, Tracker};
pub use storage::{Batched, Fixed, Growing};
pub use text::{Bytes, MAX_NAME, Path};
#[cfg(feature = "testing")]
pub use tree::Faults;
pub use tree::{MAX_DEPTH, Totals};

/// 1,024 bytes.
pub const KIB: usize = 1 << 10;
/// 1,024 KiB.
pub const MIB: usize = 1 << 20;
/// 1,024 MiB.
pub const GIB: usize = 1 << 30;
