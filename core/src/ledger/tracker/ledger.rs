//! The ledger itself.

use super::Tracker;
use crate::ledger::base::sync::{empty, impl_empty};
use crate::ledger::form::{Deferring, Form, ROOT};
use crate::ledger::port::{Context, KillsDeferred, Platform};
use crate::ledger::seam::{LargeOwners, Seam, Shape};

pub type FormOf<P, S> = <S as Shape>::Form<P, <S as Seam>::TrackerState>;

/// A tree of trackers, with everything that is needed to charge them.
///
/// It is a plain value that needs no heap and no set-up, so a kernel or firmware keeps one in a
/// `static`. `P` says how it finds out who is running, and `S`, a [`Storage`](crate::Storage), how
/// much room it has.
#[repr(C)]
pub struct Ledger<P: Platform, S: Seam> {
    pub(crate) form: FormOf<P, S>,
    pub(crate) large_owners: S::LargeOwners,
    /// The storage of the features above the seam.
    pub(crate) state: S::LedgerState,
}
impl_empty!([P: Platform, S: Seam] Ledger<P, S> { form, large_owners, state });

impl<P: Platform, S: Seam> Ledger<P, S> {
    /// Whether the ledger has the leased form.
    pub(crate) const HAS_LEASES: bool = <FormOf<P, S>>::HAS_LEASES;

    /// A ledger with only a root, which has no limit.
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        // Naming the constant is what checks the storage's sizes, even if no block is ever tagged.
        let _ = S::TAG_BYTES;
        empty!()
    }

    /// A ledger with only a root, which has no limit.
    #[cfg(loom)]
    pub fn new() -> Self {
        empty!()
    }

    /// The tracker that counts everything.
    pub const fn root(&self) -> Tracker<'_, P, S> {
        Tracker { ledger: self, id: ROOT }
    }

    /// The platform, as [`Platform::NEW`] made it.
    #[inline(always)]
    pub fn platform(&self) -> &P {
        self.form.platform()
    }

    #[inline(always)]
    pub(crate) fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        self.platform().with_context(f)
    }

    /// Keeps the running task from being killed until the result is dropped. A call needs that while
    /// it has a reservation, a recall, a half-made move or a handle of its own outside [`Self::with_context`].
    #[inline(always)]
    pub(crate) fn defer_kills(&self) -> KillsDeferred<'_, P> {
        KillsDeferred::on(self.platform())
    }

    /// Sets how far [`Tracker::used`] may lag: by `per_cpu` bytes for each CPU, plus `buffer` for
    /// each thread. The defaults are 8 MiB and 32 KiB. With `per_cpu` 0, only caps bound the lag.
    pub fn set_budget(&self, per_cpu: usize, buffer: usize) {
        self.form.set_budget(per_cpu, buffer);
        self.flush();
    }

    /// Adds what every context has deferred to the trackers, without waiting for any context to answer.
    pub fn flush(&self) {
        if Self::HAS_LEASES {
            self.root().exactly(|_| ());
        }
    }

    /// The memory that the ledger itself takes, which no tracker is charged for: its own value, and
    /// as much of the tables that it has mapped as is in use.
    pub fn overhead(&self) -> usize {
        size_of::<Self>()
            + self.form.mapped_bytes()
            + self.large_owners.mapped_bytes()
            + S::overhead()
    }

    /// Gives up the running context's scope and leases, as when a thread ends or a CPU goes
    /// offline. The context can still allocate and free, and then defers nothing.
    pub fn end_context(&self) {
        drop(self.swap_scope(self.root().into()));
        self.form.end_context();
    }

    /// Lets a context that has ended take leases again, as when a CPU comes back online.
    pub fn resume_context(&self) {
        self.with_context(|context| context.map(|context| context.has_asked_for_table.set(false)));
    }
}

impl<P: Platform, S: Seam> Default for Ledger<P, S> {
    fn default() -> Self {
        Self::new()
    }
}

// No user's code runs while the ledger is half updated, so a panic cannot leave it so.
impl<P: Platform, S: Seam> core::panic::RefUnwindSafe for Ledger<P, S> {}
