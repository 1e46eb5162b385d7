//! What one operation does to each tracker on a path.

use super::{Extras, Level, Node, Rooted, Tree};
use crate::platform::Platform;

/// A signed number of bytes for each tracker from `slot` up to the root.
#[derive(Clone, Copy)]
pub struct Change {
    pub slot: u32,
    pub bytes: isize,
    /// When a block moves, this many levels from the root down already count it.
    shared_levels: u32,
    /// What those levels get in place of `bytes`.
    shared_bytes: isize,
}

impl Change {
    /// The same `bytes` at every level.
    #[inline]
    pub fn uniform(slot: u32, bytes: isize) -> Self {
        Self { slot, bytes, shared_levels: 0, shared_bytes: 0 }
    }

    #[inline]
    pub fn is_uniform(&self) -> bool {
        self.shared_levels == 0
    }

    #[inline]
    pub fn at(&self, depth: u32) -> isize {
        if depth < self.shared_levels { self.shared_bytes } else { self.bytes }
    }

    /// If this charge moves `old` bytes from another tracker, the credit that goes with it.
    #[inline]
    pub fn release(&self, from: u32, old: isize) -> Option<Self> {
        (!self.is_uniform()).then_some(Self { slot: from, bytes: -old, shared_bytes: 0, ..*self })
    }
}

impl<P: Platform, X: Extras, T: Rooted<Item = Node<X>>> Tree<P, T> {
    /// Each tracker that `change` alters, leaf first, with its amount.
    #[inline]
    pub fn steps(&self, change: Change) -> impl Iterator<Item = (Level<'_, X>, isize)> {
        self.path(change.slot)
            .map(move |level| (level, change.at(level.depth)))
            .filter(|(_, bytes)| *bytes != 0)
    }

    /// The charge, and the credit if any, that turn `old` bytes of `from` into `new` bytes of
    /// `to`. Common ancestors see only the difference, which must not be negative.
    pub fn transfer(&self, from: u32, old: isize, to: u32, new: isize) -> (Change, Option<Change>) {
        if from == to {
            return (Change::uniform(to, new - old), None);
        }
        let (mut ours, mut theirs) = (self.level(to), self.level(from));
        while ours.slot != theirs.slot && ours.depth + theirs.depth > 0 {
            let deeper = if ours.depth > theirs.depth { &mut ours } else { &mut theirs };
            *deeper = self.level(deeper.node.place().parent);
        }
        let charge =
            Change { slot: to, bytes: new, shared_levels: ours.depth + 1, shared_bytes: new - old };
        (charge, charge.release(from, old))
    }
}
