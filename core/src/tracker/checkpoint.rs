//! Checkpoints and cancellation: where work is stopped (promise 4).

use core::pin::Pin;
use core::task::Waker;

use super::{Ledger, Storage, Tracker};
use crate::charging::{Charging, Deferring};
use crate::error::{Cause, Error};
use crate::platform::Platform;
use crate::tree::{LockedNode, NodeRef, ROOT, reported};
use crate::wait_list::{Waiter, repeat_despite_panic};

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Tells the work in the current scope whether to stop. Forced charges are never refused, so
    /// a long loop calls this to keep them from going far past a limit.
    ///
    /// If an ancestor is over its limit, this cancels one victim beneath it, which may be other
    /// work. That runs wakers, so it is not for a context that must not run a user's code.
    ///
    /// # Errors
    /// [`Error::Cancelled`] if the tracker or an ancestor is cancelled, and [`Error::OverLimit`]
    /// if the tracker is over its own limit now.
    pub fn checkpoint(&self) -> Result<(), Error> {
        let _deferred = self.defer_kills();
        // A switch to the same scope flushes any forced charge that slipped past a recall.
        self.with_context(|context| {
            context.map(|context| self.charging.switch(context, ROOT, ROOT))
        });
        self.current().check()
    }

    /// The usage of `node`, if that is more than its limit.
    #[inline]
    pub(crate) fn usage_over_limit(&self, node: NodeRef<'_, S>) -> Option<usize> {
        let confirm = || self.with_context(|context| self.charging.usage_over_limit(context, node));
        (node.held() > node.limit()).then(confirm)?
    }

    /// Wakes the futures that wait in `cancelled` and its descendants. See [`Tracker::park`].
    pub(crate) fn wake_subtree(&self, cancelled: NodeRef<'_, S>) {
        let _deferred = self.defer_kills();
        let mut nodes = self.tree().subtree(cancelled);
        let mut at = nodes.next();
        repeat_despite_panic(|| {
            let node = at?;
            // SAFETY: this is called under the node's lock, which is its list's.
            let pop = |_: &mut LockedNode<'_, P, S>| unsafe { node.waiters.pop() };
            match self.with_context(|context| self.charging.with_node(context, node, pop)) {
                Some(waker) => waker.wake(),
                None => at = nodes.next(),
            }
            Some(())
        });
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Stops the work of this tracker and its descendants, for good: their checkpoints fail, and
    /// futures in [`run`](Self::run) are woken and end. Charges are still counted as before.
    pub fn cancel(&self) {
        let (ledger, node) = (self.ledger, self.node());
        let now = node.work().and_then(|_| ledger.platform().now());
        ledger.locked(|lock| {
            if self.tree().cancel(lock, node, Cause::Requested) {
                node.work().inspect(|work| work.cancelled_at.set(now));
            }
        });
        ledger.wake_subtree(node);
    }

    /// Whether this tracker or an ancestor is cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.tree().path(self.id).any(|node| node.cause().is_some())
    }

    /// Has `waker` woken when this tracker is cancelled, or with `None`, stops that.
    ///
    /// A check for cancellation must follow. The node's lock then makes sure that one side sees the
    /// other, whichever takes it first:
    ///
    /// ```text
    /// the future                              cancelling
    /// locks the node, and leaves its waker    stores the cause
    /// reads the cause                         locks the node, and takes the wakers
    /// ```
    ///
    /// # Safety
    /// `waiter` is only ever given to this tracker, and is given with `None` before it is dropped.
    pub(crate) unsafe fn park(&self, waiter: Pin<&Waiter>, waker: Option<&Waker>) {
        let waker = waker.cloned();
        // SAFETY: this is under the node's lock, which is its list's, and the caller keeps W1.
        drop(self.with_node(|locked| unsafe { locked.node.waiters.set(waiter, waker) }));
    }

    /// A checkpoint for this tracker.
    #[inline]
    pub(super) fn check(&self) -> Result<(), Error> {
        if self
            .tree()
            .path(self.id)
            .any(|node| node.is_overdrawn() || node.cause().is_some() || node.has_overflowed())
        {
            self.check_closely()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn check_closely(&self) -> Result<(), Error> {
        let _deferred = self.ledger.defer_kills();
        self.check_cancelled()?;
        #[cfg(feature = "intercept")]
        self.check_overflow()?;
        if let Some(used) = self.ledger.usage_over_limit(self.node()) {
            return Err(Error::OverLimit {
                tracker: self.path(),
                used,
                limit: reported(self.node().limit()),
            });
        }
        // Only the nearest is relieved, since its victim's bytes count for those above it too.
        let mut ancestors = self.tree().path(self.id).skip(1);
        if let Some(over) = ancestors.find(|node| self.ledger.usage_over_limit(*node).is_some()) {
            self.ledger.relieve_limit(over);
        }
        self.check_cancelled()
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), Error> {
        for node in self.tree().path(self.id) {
            if let Some(cause) = node.cause() {
                // SAFETY: this handle keeps every node on its path in place (T3).
                let tracker = unsafe { self.tree().path_text(node) };
                let work = node.work().filter(|_| cause != Cause::Requested);
                let grounds = work.and_then(|work| self.ledger.locked(|_| work.grounds()));
                return Err(Error::Cancelled { tracker, cause, grounds });
            }
        }
        Ok(())
    }
}
