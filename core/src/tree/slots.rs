//! Finding a slot for a new tracker (promise 8).
//!
//! Nothing is done when a tracker's last handle or last block goes, so neither path pays for
//! reuse. Instead a hand sweeps the table when a tracker is built. A table grows when a lap finds
//! less than a quarter of it vacant, which makes the cost constant on average.

use super::node::Place;
use super::{Extras, Level, Node, ROOT, Rooted, Settings, Tree};
use crate::platform::Platform;
use crate::sync::{Relaxed, impl_empty};

/// The state of the sweep, under the ledger's lock.
pub struct Hand {
    /// The slot last looked at.
    slot: u32,
    found_this_lap: u32,
    built: usize,
}
impl_empty!([] Hand { slot, found_this_lap, built });

impl<X: Extras> Level<'_, X> {
    /// Whether only blocks and leases can still refer to this slot. Under the ledger's lock,
    /// that stays so.
    pub fn is_abandoned(&self) -> bool {
        self.slot != ROOT && !self.node.has_children() && !self.node.has_handles()
    }
}

impl<P: Platform, X: Extras, T: Rooted<Item = Node<X>>> Tree<P, T> {
    /// The next slot that nothing refers to. With `rather_grow`, gives up after a poor lap.
    pub fn sweep(&self, hand: &mut Hand, rather_grow: bool) -> Option<u32> {
        let len = self.len();
        for _ in 1..len {
            if hand.slot + 1 >= len {
                if T::GROWS && rather_grow && hand.found_this_lap < len / 4 {
                    return None;
                }
                (hand.slot, hand.found_this_lap) = (ROOT, 0);
            }
            hand.slot += 1;
            if self.is_vacant(self.level(hand.slot)) {
                hand.found_this_lap += u32::from(T::GROWS);
                return Some(hand.slot);
            }
        }
        None
    }

    pub fn is_vacant(&self, level: Level<'_, X>) -> bool {
        // The first test spares most slots the lock. A zero proves nothing while a lease may hold
        // the charges that match published frees.
        level.node.held() == 0 && level.is_abandoned() && {
            let entry = self.lock(level.node);
            entry.leases() == 0 && entry.node.held() == 0
        }
    }

    /// Starts a tracker with one handle.
    ///
    /// # Safety
    /// The slot was found vacant under the ledger's lock, which the caller still holds.
    pub unsafe fn occupy(
        &self,
        hand: &mut Hand,
        slot: u32,
        parent: Level<'_, X>,
        name: X::Name<'_>,
        settings: Settings,
    ) {
        let node = self.node(slot);
        let old = node.place();
        if old.depth > 0 {
            self.node(old.parent).remove_child();
            node.bequeath(self.node(old.parent));
        }
        parent.node.add_child();
        node.reset(Place { parent: parent.slot, depth: parent.depth + 1 }, settings);
        self.lock(node).reset();
        // SAFETY: a name is read through a handle on the slot or a descendant, of which a vacant
        // slot has none, or under the ledger's lock.
        unsafe { node.extras.set_name(name) };
        if let Some(full) = node.extras.full() {
            hand.built = hand.built.wrapping_add(1);
            full.serial.store(hand.built, Relaxed);
        }
    }
}
