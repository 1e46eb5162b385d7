//! Charging the tree with no batch, under the ledger's lock. Firmware does nothing else.

use super::registry::Registry;
use super::reserve::Refusal;
use super::{Books, Tables};
use crate::platform::Platform;
use crate::sync::Guard;
use crate::tree::Change;

impl<P: Platform, S: Tables> Books<P, S> {
    /// Takes the ledger's lock, unless [`Platform::with_context`] has shut everyone out already.
    #[inline(always)]
    fn lock_if_shared(&self) -> Option<Guard<'_, Registry>> {
        (!P::IS_EXCLUSIVE).then(|| self.lock())
    }

    /// Publishes `change`. With `reserved`, room is already held for it.
    #[inline(always)]
    pub(super) fn post_directly(&self, change: &Change, reserved: bool) {
        let _registry = self.lock_if_shared();
        for level in self.tree.path(change.slot) {
            self.tree.lock(level.node).post(change.at(level.depth), reserved);
        }
    }

    /// Holds room for `change` at every level or at none, in a ledger without batches. There the
    /// ledger's lock covers every tracker (T2), so no rival sees what a doomed request holds.
    #[inline(always)]
    pub(super) fn reserve_directly(&self, change: &Change) -> Result<(), Refusal> {
        let _registry = self.lock_if_shared();
        for level in self.tree.path(change.slot) {
            let (bytes, mut entry) = (change.at(level.depth), self.tree.lock(level.node));
            if bytes > level.node.bound().wrapping_sub(level.node.held()) && bytes != 0 {
                self.unhold_beneath(change, level.depth + 1);
                return Err(Refusal::by(level.slot, &mut entry, bytes, level.node.held()));
            }
            entry.hold(bytes);
        }
        Ok(())
    }

    /// Gives back the room of [`Self::reserve_directly`].
    #[inline(always)]
    pub(super) fn abort_directly(&self, change: &Change) {
        let _registry = self.lock_if_shared();
        self.unhold_beneath(change, 0);
    }

    #[cold]
    fn unhold_beneath(&self, change: &Change, least_depth: u32) {
        for level in self.tree.path(change.slot) {
            if level.depth >= least_depth {
                self.tree.lock(level.node).hold(-change.at(level.depth));
            }
        }
    }
}
