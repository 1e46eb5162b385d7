#![doc = include_str!("../README.md")]
//!
//! # Glossary
//!
//! | Concept | Meaning |
//! |---|---|
//! | Ledger | A tree of trackers, with all that is needed to charge them: a [`Ledger`] |
//! | Tracker | A holder of memory. It counts its own bytes and its descendants', and may have a limit |
//! | Scope | The tracker that a task's allocations are charged to, for the time being |
//! | Context | What the ledger keeps for one thread or CPU: its scope, and its batch |
//! | Owner tag | The id of the tracker that was charged for a block, kept with the block for its free |
//! | Used | The bytes that have reached a tracker. It lags by what batches have *deferred* |
//! | Held | Used, plus all that batches may still defer and all reservations: a bound on the truth |
//! | Batch | One context's deferred bytes, which it *flushes* to the trackers now and then |
//! | Lease | A batch's right to defer bytes for one tracker |
//! | Window | How far a lease, or the counter, may move before it must be flushed |
//! | Counter | The part of a batch that needs no lock: a *count*, which takes one tracker's charges and frees, and a lane |
//! | Lane | The part of the counter that takes other owners' frees: one owner's, or those of many that each have a *tally* |
//! | Recall | Taking back every lease on a tracker, so that its figures are the truth |
//! | Budget | The most that all batches on one CPU may defer. Charges and frees are budgeted separately, and a batch's part is its *contribution* |
//!
//! A charge is *refusable* if its caller can take an error, and *forced* if it cannot. A refusable
//! one first *reserves* room, and then *commits* or *cancels*. A tracker is *overdrawn* while it
//! holds more than its limit, and each time that begins is an *overdraft*. A dropped tracker that
//! still owns blocks *shrinks* to a record, and their frees go to its *heir*, the nearest ancestor that
//! has not shrunk.
//!
//! A forced request that would pass a limit is an *overrun*. Where a scope has opted in, it is
//! *intercepted* and the port is asked about it. One remedy is to *overflow*: to serve it from disk.
//!
//! A *shortage* lasts while a tracker is over its limit, or real memory is short. *Work* is what the
//! victim rule may stop then, and cancelled work is *unwinding* until it has freed its memory.
//!
//! The source has a few more. A tracker's *node* lies in a *slot* of a table, and its *id* is what a
//! tag holds. A batch may keep *spare* slots to build in. A dropped tracker is *reviewed* until it can
//! *vacate* its slot, which a free delays by *pinning* it. A node's *bound* is the lesser of its limit
//! and the *ceiling* that real memory sets, and its *cap* is the most that a batch may defer for it. A
//! scope is *asking* while it waits to hear about one refusable request. A lease is *watched* if its
//! tracker has a threshold, is sampled or counts allocations. Beside a lane, leases are kept a *margin*
//! away from the edges of their windows. A count is *idle* if it has not moved since it was flushed.
//! A *misfit* is an owner that shares more or fewer ancestors with the count than the tallied ones
//! do. A tracker that was built in a spare slot is *unlinked* until its parent lists it.
//!
//! A block is *small* under 4 KiB, and else *medium* under 128 KiB. A sampler *marks* the tag of a
//! block that it picks. A thread's *cache* keeps freed blocks, within the *room* that it was granted.
//!
//! # Why a limit is exact
//!
//! 1. No byte is charged without being in its trackers' *held* first: a reservation and a lease's
//!    window are added to it under the tracker's lock, and a batch charges only inside its window.
//! 2. So a refusable charge that fits above *held* truly fits, and is granted.
//! 3. Frees are deferred only inside windows too, which gives a least usage. A charge that does not
//!    fit above that truly does not, and is refused.
//! 4. Between the two, the leases are recalled. *Held* is then the truth, and it decides.
//!
//! A forced charge can take *held* past a limit, and checkpoints are there to stop its work. It can
//! also slip past a recall that it overlaps, until its context's next checkpoint. So can a small
//! block that is refusable only by a threshold, and no other refusable charge can do either.
//!
//! # Reading the source
//!
//! Each layer uses only those above it in this table. `tree`, `batch` and `cache` open with the
//! numbered rules that the code cites. It also cites the promises of `docs/promises.md`: (1)
//! conservation, (2) ownership, (3) exact limits, (4) only the culprit stops, (5) bounded lag, (6)
//! true peaks, (7) safe anywhere and (8) any lifetime.
//!
//! | Layer | Job |
//! |---|---|
//! | `sync`, `hint`, `wait_list` | Every atomic and lock; hints to the optimiser; the list of waiting futures |
//! | `text`, `error`, `scatter` | Names, paths and sizes; every error; a hash |
//! | `platform` | What a port supplies: [`Platform`], [`Backend`] and [`Context`] |
//! | `tree` | Nodes, their counters and links, and the records of dropped trackers |
//! | `charging` | The trait that every charge goes through, and the form without batches, for firmware |
//! | `batch` | The form with batches: leases, the counter, recalls and the budget |
//! | `tracker` | Handles, scopes, the charge sequences, checkpoints and the victim rule |
//! | `alloc` | Allocate, resize and free, and owner tags |
//! | `storage`, `report` | The layouts that a ledger comes in; reading the tree |
//! | `arbiter`, `cache`, `sample`, `collections`, `conformance` | Leaves, each behind a feature |

#![no_std]

#[cfg(feature = "alloc")]
extern crate alloc as heap;
#[cfg(feature = "std")]
extern crate std;

mod alloc;
#[cfg(feature = "arbiter")]
pub mod arbiter;
mod batch;
#[cfg(feature = "cache")]
pub mod cache;
mod charging;
#[cfg(feature = "collections")]
pub mod collections;
#[cfg(feature = "testing")]
pub mod conformance;
#[cfg(feature = "defmt")]
mod defmt;
mod error;
mod hint;
mod platform;
mod report;
#[cfg(feature = "sample")]
mod sample;
#[cfg(any(feature = "arbiter", feature = "sample", feature = "testing"))]
mod scatter;
mod storage;
mod sync;
mod text;
mod tracker;
mod tree;
mod wait_list;

#[cfg(not(loom))]
pub use alloc::Unsized;
pub use alloc::{Allocator, Tracked};

#[cfg(feature = "audit")]
pub use batch::Audit;
pub use error::{Cause, Error, Grounds};
pub use platform::{Backend, Context, Driver, Pages, Plain, Platform, Task};
#[cfg(not(loom))]
pub use platform::{CheckedTags, Padded};
#[cfg(feature = "intercept")]
pub use platform::{Overflow, Overrun, Remedy};
pub use report::*;
#[cfg(feature = "sample")]
pub use sample::{Observer, Sample, Sampler};
pub use storage::{Batched, Fixed, Growing, Owners};
pub use text::{Bytes, MAX_NAME, Path};
#[cfg(not(loom))]
pub use tracker::Fork;
#[cfg(feature = "intercept")]
pub use tracker::OnDisk;
pub use tracker::{
    Builder, Cancelled, Charge, Children, LazyError, Ledger, Run, RunStrict, Scope, Scoped,
    Storage, Tag, Tracker,
};
#[cfg(feature = "testing")]
pub use tree::Faults;
pub use tree::{MAX_DEPTH, Totals};

/// 1,024 bytes.
pub const KIB: usize = 1 << 10;
/// 1,024 KiB.
pub const MIB: usize = 1 << 20;
/// 1,024 MiB.
pub const GIB: usize = 1 << 30;
