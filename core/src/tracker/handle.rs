//! A handle on one tracker: its relatives, its figures and its settings.

use core::hash::{Hash, Hasher};
use core::{fmt, ptr};

use super::{Ledger, Storage};
use crate::charging::{Deferring, Usage};
use crate::platform::Platform;
use crate::text::Path;
use crate::tree::{
    Extras, LockedNode, NodeRef, REVIEWS_FOR_A_DROP, ROOT, Spares, Totals, Tree, Walk,
};

/// A handle on a holder of memory, such as a tenant, a query or a task.
///
/// A tracker counts its own bytes and its descendants'. Clones refer to the same tracker. The
/// last one may be dropped while blocks live: their bytes stay on the ancestors until freed.
pub struct Tracker<'l, P: Platform, S: Storage> {
    pub(crate) ledger: &'l Ledger<P, S>,
    /// The handle owns one count of this tracker's handles, unless it is the root.
    pub(crate) id: u32,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Adds a handle on a tracker that the caller keeps in place (T3).
    #[inline(always)]
    pub(crate) fn retain(&self, id: u32) {
        if id != ROOT {
            self.retain_child(id);
        }
    }

    #[inline(never)]
    fn retain_child(&self, id: u32) {
        self.tree().node_of(id).retain();
    }

    /// Removes a handle. The caller holds no lock.
    #[inline(always)]
    pub(crate) fn release(&self, id: u32) {
        if id != ROOT {
            self.release_child(id);
        }
    }

    #[inline(never)]
    fn release_child(&self, id: u32) {
        let _deferred = self.defer_kills();
        let (tree, slot) = (self.tree(), self.tree().slot_of(id));
        if tree.node_in(slot).release() && S::Extras::IS_FULL {
            self.drop_tracker(slot);
        }
    }

    /// Queues a tracker whose last handle has gone.
    #[inline]
    fn drop_tracker(&self, slot: u32) {
        let later = |spares: &mut Spares| spares.drop_later(slot);
        self.locked_unless_busy(later, |slots| {
            self.tree().enqueue_dropped(slots, slot);
            for _ in 0..REVIEWS_FOR_A_DROP {
                self.review_dropped(slots, self.tree().is_full(slots));
            }
        });
    }

    /// A new handle on a tracker that the caller keeps in place (T3).
    #[inline]
    pub(crate) fn handle(&self, id: u32) -> Tracker<'_, P, S> {
        self.retain(id);
        Tracker { ledger: self, id }
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    #[inline(always)]
    pub(crate) fn tree(&self) -> &'l Tree<P, S> {
        self.ledger.tree()
    }

    #[inline(always)]
    pub(crate) fn node(&self) -> NodeRef<'l, S> {
        self.tree().node(self.id)
    }

    /// The name that it was built with. The root's is `root`.
    pub fn name(&self) -> &str {
        // SAFETY: this handle keeps the node in place for as long as the name is borrowed (T3).
        unsafe { self.tree().name(self.node()) }
    }

    /// The names from the root down to this tracker.
    pub fn path(&self) -> Path {
        // SAFETY: this handle keeps the node in place (T3).
        unsafe { self.tree().path_text(self.node()) }
    }

    /// How many levels it is below the root.
    pub fn depth(&self) -> usize {
        self.node().depth as usize
    }

    /// The tracker above, or `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        Some(self.ledger.handle(self.tree().parent(&self.node())?.id()))
    }

    /// The trackers directly beneath this one, newest first. One whose handles are all gone is left
    /// out, unless it has children. No lock is held between them.
    pub fn children(&self) -> Children<'l, P, S> {
        Children { walk: self.tree().descendants(self.node(), 1), parent: self.clone() }
    }

    /// The bytes in use, in one load. It leaves out what threads have deferred, so it may be off
    /// in either direction, by at most `cpus × budget + threads × buffer` and `threads × cap`.
    #[inline]
    pub fn used(&self) -> usize {
        self.node().usage_with(0)
    }

    /// The bytes in use, with what every thread has deferred. It visits each thread's batch.
    pub fn used_exact(&self) -> usize {
        self.usage().exact
    }

    /// What threads have deferred: [`used_exact`](Self::used_exact) less [`used`](Self::used).
    pub fn deferred(&self) -> isize {
        self.usage().deferred
    }

    fn usage(&self) -> Usage {
        if !S::Extras::IS_FULL {
            return Usage { exact: self.used(), ..Usage::default() };
        }
        self.ledger.locked(|lock| self.ledger.charging.usage(lock, self.node()))
    }

    /// The most bytes that were in use since the tracker was built, or since
    /// [`reset_peak`](Self::reset_peak). It visits each thread's batch.
    ///
    /// It is exact if one thread (in a kernel, one CPU) does everything, or if the tracker is
    /// charged and credited only in its own scope, by one thread at a time. Otherwise it is within
    /// twice the lag of [`used`](Self::used).
    pub fn peak(&self) -> usize {
        if self.usage().may_hide_peak {
            self.ledger.locked(|lock| self.ledger.charging.with_recalled(lock, self.node(), || ()));
        }
        self.flushed_peak()
    }

    /// The [`peak`](Self::peak) without what threads have deferred. It takes no lock, so a signal
    /// handler may call it.
    pub fn flushed_peak(&self) -> usize {
        self.node().peak()
    }

    /// Starts this tracker's [`peak`](Self::peak) again from its present usage, as for the peak of
    /// each interval. Its ancestors and descendants keep theirs.
    pub fn reset_peak(&self) {
        let (charging, node) = (&self.ledger.charging, self.node());
        self.ledger.locked(|lock| {
            charging.with_recalled(lock, node, || self.tree().lock(node).reset_peak())
        });
    }

    /// How many charges this tracker itself has refused.
    pub fn refusals(&self) -> usize {
        self.node().refusals()
    }

    /// The events at and beneath this tracker since it was built.
    /// [`Fixed`](crate::Fixed) storage counts only those of present trackers, and no forced bytes.
    /// There, each tracker's own counts other than refusals stop at 255.
    pub fn totals(&self) -> Totals {
        let _deferred = self.ledger.defer_kills();
        self.tree().totals(self.node())
    }

    /// Makes this tracker refuse some of the refusable charges in and beneath it, as if it were at
    /// its limit. They count in [`refusals`](Self::refusals), which so tells whether any was due.
    #[cfg(feature = "testing")]
    pub fn inject(&self, faults: crate::Faults) {
        self.reconfigure(|locked| locked.node.faults.set(faults));
    }

    /// The tracker's own limit.
    pub fn limit(&self) -> Option<usize> {
        self.node().stated_limit()
    }

    /// Sets or lifts the limit. One below the usage is allowed, and refuses new charges.
    pub fn set_limit(&self, limit: Option<usize>) {
        self.reconfigure(|locked| locked.set_limit(limit));
    }

    /// Changes the [cap](super::Builder::cap). `None` restores the default.
    pub fn set_cap(&self, cap: Option<usize>) {
        self.reconfigure(|locked| locked.node.set_cap(cap));
    }

    /// Changes the [refusal threshold](super::Builder::refuse_from). `None` removes it.
    pub fn set_refuse_from(&self, size: Option<usize>) {
        self.reconfigure(|locked| locked.tree.set_threshold(locked.node, size));
    }

    /// Changes a setting that leases depend on, and recalls those granted under the old one.
    pub(crate) fn reconfigure(&self, change: impl FnOnce(&mut LockedNode<'_, P, S>)) {
        self.ledger.locked(|lock| {
            change(&mut self.tree().lock(self.node()));
            self.ledger.charging.with_recalled(lock, self.node(), || ());
        });
    }

    /// Runs `f` under the lock of this tracker's node.
    pub(crate) fn with_node<R>(&self, f: impl FnOnce(&mut LockedNode<'_, P, S>) -> R) -> R {
        self.ledger.with_context(|context| self.ledger.charging.with_node(context, self.node(), f))
    }
}

impl<P: Platform, S: Storage> Clone for Tracker<'_, P, S> {
    #[inline]
    fn clone(&self) -> Self {
        self.ledger.handle(self.id)
    }
}

impl<P: Platform, S: Storage> Drop for Tracker<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.ledger.release(self.id);
    }
}

/// Handles are equal if they refer to the same tracker.
impl<P: Platform, S: Storage> PartialEq for Tracker<'_, P, S> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.ledger, other.ledger) && self.id == other.id
    }
}

impl<P: Platform, S: Storage> Eq for Tracker<'_, P, S> {}

impl<P: Platform, S: Storage> Hash for Tracker<'_, P, S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl<P: Platform, S: Storage> fmt::Debug for Tracker<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker")
            .field("path", &self.path())
            .field("used", &self.used())
            .field("limit", &self.limit())
            .finish()
    }
}

/// The iterator of [`Tracker::children`].
pub struct Children<'l, P: Platform, S: Storage> {
    walk: Walk<'l, P, S>,
    /// Keeps the top of the walk in place.
    parent: Tracker<'l, P, S>,
}

impl<'l, P: Platform, S: Storage> Iterator for Children<'l, P, S> {
    type Item = Tracker<'l, P, S>;

    fn next(&mut self) -> Option<Self::Item> {
        let child = self.walk.find(|child| child.has_handles() || child.has_children())?;
        Some(self.parent.ledger.handle(child.id()))
    }
}
