//! The ledger itself.

use super::Tracker;
use crate::batch::{Books, Refusal, Tables};
use crate::error::Error;
use crate::platform::Platform;
use crate::sync::{Empty, empty};
use crate::tree::{CAPACITY, ROOT, reported};

/// Where a ledger keeps its tables: [`Fixed`](crate::Fixed), [`Batched`](crate::Batched) or
/// [`Growing`](crate::Growing).
pub trait Storage: Sealed {}

impl<S: Sealed> Storage for S {}

pub trait Sealed: Tables {
    /// The width of the tag at the end of a block.
    const TAG_BYTES: usize;
    type Owners: OwnerMap;
}

/// Records the owners of large blocks, so that a tag does not push them into the next size class.
pub trait OwnerMap: Empty + Sync {
    /// The least size of a block in the map. Every smaller block carries a tag.
    const LEAST_BLOCK: usize;

    /// Returns false if there is no memory to record it, and the block then reads as the root's.
    fn set(&self, address: usize, slot: u32) -> bool;

    fn get(&self, address: usize) -> u32;
}

/// A tree of trackers, with everything that is needed to charge them.
///
/// It is a plain value that needs no heap and no set-up, so a kernel or firmware keeps one in a
/// `static`. `P` says how it finds out who is running, and `S` how much room it has.
#[repr(C)]
pub struct Ledger<P, S: Storage> {
    pub(crate) books: Books<P, S>,
    pub(crate) owners: S::Owners,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// A ledger with only a root, which has no limit.
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        Self { books: empty!(), owners: empty!() }
    }

    /// A ledger with only a root, which has no limit.
    #[cfg(loom)]
    pub fn new() -> Self {
        Self { books: empty!(), owners: empty!() }
    }

    /// The tracker that counts everything.
    pub const fn root(&self) -> Tracker<'_, P, S> {
        Tracker { ledger: self, slot: ROOT }
    }

    /// The platform, as [`Platform::NEW`] made it.
    pub const fn platform(&self) -> &P {
        &self.books.platform
    }

    /// Sets how far [`Tracker::used`] may lag: by `per_cpu` bytes for each CPU, plus `buffer` for
    /// each thread. The defaults are 8 MiB and 32 KiB. With `per_cpu` 0, only caps bound the lag.
    pub fn set_budget(&self, per_cpu: usize, buffer: usize) {
        self.books.set_budget(per_cpu, buffer);
    }

    /// Publishes what every context has deferred, without waiting for any of them.
    pub fn flush(&self) {
        self.books.locked(|registry| self.books.recall_all(registry));
    }

    /// Gives up the running context's scope and batch, as when a thread ends or a CPU goes
    /// offline. It can still allocate and free, and those bytes go straight to the tree.
    pub fn end_context(&self) {
        drop(self.swap_scope(self.root().into()));
        self.books.platform.with_context(|context| {
            if let Some(context) = context {
                self.books.end_batch(context);
            }
        });
    }

    /// Lets a context that has ended take a batch again, as when a CPU comes back online.
    pub fn resume_context(&self) {
        self.books.platform.with_context(|context| {
            if let Some(context) = context {
                context.asked_for_batch.set(false);
            }
        });
    }

    /// A view of the ledger's internals, for tests and benchmarks.
    #[cfg(feature = "audit")]
    pub fn audit(&self) -> crate::Audit<'_, P, S> {
        crate::Audit(&self.books)
    }
}

impl<P: Platform, S: Storage> Default for Ledger<P, S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// The error for a charge to this tracker that it or an ancestor refused.
    #[cold]
    pub(crate) fn refused(&self, refusal: Refusal) -> Error {
        let Refusal { depth, requested, used, limit } = refusal;
        if requested <= limit.saturating_sub(used) {
            return Error::MemoryShort { requested: reported(requested) };
        }
        if limit == CAPACITY {
            return Error::TooLarge;
        }
        let refuser = self.tree().path(self.slot).find(|level| level.depth == depth);
        // SAFETY: this handle keeps every slot on its path (T3).
        let tracker = unsafe { self.tree().path_text(refuser.map_or(ROOT, |level| level.slot)) };
        let [requested, used, limit] = [requested, used, limit].map(reported);
        Error::Refused { tracker, requested, used, limit }
    }
}
