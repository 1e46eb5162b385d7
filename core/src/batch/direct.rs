//! Charging the tree with no batch, under the ledger's lock. Firmware does nothing else.
//!
//! In a ledger without batches that lock covers every tracker (T2), so nobody sees the steps of an
//! update. That lets two short loops, each of which adds one amount to a whole path, do everything.

use super::registry::Registry;
use super::reserve::Refusal;
use super::{Books, Tables};
use crate::platform::{Context, Platform};
use crate::sync::Guard;
use crate::tree::{Change, Table};

impl<P: Platform, S: Tables> Books<P, S> {
    /// Takes the ledger's lock, unless [`Platform::with_context`] has shut everyone out already.
    #[inline(always)]
    fn lock_if_shared(&self) -> Option<Guard<'_, Registry>> {
        (!P::IS_EXCLUSIVE).then(|| self.lock())
    }

    /// Runs `f` with every tracker of a ledger without batches to itself.
    #[inline(always)]
    pub fn exclusively<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        self.platform.with_context(
            #[inline(always)]
            |context| {
                let _registry = self.lock_if_shared();
                f(context)
            },
        )
    }

    /// Publishes `change`. With `reserved`, room is already held for it.
    #[inline(always)]
    pub(super) fn post_directly(&self, change: Change, reserved: bool) {
        let _registry = self.lock_if_shared();
        if S::Batches::EXISTS {
            for (level, bytes) in self.tree.steps(change) {
                self.tree.lock(level.node).post(bytes, reserved);
            }
            return;
        }
        let post = |(slot, bytes)| self.shift(slot, if reserved { 0 } else { bytes }, bytes);
        // What falls goes first, so that no peak sees the sum.
        match change.correction() {
            None => post((change.slot, change.bytes)),
            Some(correction) if change.bytes > 0 => {
                post(correction);
                post((change.slot, change.bytes));
            }
            Some(correction) => {
                post((change.slot, change.bytes));
                post(correction);
            }
        }
    }

    /// Holds room for `change` at every level or at none, in a ledger without batches.
    #[inline(always)]
    pub(super) fn reserve_directly(&self, change: Change) -> Result<(), Refusal> {
        let _registry = self.lock_if_shared();
        if let Some((common, bytes)) = change.correction() {
            self.shift(common, bytes, 0);
        }
        let Some(full) = self.hold_until_full(change.slot, change.bytes) else { return Ok(()) };
        self.shift(full, change.bytes, 0);
        let level = self.tree.level(full);
        match change.at(level.depth) {
            // A move adds nothing to the ancestors that it shares, so they do not refuse it.
            0 => Ok(()),
            requested => {
                self.unhold(change);
                let (used, mut entry) = (level.node.held(), self.tree.lock(level.node));
                Err(Refusal::by(level.depth, &mut entry, requested, used))
            }
        }
    }

    /// Gives back the room of [`Self::reserve_directly`].
    pub(super) fn unhold(&self, change: Change) {
        self.shift(change.slot, -change.bytes, 0);
        if let Some((common, bytes)) = change.correction() {
            self.shift(common, -bytes, 0);
        }
    }

    /// Holds room for `bytes` from `slot` up, and stops at the first tracker that has none.
    #[inline(always)]
    pub fn hold_until_full(&self, mut slot: u32, bytes: isize) -> Option<u32> {
        let mut node = self.tree.node(slot);
        while self.tree.lock(node).try_hold(bytes) {
            (slot, node) = self.tree.above(node)?;
        }
        Some(slot)
    }

    /// Adds to the counters from `slot` up.
    #[inline(never)]
    pub fn shift(&self, slot: u32, held: isize, used: isize) {
        let mut node = self.tree.node(slot);
        loop {
            let mut entry = self.tree.lock(node);
            entry.hold(held);
            entry.spend(used, used);
            let Some((_, above)) = self.tree.above(node) else { return };
            node = above;
        }
    }
}
