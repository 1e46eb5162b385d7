//! Making room in a table that is full of released trackers whose blocks live on.

use heapledger_core::Tag;

use crate::charges::{charge, credit};
use crate::port::{self, locked};
use crate::walk::Owners;
use crate::{Locked, SLOTS};

/// The released trackers that have only blocks left, the smallest first. So the largest leaks keep their rows.
pub struct Leftovers {
    /// The usage and the id of the tracker that was tried last. A raw charge can keep that one in the table.
    last: (usize, u32),
}

/// It ranks after every tracker.
const NO_TRACKER: (usize, u32) = (usize::MAX, u32::MAX);

/// The parent of a tracker that has no handle and no child.
#[inline(never)]
fn heir_of(ledger: &Locked<'_>, tag: Tag) -> Option<Tag> {
    ledger.parent(tag).filter(|_| ledger.handles(tag) == 0 && !ledger.has_children(tag))
}

impl Leftovers {
    pub fn new() -> Self {
        Self { last: (0, 0) }
    }

    /// Makes the next such tracker's blocks its parent's. Returns false if there is none.
    pub fn hand_next_to_parent(&mut self) -> bool {
        let Ok(owners) = Owners::of_port() else { return false };
        let rank = |id: u32| {
            locked(|ledger| heir_of(ledger, id.into()).map(|_| (ledger.used(id.into()), id)))
        };
        let untried = (1..SLOTS as u32).filter_map(rank).filter(|it| *it > self.last);
        // `Iterator::min` would take twice the flash.
        let next: (usize, u32) = untried.fold(NO_TRACKER, Ord::min);
        if next == NO_TRACKER {
            return false;
        }
        self.last = next;
        let hand_on = |ledger: &Locked<'_>, block, owner: Tag| {
            // The id may have gone to a new tracker while the lock was free.
            let heir: Tag = heir_of(ledger, owner).filter(|_| u32::from(owner) == next.1)?;
            // SAFETY: a walk gives live blocks.
            let cost: usize = unsafe {
                owners.set(ledger, block, heir);
                port::heapledger_port_cost(block.as_ptr())
            };
            credit(ledger, owner, cost);
            charge(ledger, heir, cost);
            None
        };
        owners.walk(hand_on, |()| ());
        true
    }
}
