//! The links between nodes. All are read and written under the ledger's lock, but for the one by which
//! a tracker in a [spare](super::spares) slot joins the unlinked ones.

use super::{Extras, NodeRef, ROOT, Tables, Tree};
use crate::platform::Platform;
use crate::sync::{AtomicBool, AtomicU16, AtomicU32, Empty, Optional, Relaxed, impl_empty};

/// Ends a list. The root is in none, so its slot is free to mean that.
pub const END: u32 = ROOT;

/// A slot or a count, in as few bits as the table allows.
pub trait LinkWord: Empty + Send + Sync {
    const MAX: u32;

    fn get(&self) -> u32;

    fn set(&self, value: u32);
}

macro_rules! impl_link_word {
    ($atomic:ty, $word:ty) => {
        impl LinkWord for $atomic {
            const MAX: u32 = <$word>::MAX as u32;

            #[inline(always)]
            fn get(&self) -> u32 {
                self.load(Relaxed) as u32
            }

            #[inline(always)]
            fn set(&self, value: u32) {
                self.store(value as $word, Relaxed);
            }
        }
    };
}
impl_link_word!(AtomicU16, u16);
impl_link_word!(AtomicU32, u32);

/// One node's links.
pub struct Links<X: Extras> {
    /// The newest child.
    pub first_child: X::Link,
    /// The next older sibling, and the next newer.
    pub next: X::Link,
    previous: X::Link,
    /// The next node in the queue of dropped trackers, or in the list of vacant or of unlinked ones.
    pub next_queued: X::Link,
    /// How many walks have stopped at this node.
    pub walks: X::Link,
    /// Whether the node is in one of those or is a spare, in a ledger that has the queue.
    is_queued: X::IfFull<AtomicBool>,
}
impl_empty!([X: Extras] Links<X> { first_child, next, previous, next_queued, walks, is_queued });

impl<X: Extras> Links<X> {
    /// Whether there is a queue of dropped trackers, and the node can join it.
    #[inline(always)]
    pub fn may_be_queued(&self) -> bool {
        self.is_queued.get().is_some_and(|is_queued| !is_queued.load(Relaxed))
    }

    #[inline(always)]
    pub fn set_queued(&self, now: bool) {
        self.is_queued.get().inspect(|is_queued| is_queued.store(now, Relaxed));
    }
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// Puts a node first among its parent's children, so that a walk under way never meets it, and
    /// ends however fast trackers are built.
    #[inline(always)]
    pub(super) fn link(&self, parent: NodeRef<'_, S>, child: NodeRef<'_, S>) {
        let older = parent.links.first_child.get();
        child.links.next.set(older);
        child.links.previous.set(END);
        // With no sibling this writes the root's link, which nothing reads.
        self.node_in(older).links.previous.set(child.slot);
        parent.links.first_child.set(child.slot);
    }

    #[inline(always)]
    pub(super) fn unlink(&self, parent: NodeRef<'_, S>, child: NodeRef<'_, S>) {
        let (newer, older) = (child.links.previous.get(), child.links.next.get());
        self.node_in(older).links.previous.set(newer);
        match newer {
            END => parent.links.first_child.set(older),
            _ => self.node_in(newer).links.next.set(older),
        }
    }
}
