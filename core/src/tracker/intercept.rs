//! Opting in to [`Platform::overrun`], calling it, and the checkpoint of work that has overflowed.

use super::{Builder, Ledger, Storage, Tracker};
use crate::error::Error;
use crate::platform::{Overflow, Overrun, Platform, Remedy, ScopeState};
use crate::tree::interception::{Interception, OptIn};
use crate::tree::work::Work;
use crate::tree::{Full, NodeRef, Refusal, reported};

/// [`Fixed`](crate::Fixed) storage has no room for an opt-in, and uses [`Ledger::intercepting`].
impl<P: Platform, S: Storage<Extras = Full>> Builder<'_, '_, P, S> {
    /// Sends a global allocator's forced requests to [`Platform::overrun`] when they do not fit,
    /// in the scope of this tracker or a descendant. It is for a kernel's own use.
    pub fn intercept(mut self) -> Self {
        self.settings.opt_in = self.settings.opt_in.max(OptIn::Intercept);
        self
    }

    /// Holds code that never checks to its limit, in the scope of this tracker or a descendant. A
    /// forced request that does not fit is served from disk, and the work's next checkpoint fails.
    /// **That writes the heap's contents to disk.**
    ///
    /// Under an OS, call `heapledger::overflow::enable` first. A port wraps its allocator: see
    /// [`Overrun::overflow`].
    pub fn overflow(mut self) -> Self {
        self.settings.opt_in = OptIn::Overflow;
        self
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Runs `f`, and sends the forced requests that it makes of a global allocator to
    /// [`Platform::overrun`] when they do not fit, in whichever scope it makes them.
    pub fn intercepting<R>(&self, f: impl FnOnce() -> R) -> R {
        self.in_scope(None, |inner, _| inner.with(ScopeState::INTERCEPTED), f)
    }

    /// If the request that was just refused was a forced one, returns the tracker that made it.
    pub(crate) fn take_overrun(&self) -> Option<u32> {
        self.with_context(|context| {
            let scope: ScopeState = self.visible_scope(context);
            let context = context.filter(|_| scope.has(ScopeState::OVERRAN))?;
            context.scope.set(scope.without(ScopeState::OVERRAN));
            Some(scope.id())
        })
    }

    /// Runs `f`, which does not unwind, with every request forced. Unlike a scope this takes no
    /// handle, so nothing leaks if the task is killed meanwhile.
    pub(crate) fn forcing<R>(&self, f: impl FnOnce() -> R) -> R {
        let task: Option<ScopeState> = self.with_context(|context| {
            let scope = &context?.scope;
            Some(scope.replace(scope.get().asking(false).with(ScopeState::REFUSALS_OFF)))
        });
        let result: R = f();
        self.with_context(|context| {
            // The id stays, since threads that share a scope may have passed its handle on.
            let (scope, mut task) = (&context?.scope, task?);
            task.id_and_asking = scope.get().asking(task.is_asking()).id_and_asking;
            Some(scope.replace(task))
        });
        result
    }

    /// Asks the port about a forced request in the scope of the tracker `id`.
    pub(crate) fn ask_port(&self, id: u32, refusal: Refusal, can_overflow: bool) -> Remedy {
        // Real memory was short, or the ledger can count no more. No tracker's limit was in the way.
        let limit: Option<usize> = self.tree().node(refusal.id).stated_limit();
        let wanted: usize = reported(refusal.used).saturating_add(reported(refusal.requested));
        let Some(limit) = limit.filter(|limit| wanted > *limit) else { return Remedy::Force };
        let full: NodeRef<'_, S> = self.tree().node(refusal.id);
        let excess: usize = full.interception().map_or(0, Interception::excess);
        let overflow = Overflow { full_depth: full.depth, wanted: wanted.saturating_add(excess) };
        let can_overflow: bool = can_overflow && self.tree().node(id).has(OptIn::Overflow);
        let overrun: Overrun<'_> = Overrun {
            requested: reported(refusal.requested),
            may_be_innocent: self.may_be_innocent(id, refusal, wanted - limit, limit),
            overflow: can_overflow.then_some(overflow),
            error: &|| self.refusal_error(refusal),
        };
        self.forcing(|| self.platform().overrun(&overrun))
    }

    /// See [`Overrun::may_be_innocent`]. The refuser would be `over` its `limit` by that much.
    fn may_be_innocent(&self, id: u32, refusal: Refusal, over: usize, limit: usize) -> bool {
        let path = || self.tree().path(id);
        if refusal.id == id || path().any(|node| node.cause().is_some()) {
            return false;
        }
        let wanted = |node: NodeRef<'_, S>| {
            node.usage_with(0)
                .saturating_add(node.on_disk())
                .saturating_add(reported(refusal.requested))
        };
        let is_protected = |node: NodeRef<'_, S>| {
            let bytes: isize = wanted(node).try_into().unwrap_or(isize::MAX);
            node.work()
                .is_some_and(|work: &Work| work.is_protected() || work.is_within_floor(bytes))
        };
        let is_small: bool = wanted(self.tree().node(id)) <= limit / 16;
        over <= limit / if is_small { 4 } else { 16 }
            || path().take_while(|node| node.id() != refusal.id).any(is_protected)
    }
}

/// One block on disk, which counts in [`Tracker::on_disk`] until this is dropped.
pub struct OnDisk<'l, P: Platform, S: Storage> {
    ledger: &'l Ledger<P, S>,
    /// The block's tracker, on which this holds a handle.
    id: u32,
    full_depth: u32,
    bytes: usize,
}

impl<P: Platform, S: Storage> OnDisk<'_, P, S> {
    /// Changes the size that the block counts as.
    pub fn resize(&mut self, bytes: usize) {
        let change: usize = bytes.wrapping_sub(core::mem::replace(&mut self.bytes, bytes));
        self.ledger.tree().count_on_disk(self.id, self.full_depth, change as isize);
    }
}

impl<P: Platform, S: Storage> Drop for OnDisk<'_, P, S> {
    fn drop(&mut self) {
        self.resize(0);
        self.ledger.tree().node(self.id).count_blocks_on_disk(-1);
        self.ledger.release(self.id);
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// Counts a block that a port has served from disk, for a request in this tracker's scope.
    /// The tracker's next checkpoint fails.
    pub fn count_on_disk(&self, overflow: Overflow, bytes: usize) -> OnDisk<'l, P, S> {
        let Overflow { full_depth, wanted } = overflow;
        self.ledger.retain(self.id);
        self.node().count_blocks_on_disk(1);
        let mut block = OnDisk { ledger: self.ledger, id: self.id, full_depth, bytes: 0 };
        block.resize(bytes);
        if let Some(full) = self.tree().path(self.id).find(|node| node.depth == full_depth) {
            full.count_overflow();
            self.node().mark(full, wanted);
        }
        block
    }

    /// Fails a new tracker's first checkpoint, if the nearest limit above it has no room for the
    /// blocks that dropped trackers have left on disk. Live work's blocks are about to be freed.
    pub(super) fn check_leftovers(&self) {
        let mut ancestors = self.tree().path(self.id).skip(1);
        let Some(group) = ancestors.find(|node| node.stated_limit().is_some()) else { return };
        let (on_disk, limit) = (group.on_disk(), reported(group.limit()));
        if on_disk == 0 || group.usage_with(0).saturating_add(on_disk) <= limit {
            return;
        }
        let (mut seen, mut left) = (0, 0);
        for node in self.tree().subtree(group) {
            let own: usize = node.own_on_disk();
            seen += own;
            left += if node.depth > group.depth && node.is_kept_only_by_disk() { own } else { 0 };
            if seen >= on_disk {
                break;
            }
        }
        let wanted: usize = group.usage_with(0).saturating_add(left);
        if left > 0 && wanted > limit {
            self.node().mark(group, wanted);
        }
    }

    /// The bytes that this tracker and its descendants have on disk through
    /// [overflow](Builder::overflow). They are no part of [`used`](Self::used).
    pub fn on_disk(&self) -> usize {
        self.node().on_disk()
    }

    /// Fails once after this tracker's work has overflowed, and for as long as the tracker has bytes
    /// on disk while a limit on its path has no room for those that it sent there.
    pub(super) fn check_overflow(&self) -> Result<(), Error> {
        let Some(own) = self.node().node.interception() else { return Ok(()) };
        let (mark, has_disk) = (own.take_mark(), self.on_disk() > 0);
        for node in self.tree().path(self.id) {
            let Some(state): Option<&Interception> = node.interception() else { continue };
            let (excess, limit) = (state.excess(), reported(node.limit()));
            let is_over =
                |used: usize| Some(used.saturating_add(excess)).filter(|all| *all > limit);
            // The exact reading visits every batch, so `held`, which is never less, is asked first.
            let now: Option<usize> =
                (has_disk && excess > 0 && is_over(reported(node.held())).is_some())
                    .then(|| is_over(self.ledger.handle(node.id()).used_exact()))
                    .flatten();
            let then = || (mark == Some(node.depth)).then(|| node.wanted());
            if let Some(used) = now.or_else(then) {
                return Err(self.over_limit(node, used));
            }
        }
        Ok(())
    }
}
