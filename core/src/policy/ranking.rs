//! Candidates in order of rank, in a pairing heap whose links lie in their trackers.
//!
//! A pass may need thousands of victims, and may not allocate. This finds the first in linear
//! time, and each further one in logarithmic time on average.

use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tracker::victim::Rank;
use crate::tracker::{Ledger, Storage};
use crate::tree::work::HeapLink;
use crate::tree::{Full, NodeRef, ROOT, Tree};

/// The root is never a candidate, so its slot ends a list.
const END: u32 = ROOT;

/// Only a ledger's one arbiter uses the links. It keeps no candidate in place, so a slot that comes
/// off the heap may be vacant, or may have a newer tracker.
pub struct Ranking<'l, P, S: Storage> {
    tree: &'l Tree<P, S>,
    /// The last serial number that had been given out when the ranking began.
    newest: usize,
    /// The first of the subheaps, which are siblings. They are joined only when the next
    /// candidate is wanted, since most passes stop at one.
    first: u32,
}

impl<'l, P: Platform, S: Storage<Extras = Full>> Ranking<'l, P, S> {
    pub fn new(ledger: &'l Ledger<P, S>) -> Self {
        Self { tree: ledger.tree(), newest: ledger.locked(|slots| slots.built()), first: END }
    }

    /// Whether a candidate's slot was last taken before the ranking began.
    pub fn was_built_before(&self, node: NodeRef<'l, S>) -> bool {
        node.depth > 0 && self.newest.wrapping_sub(node.extras.serial.load(Relaxed)) as isize >= 0
    }

    pub fn clear(&mut self) {
        self.first = END;
    }

    /// Adds a candidate, before any is taken.
    pub fn add(&mut self, rank: Rank, node: NodeRef<'l, S>) {
        let link = self.link(node.slot);
        link.class.store(rank.class, Relaxed);
        link.bytes.store(rank.bytes, Relaxed);
        link.child.store(END, Relaxed);
        link.sibling.store(END, Relaxed);
        self.first = self.join(self.first, node.slot);
    }

    fn link(&self, slot: u32) -> &'l HeapLink {
        &self.tree.node_in(slot).extras.arbiter_work().link
    }

    fn rank(&self, slot: u32) -> Rank {
        let link = self.link(slot);
        Rank { class: link.class.load(Relaxed), bytes: link.bytes.load(Relaxed) }
    }

    /// Makes the lesser of two heaps a child of the greater, and returns that.
    fn join(&self, one: u32, other: u32) -> u32 {
        if one == END || other == END {
            return one.max(other);
        }
        let (greater, lesser) =
            if self.rank(one) >= self.rank(other) { (one, other) } else { (other, one) };
        self.link(lesser).sibling.store(self.link(greater).child.load(Relaxed), Relaxed);
        self.link(greater).child.store(lesser, Relaxed);
        greater
    }

    /// Takes the first heap off a list of siblings.
    fn unlist(&self, list: &mut u32) -> u32 {
        let first = *list;
        if first != END {
            *list = self.link(first).sibling.load(Relaxed);
        }
        first
    }

    /// Takes the best candidate, and returns its rank and its slot.
    pub fn take_best(&mut self) -> Option<(Rank, u32)> {
        let (mut unpaired, mut pairs, mut best) = (self.first, END, END);
        while unpaired != END {
            let pair = self.join(self.unlist(&mut unpaired), self.unlist(&mut unpaired));
            self.link(pair).sibling.store(pairs, Relaxed);
            pairs = pair;
        }
        while pairs != END {
            best = self.join(best, self.unlist(&mut pairs));
        }
        (best != END).then(|| {
            self.first = self.link(best).child.load(Relaxed);
            (self.rank(best), best)
        })
    }
}
