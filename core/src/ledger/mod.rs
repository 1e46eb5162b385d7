//! The ledger: all that counts bytes and keeps limits. It has no optional part.
//!
//! Each folder uses only those above it in this table. Comments cite the promises of
//! `docs/promises.md` by number: (1) conservation, (2) ownership, (3) exact limits, (4) only the
//! culprit stops, (5) bounded lag, (6) true peaks, (7) safe anywhere and (8) any lifetime.
//!
//! | Folder | Job |
//! |---|---|
//! | [`base`] | Every atomic and lock; arrays, names and errors |
//! | [`port`] | What a port supplies: a platform, a backend, and a context for each thread or CPU |
//! | [`form`] | The few operations that everything below is written over, and a tracker's account |
//! | [`direct`] | Those operations for firmware: one lock, and nothing deferred |
//! | [`leased`] | Those operations for kernels and processes: leases, recall and the per-CPU budget |
//! | [`tracker`] | Handles, scopes, refusable requests, checkpoints, cancellation and futures |
//! | [`alloc`] | The global and the explicit-size allocators, and where a block's owner is kept |
//!
//! The two *forms* are two implementations of the same operations, and a ledger's storage picks one.
//! Each form's first page says why its limits are exact. The crate's first page has the glossary.
//!
//! # Adding a feature
//!
//! A new feature goes in a folder beside this one, behind a Cargo feature. It acts through the methods
//! of trackers and of the ledger. If it needs storage in each tracker, or must hear of builds, blocks or
//! checkpoints, it joins the implementation of the [`seam`] in `features.rs`. The seam is a trait that
//! [`tracker`] and [`alloc`] call, so nothing in this folder changes.

pub mod alloc;
pub mod base;
pub mod direct;
pub mod form;
pub mod leased;
pub mod port;
pub mod seam;
pub mod tracker;
