//! Candidates in order of rank, in a pairing heap whose links lie in their trackers.
//!
//! A pass may need thousands of victims, and may not allocate. This finds the first in linear
//! time, and each further one in logarithmic time on average.

use crate::batch::LevelOf;
use crate::platform::Platform;
use crate::scope::{Rank, Storage};
use crate::sync::Relaxed;
use crate::tree::work::HeapLink;
use crate::tree::{Full, ROOT, Tree};

/// The root is never a candidate, so its slot ends a list.
const END: u32 = ROOT;

/// It is used under the ledger's lock, which guards the links.
pub struct Ranking<'l, P, S: Storage> {
    tree: &'l Tree<P, S::Nodes>,
    /// The first of the subheaps, which are siblings. They are joined only when the next
    /// candidate is wanted, since most passes stop at one.
    first: u32,
}

impl<'l, P: Platform, S: Storage<Extras = Full>> Ranking<'l, P, S> {
    pub fn new(tree: &'l Tree<P, S::Nodes>) -> Self {
        Self { tree, first: END }
    }

    /// Adds a candidate, before any is taken.
    pub fn add(&mut self, rank: Rank, level: LevelOf<'l, S>) {
        let link = &level.node.extras.work.link;
        link.class.store(rank.class, Relaxed);
        link.bytes.store(rank.bytes, Relaxed);
        link.child.store(END, Relaxed);
        link.sibling.store(END, Relaxed);
        self.first = self.join(self.first, level.slot);
    }

    fn link(&self, slot: u32) -> &'l HeapLink {
        &self.tree.node(slot).extras.work.link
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
}

impl<'l, P: Platform, S: Storage<Extras = Full>> Iterator for Ranking<'l, P, S> {
    type Item = LevelOf<'l, S>;

    fn next(&mut self) -> Option<Self::Item> {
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
            self.tree.level(best)
        })
    }
}
