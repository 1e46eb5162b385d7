//! The ledger itself.

use super::Tracker;
use crate::charging::{Charging, Deferring};
use crate::platform::{Context, Platform};
use crate::sync::{Empty, empty, impl_empty};
use crate::tree::{Extras, ROOT, Slots, Spares, Table, Tables, Tree};

/// Where a ledger keeps its tables: [`Fixed`](crate::Fixed), [`Batched`](crate::Batched) or
/// [`Growing`](crate::Growing).
pub trait Storage: Sealed {}

impl<S: Sealed> Storage for S {}

pub trait Sealed: Tables {
    /// The width of the tag at the end of a block.
    const TAG_BYTES: usize;
    /// How charges reach the tree: directly, or through batches.
    type Charging<P: Platform>: Charging<P, Self>;
    type OwnerMap: OwnerMap;
}

/// Records the owners of large blocks, so that a tag does not push them into the next size class.
pub trait OwnerMap: Empty + Sync {
    /// The least size of a block in the map. Every smaller block carries a tag.
    const LEAST_BLOCK: usize;

    /// Returns false if there is no memory to record it, and the block then reads as the root's.
    fn set(&self, address: usize, owner: u32) -> bool;

    fn get(&self, address: usize) -> u32;

    /// The memory that the map has written.
    fn mapped_bytes(&self) -> usize;
}

#[cfg(feature = "sample")]
type Sampling = crate::sample::Sampling;
#[cfg(not(feature = "sample"))]
type Sampling = ();

/// A tree of trackers, with everything that is needed to charge them.
///
/// It is a plain value that needs no heap and no set-up, so a kernel or firmware keeps one in a
/// `static`. `P` says how it finds out who is running, and `S` how much room it has.
#[repr(C)]
pub struct Ledger<P: Platform, S: Storage> {
    pub(crate) sampling: <S::Extras as Extras>::IfFull<Sampling>,
    pub(crate) charging: S::Charging<P>,
    pub(crate) owner_map: S::OwnerMap,
    /// Marks the large blocks of an `Unsized` that it does not count. The owner map cannot, since the
    /// allocator that does count such a block writes the same entry.
    pub(crate) uncounted: S::OwnerMap,
}
impl_empty!([P: Platform, S: Storage] Ledger<P, S> { sampling, charging, owner_map, uncounted });

impl<P: Platform, S: Storage> Ledger<P, S> {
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
        &self.tree().platform
    }

    #[inline(always)]
    pub(crate) fn tree(&self) -> &Tree<P, S> {
        self.charging.tree()
    }

    #[inline(always)]
    pub(crate) fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        self.platform().with_context(f)
    }

    /// Runs `f` under the ledger's lock. It must not drop a tracker, which may take that lock.
    #[inline]
    pub(crate) fn locked<R>(&self, f: impl FnOnce(&mut Slots) -> R) -> R {
        self.with_context(|context| {
            self.charging.adopt(context);
            self.tree().with_slots(f)
        })
    }

    /// [`Self::locked`], for building or dropping a tracker. If the lock is taken, it first offers
    /// the context's spare slots to `instead`, which may make do with those.
    #[inline(always)]
    pub(crate) fn locked_unless_busy<R>(
        &self,
        instead: impl FnOnce(&mut Spares) -> Option<R>,
        f: impl FnOnce(&mut Slots) -> R,
    ) -> R {
        if !S::Nodes::GROWS {
            return self.locked(f);
        }
        self.with_context(|context| {
            self.charging.adopt(context);
            let (tree, ledger_lock) = (self.tree(), self.tree().try_lock_ledger());
            if let Some(context) = context.filter(|_| ledger_lock.is_none()) {
                context.needs_spares.set(true);
                if let Some(result) = self.charging.with_spares(context, instead).flatten() {
                    return result;
                }
            }
            let mut slots = ledger_lock.unwrap_or_else(|| tree.lock_ledger());
            let result: R = f(&mut slots);
            if let Some(context) = context.filter(|context| context.needs_spares.get()) {
                context.needs_spares.set(false);
                self.charging.with_spares(context, |spares| tree.restock(&mut slots, spares));
            }
            result
        })
    }

    /// Sets how far [`Tracker::used`] may lag: by `per_cpu` bytes for each CPU, plus `buffer` for
    /// each thread. The defaults are 8 MiB and 32 KiB. With `per_cpu` 0, only caps bound the lag.
    pub fn set_budget(&self, per_cpu: usize, buffer: usize) {
        self.locked(|lock| self.charging.set_budget(lock, per_cpu, buffer));
        self.flush();
    }

    /// Adds what every context has deferred to the trackers, without waiting for any of them.
    pub fn flush(&self) {
        // One batch at a time, so that interrupts are not masked for longer with more CPUs.
        let mut index: usize = 0;
        while S::Extras::IS_FULL && self.locked(|lock| self.charging.recall_batch(lock, index)) {
            index += 1;
        }
    }

    /// The memory that the ledger itself takes, which no tracker is charged for: its own value, and
    /// as much of the tables that it has mapped as it has ever used.
    pub fn overhead(&self) -> usize {
        let tables =
            self.locked(|lock| self.tree().mapped_bytes(lock) + self.charging.mapped_bytes(lock));
        size_of::<Self>() + tables + self.owner_map.mapped_bytes() + self.uncounted.mapped_bytes()
    }

    /// Gives up the running context's scope and batch, as when a thread ends or a CPU goes
    /// offline. It can still allocate and free, and those bytes go straight to the tree.
    pub fn end_context(&self) {
        drop(self.swap_scope(self.root().into()));
        self.with_context(|context| context.map(|context| self.charging.end_context(context)));
    }

    /// Lets a context that has ended take a batch again, as when a CPU comes back online.
    pub fn resume_context(&self) {
        self.with_context(|context| context.map(|context| context.asked_for_batch.set(false)));
    }

    /// A view of the ledger's internals, for tests and benchmarks.
    #[cfg(feature = "audit")]
    pub fn audit(&self) -> crate::Audit<'_, P, S> {
        crate::Audit { tree: self.tree(), batches: self.charging.audited() }
    }
}

impl<P: Platform, S: Storage> Default for Ledger<P, S> {
    fn default() -> Self {
        Self::new()
    }
}

// No user's code runs while the ledger is half updated, so a panic cannot leave it so.
impl<P: Platform, S: Storage> core::panic::RefUnwindSafe for Ledger<P, S> {}
