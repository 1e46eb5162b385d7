//! Raw charges, which are known only by their tags and so can outlive their trackers.

use heapledger_core::{Charge, Tag};

use super::kind::Kind;
use super::reference::Holding;
use super::world::{Place, World};
use crate::sim::{Sim, SimLedger, SimTracker};

/// Keeps a charge's bytes, and gives up its handle.
pub fn into_tag<S: Kind>(ledger: &SimLedger<S>, charge: Charge<'_, Sim, S>) -> Tag {
    let id: u32 = charge.tracker().id();
    std::mem::forget(charge);
    // SAFETY: this is dropped in place of the handle that the charge had.
    drop(unsafe { SimTracker::from_raw(ledger, id) });
    Tag::from(id)
}

impl<'l, S: Kind> World<'l, S> {
    pub fn make_raw(&mut self, holding: Holding, charge: Charge<'l, Sim, S>) {
        let tag: Tag = into_tag(self.ledger, charge);
        if holding.bytes > 0 {
            self.raw.push((holding, tag));
        }
    }

    pub fn hand_to_parent(&mut self, place: Place, raw: usize) {
        let Some(at) = raw.checked_rem(self.raw.len()) else { return };
        let (old, tag) = self.raw[at];
        let mut path = self.model.path(old.owner).into_iter();
        let (owner, id): (usize, u32) = path
            .find_map(|at| Some((at, self.trackers[at].handle.as_ref()?.id())))
            .expect("the root");
        assert_eq!(self.ledger.hand_to_parent(tag, old.bytes), Tag::from(id));
        let new: Holding = Holding { owner, ..old };
        self.reassign(place, old, new);
        self.raw[at] = (new, Tag::from(id));
    }

    pub fn credit_raw(&mut self, place: Place, raw: usize) {
        let Some(at) = raw.checked_rem(self.raw.len()) else { return };
        let (holding, tag) = self.raw.swap_remove(at);
        self.ledger.credit(tag, holding.bytes);
        self.replace(place, holding, Holding::NOTHING);
    }
}
