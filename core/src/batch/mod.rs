//! Deferring charges without losing exact limits.
//!
//! A context charges its *batch*, which publishes to the tree now and then. A batch has a
//! [`Counter`] that its owner moves without a lock, and [`Leases`] under a lock, one for each
//! tracker that it defers bytes for. The counter takes the charges and frees of one tracker (the
//! *focus*), and in its *lane* the frees of one other.
//!
//! - **B1.** Only the owner moves the counter, aims it and opens its edges. Anyone who holds the
//!   batch's lock may read it, and close the edges.
//! - **B2.** The edges keep every lease that the counter stands for inside its window, and inside
//!   the batch's share of the per-CPU budget.
//! - **B3.** A tracker's `held` and `refunds` include every window on it.
//! - **B4.** A refusable charge is decided under the batch's lock, so no recall overlaps it.
//! - **B5.** A forced charge or a free may pass an edge just as a recall closes it. So a recalled
//!   lease stays, with a window wide enough for that free, until the owner next takes the lock
//!   or the tracker has nothing left to free.
//! - **B6.** A free is stored before its edge is read. One that finds itself past the edge is in
//!   flight until the owner has taken the lock, which it does next. So once a recall has closed
//!   the edges, one [`Platform::barrier`] shows it every other free, and B5's window can go.

#[cfg(feature = "audit")]
mod audit;
mod budget;
mod charge;
mod counter;
mod credit;
mod desk;
mod direct;
mod figures;
mod focus;
#[cfg(not(loom))]
mod fork;
mod lane;
mod lease;
mod recall;
mod registry;
mod reserve;
mod seat;
mod switch;
mod watch;

#[cfg(feature = "audit")]
pub use audit::Audit;
pub use budget::{Budget, Cpu};
pub use charge::Admission;
pub use counter::{Credit, INLINE_BELOW};
#[cfg(not(loom))]
pub use fork::Stopped;
pub use reserve::Refusal;
pub use watch::Watch;

use core::ops::Deref;

use self::counter::Counter;
use self::lease::Leases;
use self::registry::Registry;
use crate::platform::{Context, Platform};
use crate::sync::{CacheLine, Guard, Lock, empty, impl_empty};
use crate::tree::{Extras, Level, Node, Rooted, Table, Tree};

/// The tables of a ledger.
pub trait Tables: 'static {
    type Extras: Extras;
    type Nodes: Rooted<Item = Node<Self::Extras>>;
    type Batches: Table<Item = Batch>;
    type Cpus: Table<Item = Cpu>;
    /// Each has one item if there are batches.
    type Budget: Table<Item = Budget>;
    type Watch: Table<Item = Watch>;
}

/// One tracker on a path of a ledger with the tables `S`.
pub type LevelOf<'t, S> = Level<'t, <S as Tables>::Extras>;

/// What one context has deferred.
#[repr(C)]
pub struct Batch {
    align: [CacheLine; 0],
    counter: Counter,
    leases: Lock<Leases>,
}
impl_empty!([] Batch { align, counter, leases });

/// The running context, inside [`Platform::with_context`], and the batch that it owns.
#[derive(Clone, Copy)]
struct Own<'b> {
    context: &'b Context,
    batch: &'b Batch,
}

impl<'b> Own<'b> {
    #[inline(always)]
    fn lock<P: Platform>(self) -> Held<'b> {
        self.batch.leases.lock(P::relax)
    }

    /// See [`Counter::charge`].
    #[inline(always)]
    fn charge(self, bytes: isize) -> bool {
        // SAFETY: the context is the running one, and the batch is its own.
        unsafe { self.batch.counter.charge(bytes) }
    }
}

impl Deref for Own<'_> {
    type Target = Batch;

    #[inline(always)]
    fn deref(&self) -> &Batch {
        self.batch
    }
}

/// A batch's lock, taken.
type Held<'b> = Guard<'b, Leases>;

/// The tree together with the batches that defer charges to it.
///
/// What the fast path reads comes first, within reach of a short offset.
#[repr(C)]
pub struct Books<P, S: Tables> {
    watch: S::Watch,
    budget: S::Budget,
    pub platform: P,
    batches: S::Batches,
    /// The ledger's lock.
    registry: Lock<Registry>,
    pub tree: Tree<P, S::Nodes>,
    cpus: S::Cpus,
}
impl_empty!([P: Platform, S: Tables] Books<P, S> = Self {
    platform: P::NEW,
    tree: empty!(),
    batches: empty!(),
    cpus: empty!(),
    budget: empty!(),
    watch: empty!(),
    registry: empty!(),
});

impl<P: Platform, S: Tables> Books<P, S> {
    /// Runs `f` under the ledger's lock.
    pub fn locked<R>(&self, f: impl FnOnce(&mut Registry) -> R) -> R {
        self.platform.with_context(|context| {
            // Adopting the context is what tells an OS's port to watch for forks.
            self.batch_or_start(context);
            f(&mut self.lock())
        })
    }

    /// Takes the ledger's lock, inside [`Platform::with_context`].
    #[inline]
    fn lock(&self) -> Guard<'_, Registry> {
        if P::IS_EXCLUSIVE {
            self.registry.lock_uncontended()
        } else {
            self.registry.lock(P::relax)
        }
    }
}
