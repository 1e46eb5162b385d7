#![doc = include_str!("../README.md")]
//!
//! # Glossary
//!
//! | Term | Meaning |
//! |---|---|
//! | Ledger | A tree of trackers, with all that is needed to charge them: a [`Ledger`] |
//! | Tracker | A holder of memory. It counts its own bytes and its descendants', and may have a limit |
//! | Path | A tracker and its ancestors, up to the root |
//! | Node | A tracker's place in the ledger's table. It holds the tracker's *account*, which is its figures and settings |
//! | Scope | The tracker that a task's allocations are charged to, for the time being |
//! | Context | What the ledger keeps for one thread or CPU: its scope, and its table of leases |
//! | Owner | The tracker that was charged for a block. Its id is kept with the block, usually in a *tag* at the block's end |
//! | Refusable, forced | A charge is refusable if its caller can take an error, and forced if the caller cannot |
//! | Lease | One thread's **signed untracked counter** for one tracker. The bytes in it are *deferred* until it is *flushed* |
//! | Window | How far a lease's count may rise and fall before the lease must be renewed |
//! | Budget | The **two-sided per-CPU budget**: the most that one CPU lends to leases, for charges and for frees |
//! | Used, held | Used is the bytes that have reached a tracker. Held adds all that leases may still charge and all reservations, so the truth is never more |
//! | Validated | A lease is validated while every tracker on its path is within its limit and is not stopped |
//! | Recall | Closing every lease on a tracker, so that its figures are the truth |
//! | Late update | A charge or a free that a thread stores in a lease just after a recall has read that lease |
//! | Overrun | Each time that forced charges take a tracker past its limit. The tracker is then *overdrawn* |
//! | Retired | A dropped tracker that has given up its name and its node, and keeps a *record* until its last block is freed |
//! | Checkpoint | A call at which work may be stopped. It is *calm* if it has nothing to look into |
//! | Ceiling | 5/4 of a limit. No checkpoint passes above it |
//! | Work, victim | Work is what may be stopped during a *shortage*, such as a query. A victim is work that was chosen |
//! | Seam | The one trait by which features reach into the ledger. A feature that needs a tracker's checkpoints puts it on *alert* |
//!
//! # Reading the source
//!
//! `ledger/` counts bytes and keeps limits. It has no optional part, and is all that a kernel must
//! audit. Start at `ledger/mod.rs`. Everything else lies on top of it:
//!
//! | Folder | Feature | Job |
//! |---|---|---|
//! | `storage`, `hooks`, `features` | | The layouts that a ledger comes in, a port's optional hooks, and the features' side of the seam |
//! | `report` | `alloc` for snapshots | Reading the tree |
//! | `policy` | `arbiter`, but for the search | The search for victims, marks, real memory, and waiting for room |
//! | `exclusive` | | Firmware's ledger under its lock, for a port that calls its heap there |
//! | `hand_over` | | Giving a global allocator's block to another tracker |
//! | `hosted` | `hosted` | Tables that grow, owners by page, blocks with no size, and `fork` |
//! | `intercept` | `intercept` | A hook for forced requests that do not fit |
//! | `cache` | `cache` | Each thread's cache of freed blocks |
//! | `sample` | `sample` | Sampling and counting blocks |
//! | `collections` | `collections` | Containers that fail cleanly |
//! | `conformance` | `testing` | Checks for a port, and refusals on purpose |

#![no_std]
// The ledger offers the features some things that a build without them does not use.
#![cfg_attr(
    not(all(feature = "arbiter", feature = "collections", feature = "intercept")),
    allow(dead_code)
)]

#[cfg(feature = "alloc")]
extern crate alloc as heap;
#[cfg(feature = "std")]
extern crate std;

#[cfg(feature = "allocator-api2")]
mod api2;
#[cfg(feature = "cache")]
pub mod cache;
#[cfg(not(loom))]
mod checked_tags;
#[cfg(feature = "collections")]
pub mod collections;
#[cfg(feature = "testing")]
pub mod conformance;
#[cfg(feature = "defmt")]
mod defmt;
mod exclusive;
mod features;
mod hand_over;
mod hooks;
#[cfg(feature = "hosted")]
mod hosted;
#[cfg(feature = "intercept")]
mod intercept;
#[cfg(feature = "std")]
mod io;
mod ledger;
mod policy;
mod report;
#[cfg(feature = "sample")]
mod sample;
#[cfg(any(feature = "sample", feature = "testing"))]
mod scatter;
mod storage;

#[cfg(not(loom))]
pub use checked_tags::CheckedTags;
#[cfg(feature = "testing")]
pub use conformance::faults::Faults;
pub use exclusive::Exclusive;
pub use hooks::Hooks;
#[cfg(all(feature = "hosted", not(loom)))]
pub use hosted::Unsized;
#[cfg(feature = "hosted")]
pub use hosted::{Fork, Growing, KnowsSizes, OwnersByPage, Pages, Slabs};
#[cfg(feature = "intercept")]
pub use intercept::{OnDisk, Overflow, Overrun};
pub use ledger::alloc::{Allocator, Tracked};
pub use ledger::base::error::{Cause, Error, Grounds};
pub use ledger::base::text::{Bytes, MAX_NAME, Path};
pub use ledger::form::{MAX_DEPTH, Totals};
pub use ledger::port::{Backend, Context, OwnerStore, Padded, Plain, Platform};
#[cfg(feature = "intercept")]
pub use ledger::seam::Remedy;
pub use ledger::tracker::{
    Builder, Cancelled, Charge, Children, LazyError, Ledger, Run, RunStrict, Scope, Scoped, Tag,
    Tracker,
};
#[cfg(feature = "arbiter")]
pub use policy::arbiter;
pub use report::*;
#[cfg(feature = "sample")]
pub use sample::{Observer, Sample, Sampler};
pub use storage::{Batched, Fixed, FullStorage, Owners, Storage};

/// 1,024 bytes.
pub const KIB: usize = 1 << 10;
/// 1,024 KiB.
pub const MIB: usize = 1 << 20;
/// 1,024 MiB.
pub const GIB: usize = 1 << 30;
