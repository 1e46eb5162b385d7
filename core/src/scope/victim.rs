//! Choosing whose work to cancel when a tracker is over its limit (promise 4).

use super::{Ledger, Storage, Tracker};
use crate::batch::LevelOf;
use crate::error::Cause;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tree::{Extras, ROOT};

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Cancels the largest live leaf beneath `over`, unless one that is cancelled already still
    /// has bytes to give back. The caller wakes the victim.
    pub(super) fn cancel_victim(&self, over: LevelOf<'_, S>) -> Option<Tracker<'_, P, S>> {
        let tree = &self.books.tree;
        let is_live_beneath = |level: &LevelOf<'_, S>| {
            level.slot != over.slot
                && level.node.has_handles()
                && tree.is_within(level.slot, over.slot)
        };
        let is_unwinding = |level: LevelOf<'_, S>| {
            level.node.used() > 0 && tree.path(level.slot).any(|above| above.node.cause().is_some())
        };
        let last_victim = over.node.extras.full().map(|full| &full.work.victim);
        self.books.locked(|registry| {
            // While the last victim unwinds, every checkpoint comes here. Spare them the search.
            let last = tree.level(last_victim.map_or(ROOT, |victim| victim.load(Relaxed)));
            if is_live_beneath(&last) && is_unwinding(last) {
                return None;
            }
            self.books.recall_all(registry);
            if over.node.used() <= over.node.limit() {
                return None;
            }
            tree.occupied(0).for_each(|level| level.node.set_marked(false));
            for level in tree.occupied(0).filter(is_live_beneath) {
                tree.path(level.slot).skip(1).for_each(|above| above.node.set_marked(true));
            }
            let victim = tree
                .occupied(0)
                .filter(|level| is_live_beneath(level) && !level.node.is_marked())
                .filter(|level| level.node.used() > 0)
                .max_by_key(|level| (is_unwinding(*level), level.node.used()))?;
            if let Some(last_victim) = last_victim {
                last_victim.store(victim.slot, Relaxed);
            }
            if is_unwinding(victim) {
                return None;
            }
            victim.node.cancel(Cause::AncestorOverLimit);
            Some(Tracker::retain(self, victim.slot))
        })
    }
}
