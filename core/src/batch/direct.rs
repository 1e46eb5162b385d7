//! Charging the tree with no batch, under the ledger's lock. Firmware does nothing else.
//!
//! In a ledger without batches that lock covers every tracker (T2), and three short loops do
//! everything. Figures are read without it, so no step may take one below both its old and its new
//! value.

use core::ptr;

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
        self.shift_by(change, isize::from(!reserved), 1);
    }

    /// Holds room for `change` at every level or at none, in a ledger without batches.
    #[inline(always)]
    pub(super) fn reserve_directly(&self, change: Change) -> Result<(), Refusal> {
        let _registry = self.lock_if_shared();
        if let Some((common, bytes)) = change.apart() {
            self.shift_apart(change.slot, common, bytes, 0);
        }
        let Some(full) = self.hold_until_full(change.slot, change.everywhere()) else {
            return Ok(());
        };
        self.shift(full, change.everywhere(), 0);
        let level = self.tree.level(full);
        match change.at(level.depth) {
            // A move adds nothing to the ancestors that it shares, so they do not refuse it.
            0 => Ok(()),
            requested => {
                self.shift_by(change, -1, 0);
                let (used, mut entry) = (level.node.held(), self.tree.lock(level.node));
                Err(Refusal::by(level.depth, &mut entry, requested, used))
            }
        }
    }

    /// Adds `change` to each counter that many times.
    pub(super) fn shift_by(&self, change: Change, held: isize, used: isize) {
        self.shift(change.slot, held * change.everywhere(), used * change.everywhere());
        if let Some((common, bytes)) = change.apart() {
            self.shift_apart(change.slot, common, held * bytes, used * bytes);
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

    /// Adds to the counters of `slot` and its ancestors, but for those that count `other` too.
    #[inline(never)]
    pub fn shift_apart(&self, slot: u32, other: u32, held: isize, used: isize) {
        let (mut node, mut other) = (self.tree.node(slot), self.tree.node(other));
        while !ptr::eq(node, other) {
            let deeper = if node.place().depth < other.place().depth {
                &mut other
            } else {
                let mut entry = self.tree.lock(node);
                entry.hold(held);
                entry.spend(used, used);
                &mut node
            };
            let Some((_, above)) = self.tree.above(deeper) else { return };
            *deeper = above;
        }
    }
}
