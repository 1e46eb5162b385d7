//! A handle on one tracker: its lifetime, its name and its ancestors.

use core::hash::{Hash, Hasher};
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::{fmt, iter, ptr};

use super::Ledger;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::base::text::Path;
use crate::ledger::form::{Account, Form, MAX_DEPTH, ROOT};
use crate::ledger::port::Platform;
use crate::ledger::seam::Seam;

/// A handle on a holder of memory, such as a tenant, a query or a task.
///
/// A tracker counts its own bytes and its descendants'. Clones refer to the same tracker. The
/// last one may be dropped while blocks live: their bytes stay on the ancestors until freed.
pub struct Tracker<'l, P: Platform, S: Seam> {
    pub(crate) ledger: &'l Ledger<P, S>,
    /// The handle owns one count of this tracker's handles, unless the tracker is the root.
    pub(crate) id: u32,
}

/// A tracker that a descendant's handle keeps, for as long as that handle is borrowed.
pub struct Ancestor<'h, 'l, P: Platform, S: Seam> {
    tracker: ManuallyDrop<Tracker<'l, P, S>>,
    descendant: PhantomData<&'h ()>,
}

impl<'l, P: Platform, S: Seam> Deref for Ancestor<'_, 'l, P, S> {
    type Target = Tracker<'l, P, S>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.tracker
    }
}

impl<P: Platform, S: Seam> Ledger<P, S> {
    /// Removes a handle.
    #[inline(always)]
    pub(crate) fn release(&self, id: u32) {
        if id != ROOT {
            self.form.release(id);
        }
    }

    /// A handle on the tracker of a scope. If the scope has outlived its tracker, it may be any.
    #[inline]
    pub(crate) fn tracker_of_scope(&self, id: u32) -> Tracker<'_, P, S> {
        Tracker { ledger: self, id: if id == ROOT { ROOT } else { self.form.retain_scope(id) } }
    }

    /// A handle on the owner of a live block or, if that was dropped, on its nearest ancestor that was not.
    pub(crate) fn live_ancestor(&self, mut owner: u32) -> Tracker<'_, P, S> {
        for _ in 0..MAX_DEPTH {
            let tracker: Tracker<'_, P, S> = self.tracker_of_scope(owner);
            if tracker.id == owner {
                return tracker;
            }
            owner = self.form.place(owner).0;
        }
        self.root()
    }

    /// The accounts from the tracker `id` up to the root. It ends even if the id is stale.
    #[inline(always)]
    pub(crate) fn accounts(&self, id: u32) -> impl Iterator<Item = &Account<S::TrackerState>> {
        let (mut next, mut left): (u32, usize) = (id, MAX_DEPTH + 1);
        iter::from_fn(move || {
            left = left.checked_sub(1)?;
            let account: &Account<S::TrackerState> = self.form.account(next);
            // Each ancestor is less deep than the last, and none is above the root.
            (next, left) = (account.parent(), left.min(account.depth().into()));
            Some(account)
        })
    }
}

impl<'l, P: Platform, S: Seam> Tracker<'l, P, S> {
    #[inline(always)]
    pub(crate) fn account(&self) -> &'l Account<S::TrackerState> {
        self.ledger.form.account(self.id)
    }

    /// What the features above the seam store for this tracker.
    #[inline(always)]
    pub(crate) fn state(&self) -> &'l S::TrackerState {
        &self.account().state
    }

    /// This tracker, and then each of its ancestors.
    #[inline]
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Ancestor<'_, 'l, P, S>> {
        let parent = |id: &u32| (*id != ROOT).then(|| self.ledger.form.account(*id).parent());
        iter::successors(Some(self.id), parent).map(|id| self.ancestor(id))
    }

    /// The tracker on this one's path that has this depth, or else this one.
    pub(crate) fn ancestor_at(&self, depth: u8) -> Ancestor<'_, 'l, P, S> {
        let found = self.lineage().find(|above| above.account().depth() == depth);
        found.unwrap_or_else(|| self.ancestor(self.id))
    }

    #[inline(always)]
    fn ancestor(&self, id: u32) -> Ancestor<'_, 'l, P, S> {
        let tracker = ManuallyDrop::new(Self { ledger: self.ledger, id });
        Ancestor { tracker, descendant: PhantomData }
    }

    /// Whether the program has dropped all its handles. The ledger may have some of its own.
    #[inline]
    pub(crate) fn is_dropped(&self) -> bool {
        self.account().is_dropped.load(Relaxed)
    }

    /// This handle, for the program to keep.
    pub(crate) fn revived(self) -> Self {
        // Another thread may have found no handle, and be about to set the flag under the lock.
        if self.is_dropped() || (Ledger::<P, S>::HAS_LEASES && self.id != ROOT) {
            self.locked(|account| account.is_dropped.store(false, Relaxed));
        }
        self
    }

    /// The name that it was built with. The root's is `root`.
    pub fn name(&self) -> &str {
        self.name_of(self.id)
    }

    /// The name of this tracker, or of an ancestor.
    fn name_of(&self, id: u32) -> &str {
        // SAFETY: the name is borrowed from this handle, which keeps every tracker on its path.
        if id == ROOT { "root" } else { unsafe { self.ledger.form.name(id) } }
    }

    /// The names from the root down to this tracker.
    pub fn path(&self) -> Path {
        Path::from_leaf(self.lineage().map(|above| self.name_of(above.id)))
    }

    /// How many levels it is below the root.
    pub fn depth(&self) -> usize {
        self.account().depth().into()
    }

    /// The tracker above, or `None` for the root.
    pub fn parent(&self) -> Option<Self> {
        self.lineage().nth(1).map(|parent| parent.clone().revived())
    }

    /// The number in this tracker's tags and in its row. Once the tracker and its blocks are gone,
    /// a later tracker may get the same number.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The [`id`](Self::id), which then stands for this handle, as in a structure of C's.
    #[must_use = "the tracker is kept for ever unless `from_raw` is given the id"]
    pub fn into_raw(self) -> u32 {
        ManuallyDrop::new(self).id
    }

    /// The handle that [`into_raw`](Self::into_raw) gave up.
    ///
    /// # Safety
    /// A handle on the tracker `id` of `ledger` lasts for as long as the result is used. The result
    /// may be dropped only in place of one that `into_raw` gave up.
    pub unsafe fn from_raw(ledger: &'l Ledger<P, S>, id: u32) -> Self {
        Self { ledger, id }
    }
}

impl<P: Platform, S: Seam> Clone for Tracker<'_, P, S> {
    #[inline]
    fn clone(&self) -> Self {
        if self.id != ROOT {
            self.ledger.form.retain(self.id);
        }
        Self { ledger: self.ledger, id: self.id }
    }
}

impl<P: Platform, S: Seam> Drop for Tracker<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.ledger.release(self.id);
    }
}

/// Handles are equal if they refer to the same tracker.
impl<P: Platform, S: Seam> PartialEq for Tracker<'_, P, S> {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.ledger, other.ledger) && self.id == other.id
    }
}

impl<P: Platform, S: Seam> Eq for Tracker<'_, P, S> {}

impl<P: Platform, S: Seam> Hash for Tracker<'_, P, S> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl<P: Platform, S: Seam> fmt::Debug for Tracker<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker")
            .field("path", &self.path())
            .field("used", &self.used())
            .field("limit", &self.limit())
            .finish()
    }
}
