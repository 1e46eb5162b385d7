//! Scopes for rayon's jobs.
//!
//! A rayon thread that waits for one job steals others meanwhile, so under a plain `scope` a
//! stranger's job would run in that scope. Here each job enters its own scope, and a thread waits
//! in the root's.
//!
//! ```
//! use heapledger::rayon::InScope;
//! use rayon::prelude::*;
//!
//! #[global_allocator]
//! static HEAP: heapledger::Tracked = heapledger::Tracked::system();
//!
//! fn main() -> Result<(), heapledger::Error> {
//!     let query = heapledger::root().child("query").build()?;
//!     let rows = 0..100_000u64;
//!     let even: Vec<u64> = rows.into_par_iter().in_scope(&query).filter(|n| n % 2 == 0).collect();
//!     assert!(query.used_exact() >= 8 * even.len());
//!     Ok(())
//! }
//! ```
//!
//! A parallel call inside a job is a new set of jobs, so it needs `in_scope`, [`join`] or [`spawn`]
//! of its own. For `ThreadPool::spawn` and `ThreadPool::install`, use [`carry`].

mod adapters;
mod plumbing;

use rayon::iter::ParallelIterator;

use crate::{Tracker, carry, root};

/// Gives every parallel iterator [`in_scope`](Self::in_scope).
pub trait InScope: ParallelIterator {
    /// Charges `tracker` for this iterator's jobs, for the adapters that follow, and for collecting
    /// the result. Call it first in the chain.
    ///
    /// It only counts. To stop at a limit, call [`checkpoint`](crate::checkpoint) in a `map` and
    /// collect into a `Result`.
    fn in_scope(self, tracker: &Tracker) -> Scoped<Self> {
        Scoped { base: self, tracker: tracker.clone() }
    }
}

impl<I: ParallelIterator> InScope for I {}

/// The parallel iterator of [`InScope::in_scope`].
///
/// rayon builds a collection on the calling thread, outside any job. So this type has adapters of
/// its own, named as rayon's are, which keep it last in the chain to see the `collect`. Generic
/// code calls rayon's, and then the collection is the calling scope's.
#[derive(Clone, Debug)]
#[must_use = "iterator adaptors are lazy and do nothing unless consumed"]
pub struct Scoped<I> {
    base: I,
    tracker: Tracker,
}

/// `rayon::join`, with both closures in the scope that is current now.
pub fn join<A: Send, B: Send>(
    a: impl FnOnce() -> A + Send,
    b: impl FnOnce() -> B + Send,
) -> (A, B) {
    let (a, b) = (carry(a), carry(b));
    root().scope(|| rayon::join(a, b))
}

/// `rayon::spawn`, with the closure in the scope that is current now.
pub fn spawn(job: impl FnOnce() + Send + 'static) {
    let job = carry(job);
    // The call may start the pool or grow its queue, which outlive the caller's work.
    root().scope(|| rayon::spawn(job));
}
