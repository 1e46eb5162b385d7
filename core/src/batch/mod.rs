//! Deferring charges without losing exact limits.
//!
//! A context charges its own *batch*, and so writes no cache line that another CPU uses. A batch
//! has two parts:
//!
//! ```text
//! counter   no lock         takes one tracker's charges and frees, and in its lane others' frees
//!    | flush, when the counter would leave its window
//! leases    the batch's     one for each tracker that the batch defers bytes for, ancestors too
//!    | flush, when a lease would leave its window, a scope ends or another context recalls it
//! nodes     each its own    know the sum of their leases' windows, which is what limits go by
//! ```
//!
//! Read [`lease`], [`reserve`] and [`recall`] for why a limit is exact. The rest is for speed, and
//! [`tallies`] has three more rules.
//!
//! - **B1.** Only the batch's owner moves the counter, points it at a tracker and opens its window.
//!   Anyone who holds the batch's lock may read it, and close its window.
//! - **B2.** The counter's window keeps every lease on its path inside that lease's own window, and
//!   inside the batch's contribution to the per-CPU budget.
//! - **B3.** A node's `held` includes every lease's charge window, and its `free_windows` every
//!   lease's free window.
//! - **B4.** A refusable charge is decided under the batch's lock, so no recall of it overlaps. A
//!   small block that is refusable only by a threshold may instead be counted as in B5.
//! - **B5.** A forced charge or a free takes no lock, so it may test the window just before a recall
//!   closes it, and store just after. So a recalled lease on the counter's path stays, with a free
//!   window wide enough for such frees, until the owner next takes the lock.

#[cfg(feature = "audit")]
mod audit;
mod budget;
mod charge;
mod counter;
mod fast_paths;
mod flush;
mod impossible;
mod lane;
mod lease;
mod lease_key;
mod locked;
mod pool;
mod recall;
mod reserve;
mod switch;
mod tallies;
mod tally_table;

use core::ops::Deref;

#[cfg(feature = "audit")]
pub use audit::{Audit, Audited};
pub use budget::Cpu;
pub use counter::{MEDIUM_BELOW, SMALL_BELOW};
pub use tally_table::{NoTallyTables, TallyTable};

use self::budget::Budget;
use self::counter::Counter;
use self::lease::Leases;
use self::pool::Pool;
use crate::platform::{Context, Platform};
use crate::sync::{CacheLine, Guard, Lock, impl_empty};
use crate::tree::{Full, RealTable, Table, Tables, Tree, Zeroed};

/// The tables of a ledger with batches.
pub trait BatchTables: Tables<Extras = Full> {
    type Batches: RealTable<Item = Batch>;
    type Cpus: Table<Item = Cpu>;
    /// Its items never move, even if the ledger does.
    type TallyTables: Table<Item = TallyTable>;
}

/// A tree, and the batches that defer charges to it.
///
/// The batches come first, where the fast path reaches them with a short offset.
#[repr(C)]
pub struct Batching<P, S: BatchTables> {
    budget: Budget,
    pool: Pool,
    batches: S::Batches,
    tree: Tree<P, S>,
    cpus: S::Cpus,
    tally_tables: S::TallyTables,
}
impl_empty!([P: Platform, S: BatchTables] Batching<P, S> {
    budget, pool, batches, tree, cpus, tally_tables
});

impl<P, S: BatchTables> Batching<P, S> {
    const HAS_TALLIES: bool = S::TallyTables::GROWS;
}

/// What one context has deferred.
#[repr(C)]
pub struct Batch {
    align: [CacheLine; 0],
    counter: Counter,
    /// The batch's lock.
    leases: Lock<Leases>,
}
impl_empty!([] Batch { align, counter, leases });

// SAFETY: every field is an integer, a flag, a raw pointer or an unlocked spin lock, and starts as 0.
unsafe impl Zeroed for Batch {}

/// A batch's lock, taken.
type LeasesGuard<'b> = Guard<'b, Leases>;

/// The running context, inside [`Platform::with_context`], and the batch that it owns.
#[derive(Clone, Copy)]
struct OwnBatch<'b> {
    context: &'b Context,
    batch: &'b Batch,
}

impl<'b> OwnBatch<'b> {
    #[inline(always)]
    fn lock<P: Platform>(self) -> LeasesGuard<'b> {
        self.batch.leases.lock(P::relax)
    }

    /// See [`Counter::charge`].
    #[inline(always)]
    fn charge(self, bytes: isize) -> bool {
        // SAFETY: the context is the running one, and the batch is its own.
        unsafe { self.batch.counter.charge(bytes) }
    }
}

impl Deref for OwnBatch<'_> {
    type Target = Batch;

    #[inline(always)]
    fn deref(&self) -> &Batch {
        self.batch
    }
}
