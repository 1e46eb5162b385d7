//! A handle on one tracker: its figures and its settings.

use core::{fmt, ptr};

use super::{Ledger, Storage};
use crate::batch::LevelOf;
use crate::platform::Platform;
use crate::text::Path;
use crate::tree::{Node, ROOT, Totals, Tree, reported};

/// A handle on a holder of memory, such as a tenant, a query or a task.
///
/// A tracker counts its own bytes and its descendants'. Clones refer to the same tracker. The
/// last one may be dropped while blocks live: their bytes stay on the ancestors until freed.
pub struct Tracker<'l, P: Platform, S: Storage> {
    pub(crate) ledger: &'l Ledger<P, S>,
    /// The handle owns one count of this slot's handles, unless it is the root.
    pub(crate) slot: u32,
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// A new handle on a slot that the caller keeps from being reused (T3).
    #[inline]
    pub(crate) fn retain(ledger: &'l Ledger<P, S>, slot: u32) -> Self {
        if slot != ROOT {
            ledger.books.tree.retain(slot);
        }
        Self { ledger, slot }
    }

    #[inline]
    pub(crate) fn tree(&self) -> &'l Tree<P, S::Nodes> {
        &self.ledger.books.tree
    }

    #[inline]
    pub(crate) fn level(&self) -> LevelOf<'l, S> {
        self.tree().level(self.slot)
    }

    #[inline]
    pub(crate) fn node(&self) -> &'l Node<S::Extras> {
        self.tree().node(self.slot)
    }

    /// The name that it was built with. The root's is `root`.
    pub fn name(&self) -> &str {
        // SAFETY: this handle keeps the slot for as long as the name is borrowed (T3).
        unsafe { self.tree().name(self.slot) }
    }

    /// The names from the root down to this tracker.
    pub fn path(&self) -> Path {
        // SAFETY: this handle keeps the slot (T3).
        unsafe { self.tree().path_text(self.slot) }
    }

    /// The tracker above, or `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        (self.slot != ROOT).then(|| Self::retain(self.ledger, self.node().place().parent))
    }

    /// The bytes in use, in one load. It leaves out what threads have deferred, so it may be off
    /// in either direction, by at most `cpus × budget + threads × buffer` and `threads × cap`.
    #[inline]
    pub fn used(&self) -> usize {
        reported(self.node().used())
    }

    /// The bytes in use, with what every thread has deferred. It visits each thread's batch.
    pub fn used_exact(&self) -> usize {
        let sum = self.ledger.books.sum(self.level());
        reported(sum.used.wrapping_add(sum.pending))
    }

    /// What threads have deferred: [`used_exact`](Self::used_exact) less [`used`](Self::used).
    pub fn deferred(&self) -> isize {
        self.ledger.books.sum(self.level()).pending
    }

    /// The most bytes that were ever in use. It visits each thread's batch.
    ///
    /// It is exact if one thread (in a kernel, one CPU) does everything, or if the tracker is charged and credited only
    /// in its own scope, by one thread at a time. Otherwise it is within twice the lag of
    /// [`used`](Self::used).
    pub fn peak(&self) -> usize {
        reported(self.ledger.books.peak(self.level()))
    }

    /// How many charges this tracker itself has refused.
    pub fn refusals(&self) -> usize {
        self.node().refusals()
    }

    /// The events at and beneath this tracker since it was built. It visits every slot.
    /// [`Fixed`](crate::Fixed) storage counts only the refusals and cancellations of present ones.
    pub fn totals(&self) -> Totals {
        self.ledger.books.locked(|_| self.tree().totals(self.slot))
    }

    /// Makes this tracker refuse some of the refusable charges in and beneath it, as if it were at
    /// its limit. They count in [`refusals`](Self::refusals), which so tells whether any was due.
    #[cfg(feature = "testing")]
    pub fn inject(&self, faults: crate::Faults) {
        self.node().faults.set(faults);
    }

    /// The tracker's own limit.
    pub fn limit(&self) -> Option<usize> {
        self.node().stated_limit()
    }

    /// Sets or lifts the limit. One below the usage is allowed, and refuses new charges.
    pub fn set_limit(&self, limit: Option<usize>) {
        self.ledger.books.reconfigure(self.level(), |node| node.set_limit(limit));
    }

    /// Changes the [cap](super::Builder::cap). `None` restores the default.
    pub fn set_cap(&self, cap: Option<usize>) {
        self.ledger.books.reconfigure(self.level(), |node| node.set_cap(cap));
    }

    /// Changes the [refusal threshold](super::Builder::refuse_from). `None` removes it.
    pub fn set_refuse_from(&self, size: Option<usize>) {
        self.ledger.books.reconfigure(self.level(), |node| node.set_threshold(size));
    }
}

impl<P: Platform, S: Storage> Clone for Tracker<'_, P, S> {
    #[inline]
    fn clone(&self) -> Self {
        Self::retain(self.ledger, self.slot)
    }
}

impl<P: Platform, S: Storage> Drop for Tracker<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        if self.slot != ROOT {
            self.tree().release(self.slot);
        }
    }
}

/// Handles are equal if they refer to the same tracker.
impl<P: Platform, S: Storage> PartialEq for Tracker<'_, P, S> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.ledger, other.ledger) && self.slot == other.slot
    }
}

impl<P: Platform, S: Storage> Eq for Tracker<'_, P, S> {}

// No user's code runs while the ledger is half updated, so a panic cannot leave it so.
impl<P: Platform, S: Storage> core::panic::RefUnwindSafe for Ledger<P, S> {}

impl<P: Platform, S: Storage> fmt::Debug for Tracker<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker")
            .field("path", &self.path())
            .field("used", &self.used())
            .field("limit", &self.limit())
            .finish()
    }
}
