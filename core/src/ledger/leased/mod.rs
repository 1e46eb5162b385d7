//! The leased form, for kernels and processes. It has one kind of deferred state: the **lease**.
//!
//! A lease is one thread's **signed untracked counter** for one tracker, with a *window* that the
//! count may move in. Nearly every charge and every free is the same step: find the thread's lease
//! for an id, and move its count. That takes no lock, and writes nothing that threads share. In a
//! kernel, read "CPU" for "thread".
//!
//! ```text
//!  shared                    one thread's table of leases
//!  CPU's budget <- covers -- the root's lease    [-------------- window --------------]
//!  tenant       <- counts -- the tenant's lease      [------- lent -------]
//!  request      <- counts -- the request's lease        [-- lent --]   ^ count
//! ```
//!
//! # Invariants
//!
//! 1. **Usage.** A tracker's true usage is its account's `used`, plus the counts of the leases on it
//!    and beneath it, less what recalls have already reported of those counts.
//! 2. **Nesting.** A lease's parent is the same thread's lease on the parent tracker. A lease borrows
//!    its window from its parent, and the root's lease borrows from the **two-sided per-CPU budget**.
//!    No window exceeds its tracker's cap. So one window bounds all that a thread defers beneath a
//!    tracker (promise 5).
//! 3. **Bounds.** A node knows the sum of its leases' windows: `up` for charges and `down` for frees.
//!    So the true usage lies from `used - down` to `used + up`.
//!    The upper bound plus the reserved bytes is called *held*.
//! 4. **Room.** Unless a node is marked as *overdrawn*, it holds no more than its limit. The mark is
//!    set only during a recall, when the usage is exact. So every overrun is a true one.
//! 5. **Validation.** While a lease is *validated*, no tracker on its path is overdrawn, stopped or
//!    on alert. Whoever would make that untrue recalls the leases first. So a charge that fits a
//!    validated window fits every limit, and a checkpoint reads one flag.
//! 6. **Ownership.** Only a table's thread moves a count, or opens, renews or ends a lease. Another
//!    thread may recall leases, under the table's lock.
//! 7. **Late updates.** The thread may store a count just after a recall has read that count. The
//!    next recall reads the count again. Until a recalled lease ends, its node allows for late frees
//!    of the lease's whole width.
//! 8. **Order.** For exact peaks, a thread [*propagates*](peak) each lease's changes to the leases above
//!    it, in order. Only one lease in a table, the *active* one, has charges that are not yet propagated.
//!    Any other lease with such frees is in the table's queue, and its frees count as having come first.
//! 9. **Lifetime.** A tracker has a node while it has a handle, a lease, a recall or a child with a
//!    node. After that it may be *retired*, and keep only a [record](records) until its last free.
//!
//! # Why a limit is exact
//!
//! A refusable charge that fits above *held* truly fits, and is granted. One that does not fit above
//! the lower bound truly does not, and is refused. In between, a [recall] closes every lease on the
//! tracker and adds their counts to `used`, which is then the truth and decides. A charge that the caller
//! made refusable is never a late update, since it is decided under the table's lock, which a recall takes.
//!
//! # Locks
//!
//! They are taken in this order: the [gate](fork_gate), one table, and nodes from child to parent. A
//! thread that locks a node has passed the gate or holds a table's lock.
//!
//! Read [`counter`], [`node`], [`renew`], [`recall`] and [`peak`], in that order. The rest is
//! bookkeeping.

mod budget;
mod charge;
mod contexts;
mod counter;
mod credit;
mod fork_gate;
mod free_list;
mod holders;
mod leases;
mod lifetime;
mod node;
mod operations;
mod peak;
mod recall;
mod records;
mod renew;
mod table;
mod window;

use core::borrow::BorrowMut;

pub use budget::Cpu;
pub use leases::FIRST_SLOTS;
pub use records::Record;

use self::budget::Budget;
use self::fork_gate::ForkGate;
use self::free_list::FreeList;
use self::lifetime::NameQuotas;
use self::node::Node;
use self::table::Table;
use super::base::array::{Array, Zeroed};
use super::base::sync::{AtomicIndex, AtomicUsize, CacheLine, Empty, empty, impl_empty};
use super::form::State;
use super::port::Platform;

/// The arrays that a leased ledger is made of.
pub trait Tables: Sized + 'static {
    /// Whether the arrays grow, as a process's do. If they do not, a dropped tracker keeps its
    /// node until a build finds no free one.
    const GROWS: bool;
    /// The most leases that one table has. It is a power of two.
    const SLOTS: usize;

    type Nodes<I: Zeroed>: Array<I>;
    type Records: Array<Record>;
    /// One table of leases for each context.
    type Contexts<I: Zeroed>: Array<I>;
    type Cpus: Array<Cpu>;
    /// A plain array of [`Self::SLOTS`] items.
    type PerSlot<I: Empty + Send + Sync>: BorrowMut<[I]> + Empty + Send + Sync;
}

/// A ledger whose contexts defer their charges in leases.
#[repr(C)]
pub struct Leased<P, D: State, T: Tables> {
    platform: P,
    tables: T::Contexts<Table<T>>,
    records: T::Records,
    nodes: T::Nodes<Node<D>>,
    budget: Budget<T::Cpus>,
    gate: ForkGate,
    // Every build and every drop writes what follows, so it has cache lines of its own.
    align: [CacheLine; 0],
    free_nodes: FreeList,
    free_ids: FreeList,
    free_tables: FreeList,
    /// How many slots the tables have grown by, all together.
    grown_slots: AtomicIndex,
    impossible_credits: AtomicUsize,
    name_quotas: NameQuotas,
}
impl_empty!([P: Platform, D: State, T: Tables] Leased<P, D, T> = Self {
    platform: P::NEW,
    tables: empty!(),
    records: empty!(),
    nodes: empty!(),
    budget: empty!(),
    gate: empty!(),
    align: empty!(),
    free_nodes: empty!(),
    free_ids: empty!(),
    free_tables: empty!(),
    grown_slots: empty!(),
    impossible_credits: empty!(),
    name_quotas: empty!(),
});
