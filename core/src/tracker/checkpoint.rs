//! Checkpoints and cancellation: where work is stopped (promise 4).

use core::pin::Pin;
use core::task::Waker;

use super::{Ledger, Storage, Tracker};
use crate::charging::{Charging, Deferring};
use crate::error::{Cause, Error};
use crate::platform::Platform;
use crate::tree::standing::Phase;
use crate::tree::work::Work;
use crate::tree::{LockedNode, NodeRef, ROOT, reported};
use crate::wait_list::{Waiter, repeat_despite_panic};

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Tells the work in the current scope whether to stop. Forced charges are never refused, so
    /// a long loop calls this to keep them from going far past a limit.
    ///
    /// If an ancestor is over its limit, this cancels victims beneath it, which may be other work.
    /// That runs wakers, so it is not for a context that must not run a user's code. If caches could
    /// make room instead, it first [waits](Platform::await_pass) a moment for them.
    ///
    /// # Errors
    /// [`Error::Cancelled`] if the tracker or an ancestor is cancelled. [`Error::OverLimit`] if the
    /// tracker is over its own limit now, or if an ancestor is over and has no room for this work.
    pub fn checkpoint(&self) -> Result<(), Error> {
        let _deferred = self.defer_kills();
        self.current().checkpoint()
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
        self.end(Cause::Requested);
    }

    /// Ends a request's other tasks when the request itself is done, as [`cancel`](Self::cancel)
    /// does. Their error has [`Cause::Finished`], and no cancellation is counted.
    pub fn finish(&self) {
        self.end(Cause::Finished);
    }

    fn end(&self, cause: Cause) {
        let (ledger, node) = (self.ledger, self.node());
        let now = node.work().and_then(|_| ledger.platform().now());
        ledger.locked(|lock| {
            if self.tree().cancel(lock, node, cause) {
                node.work().inspect(|work| work.cancelled_at.set(now));
            }
        });
        ledger.wake_subtree(node);
    }

    /// Whether this tracker or an ancestor is cancelled or finished. An unmarked tracker that the
    /// victim rule has stopped counts only until the shortage is over.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled_node().is_some()
    }

    /// The [checkpoint](Ledger::checkpoint) of this tracker, whichever scope is current.
    ///
    /// # Errors
    /// Those of a checkpoint in its scope.
    pub fn checkpoint(&self) -> Result<(), Error> {
        // A switch to the same scope flushes any forced charge that slipped past a recall.
        self.ledger.with_context(|context| {
            context.map(|context| self.ledger.charging.switch(context, ROOT, ROOT))
        });
        self.check()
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

    /// Whether a checkpoint has nothing to look into.
    #[inline]
    pub(super) fn is_calm(&self) -> bool {
        let is_calm = |node: NodeRef<'_, S>| {
            !node.is_overdrawn()
                && !node.may_be_cancelled()
                && node.standing.is_calm()
                && !node.has_overflowed()
        };
        self.tree().path(self.id).all(is_calm) && self.ledger.is_real_memory_calm()
    }

    /// A checkpoint for this tracker.
    #[inline]
    pub(super) fn check(&self) -> Result<(), Error> {
        if self.is_calm() { Ok(()) } else { self.check_closely() }
    }

    #[cold]
    pub(super) fn check_closely(&self) -> Result<(), Error> {
        let _deferred = self.ledger.defer_kills();
        self.check_cancelled()?;
        #[cfg(feature = "intercept")]
        self.check_overflow()?;
        self.await_reclamation();
        for node in self.tree().path(self.id) {
            if let Some(used) = self.ledger.usage_over_limit(node) {
                let is_admitted = self.is_admitted(node, used.min(isize::MAX as usize) as isize);
                self.check_cancelled()?;
                if !is_admitted {
                    return Err(self.over_limit(node, used));
                }
            } else if node.standing.phase() != Phase::Within {
                self.ledger.locked(|lock| self.tree().end_shortage(lock, node));
            }
        }
        self.check_cancelled()
    }

    /// Counts and makes the error for a `node` on this tracker's path.
    pub(super) fn over_limit(&self, node: NodeRef<'_, S>, used: usize) -> Error {
        self.ledger.locked(|lock| self.tree().count_failed_checkpoint(lock, node));
        // SAFETY: this handle keeps every node on its path in place (T3).
        let tracker = unsafe { self.tree().path_text(node) };
        Error::OverLimit {
            tracker,
            used,
            limit: reported(node.limit()),
            limit_depth: node.depth as u8,
        }
    }

    /// The nearest tracker on the path that is cancelled. A stop whose shortage is over ends here.
    fn cancelled_node(&self) -> Option<(NodeRef<'_, S>, Cause)> {
        let (tree, node) = (self.tree(), self.node());
        // Only a leaf is stopped for a while, so no ancestor is.
        if node.is_stopped_for_now() {
            self.ledger.flush();
            self.ledger.locked(|lock| {
                if tree.lasting_cause(node).is_none() {
                    tree.resume(lock, node);
                }
            });
        }
        tree.path(self.id).find_map(|node| Some((node, node.cause()?)))
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), Error> {
        let Some((node, cause)) = self.cancelled_node() else { return Ok(()) };
        // SAFETY: this handle keeps every node on its path in place (T3).
        let tracker = unsafe { self.tree().path_text(node) };
        // The lock waits for the search that stored the cause to store the rest.
        let chosen = cause.is_shortage().then(|| {
            let grounds = || node.work().and_then(Work::grounds);
            self.ledger.locked(|_| (grounds(), node.standing.limit_depth() as u8))
        });
        let (grounds, limit_depth) = chosen.unzip();
        Err(Error::Cancelled { tracker, cause, grounds: grounds.flatten(), limit_depth })
    }
}
