//! The few operations by which every charge and every free reaches the tree.
//!
//! [`Direct`] applies each at once, and is all that firmware has. [`Batching`](crate::batch::Batching)
//! defers them in batches. The layers above are written once, over these two traits.
//!
//! A method that is given a context is called inside [`Platform::with_context`], with no lock held.

mod direct;

pub use direct::Direct;

use crate::platform::{Context, Platform};
use crate::sync::Empty;
use crate::tree::{Change, LockedNode, NodeRef, Refusal, Slots, Spares, Tables, Tree};

/// Charging and crediting.
///
/// | A charge that is | And that the backend cannot fail | And that it can |
/// |---|---|---|
/// | Forced | `commit` | The backend's call, then `commit` if it succeeded |
/// | Refusable | `try_charge` | `reserve`, the backend's call, then `commit` or `cancel` |
///
/// No lock is held during the backend's call, and a failure leaves no trace in usage or peak.
pub trait Charging<P: Platform, S: Tables>: Deferring<P, S> {
    /// Whether [`count_charge`](Self::count_charge) and [`count_free`](Self::count_free) can succeed.
    const HAS_FAST_PATHS: bool = false;

    /// Sets room aside for `change` at every tracker on its path, or at none (promise 3).
    fn reserve(&self, context: Option<&Context>, change: &Change) -> Result<(), Refusal>;

    /// Adds `change` to the usage, out of its reservation if it `was_reserved`.
    fn commit(&self, context: Option<&Context>, change: &Change, was_reserved: bool);

    /// Gives back a reservation.
    fn cancel(&self, context: Option<&Context>, change: &Change);

    /// Credits `bytes` to `owner` and those of its ancestors that are at `from_depth` or deeper.
    /// The caller need have no handle on the owner.
    fn uncharge(&self, context: Option<&Context>, owner: u32, bytes: isize, from_depth: u32);

    /// Hears that a context leaves the scope of the tracker `left` for that of `next`.
    #[inline(always)]
    fn switch(&self, _context: &Context, _left: u32, _next: u32) {}

    /// Reserves and commits in one step.
    #[inline(always)]
    fn try_charge(&self, context: Option<&Context>, change: &Change) -> Result<(), Refusal> {
        self.reserve(context, change).map(|()| self.commit(context, change, true))
    }

    /// Whether a forced `change` would stay inside the counter's window. It changes nothing.
    #[inline(always)]
    fn fits_window(&self, _context: Option<&Context>, _change: &Change) -> bool {
        false
    }

    /// The fast path of a global allocator's small block. If it returns false, it did nothing.
    #[inline(always)]
    fn count_charge(&self, _context: &Context, _id: u32, _bytes: isize, _: Heeds) -> bool {
        false
    }

    /// Whether a small block may grow by `growth` to `size` bytes with no more ado than a forced
    /// [`commit`](Self::commit) afterwards.
    #[inline(always)]
    fn admits_growth(&self, _: &Context, _id: u32, _growth: isize, _size: isize, _: Heeds) -> bool {
        false
    }

    /// [`count_charge`](Self::count_charge) for a medium block. It is exact under a threshold.
    #[inline(always)]
    fn count_medium(&self, _context: &Context, _id: u32, _bytes: isize) -> bool {
        false
    }

    /// Whether a medium block is so unlikely to be refused that it may be taken before it is counted.
    #[inline(always)]
    fn admits_medium(&self, _context: &Context, _id: u32, _bytes: isize) -> bool {
        false
    }

    /// The fast path of a global allocator's free. If it returns false, it did nothing.
    #[inline(always)]
    fn count_free(&self, _context: &Context, _owner: u32, _bytes: isize, _: Heeds) -> bool {
        false
    }
}

/// Under which kinds of watching a small request can still take a fast path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Heeds {
    /// Thresholds. Only a small block may slip past a recall (promise 3).
    Thresholds,
    /// A sampler too, since the allocator marks the tags of the blocks that it picks.
    ThresholdsAndSampler,
}

/// A tracker's usage as its node has it, and what the batches add to that.
#[derive(Default)]
pub struct Usage {
    pub exact: usize,
    pub deferred: isize,
    /// Whether the batches may know of a higher peak than the node does.
    pub may_hide_peak: bool,
}

/// Getting at the bytes that are deferred. Each default is right where none are.
pub trait Deferring<P: Platform, S: Tables>: Empty + Sync {
    fn tree(&self) -> &Tree<P, S>;

    #[cfg(feature = "audit")]
    fn audited(&self) -> &dyn crate::batch::Audited;

    /// Lets the platform adopt a context, which is how an OS's port comes to watch for forks.
    #[inline(always)]
    fn adopt(&self, _context: Option<&Context>) {}

    /// Flushes a context's batch and takes it back.
    fn end_context(&self, _context: &Context) {}

    /// Runs `f` on the spare slots of the context's batch, under that batch's lock, if it has one.
    #[inline(always)]
    fn with_spares<R>(&self, _context: &Context, _f: impl FnOnce(&mut Spares) -> R) -> Option<R> {
        None
    }

    /// Runs `f` under one node's lock.
    fn with_node<R>(
        &self,
        _context: Option<&Context>,
        node: NodeRef<'_, S>,
        f: impl FnOnce(&mut LockedNode<'_, P, S>) -> R,
    ) -> R {
        let _ledger = self.tree().lock_ledger();
        f(&mut self.tree().lock(node))
    }

    /// Reads a tracker's usage, and leaves the batches as they are if it can.
    fn usage(&self, _ledger_lock: &Slots, node: NodeRef<'_, S>) -> Usage {
        Usage { exact: node.usage_with(0), ..Usage::default() }
    }

    /// The usage of `node`, if that is certain to be more than its limit.
    fn usage_over_limit(&self, _context: Option<&Context>, node: NodeRef<'_, S>) -> Option<usize> {
        let used = node.usage_with(0);
        (used > node.limit() as usize).then_some(used)
    }

    /// Flushes every lease on `node`, and runs `f` before another can be granted.
    fn with_recalled<R>(
        &self,
        _ledger_lock: &Slots,
        _node: NodeRef<'_, S>,
        f: impl FnOnce() -> R,
    ) -> R {
        f()
    }

    /// Flushes every lease of the batch at `index`. Returns false if there is no such batch.
    fn recall_batch(&self, _ledger_lock: &Slots, _index: usize) -> bool {
        false
    }

    /// Flushes every lease of every batch in one turn of the lock, as only a fork needs.
    #[cfg(not(loom))]
    fn recall_all(&self, ledger_lock: &Slots) {
        (0..).find(|index| !self.recall_batch(ledger_lock, *index));
    }

    /// Ends the leases on a dropped tracker, as far as that can be done without their owners.
    #[inline(always)]
    fn end_leases(&self, _ledger_lock: &Slots, _dropped: NodeRef<'_, S>) {}

    /// See [`Ledger::set_budget`](crate::Ledger::set_budget).
    fn set_budget(&self, _ledger_lock: &Slots, _per_cpu: usize, _buffer: usize) {}

    /// The memory that the batches take outside the ledger's own value.
    fn mapped_bytes(&self, _ledger_lock: &Slots) -> usize {
        0
    }

    /// Before a fork: gives the context a batch even if it has ended, so that it needs no lock
    /// that the fork holds. Returns a number that stands for that batch.
    #[cfg(not(loom))]
    fn batch_for_fork(&self, _context: Option<&Context>) -> usize {
        0
    }

    /// Before a fork: locks every batch but `own`, and leaves them locked.
    #[cfg(not(loom))]
    fn lock_other_batches(&self, _ledger_lock: &Slots, _own: usize) {}

    /// After a fork: unlocks those batches, and in the child takes them back.
    ///
    /// # Safety
    /// The caller has held the ledger's lock since it called
    /// [`lock_other_batches`](Self::lock_other_batches) with `own`, and calls this once. With
    /// `in_child`, their contexts never run again.
    #[cfg(not(loom))]
    unsafe fn unlock_other_batches(&self, _ledger_lock: &mut Slots, _own: usize, _in_child: bool) {}
}
