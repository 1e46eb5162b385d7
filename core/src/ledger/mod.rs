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
//! A new feature does not go in here. It goes in a folder beside this one, and uses the [`seam`].

pub mod alloc;
pub mod base;
pub mod direct;
pub mod form;
pub mod leased;
pub mod port;
pub mod seam;
pub mod tracker;
