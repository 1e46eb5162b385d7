//! What one operation does to each tracker on a path.

use super::{Extras, Level, Node, ROOT, Rooted, Tree};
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
    /// The slot of the nearest of them.
    common: u32,
}

impl Change {
    /// The same `bytes` at every level.
    #[inline(always)]
    pub fn uniform(slot: u32, bytes: isize) -> Self {
        Self { slot, bytes, shared_levels: 0, shared_bytes: 0, common: 0 }
    }

    #[inline(always)]
    pub fn is_uniform(&self) -> bool {
        self.shared_levels == 0
    }

    #[inline(always)]
    pub fn at(&self, depth: u32) -> isize {
        if depth < self.shared_levels { self.shared_bytes } else { self.bytes }
    }

    /// What every level gets.
    #[inline(always)]
    pub fn everywhere(&self) -> isize {
        self.at(0)
    }

    /// The nearest shared level, and what the levels beneath it get besides.
    #[inline(always)]
    pub fn apart(&self) -> Option<(u32, isize)> {
        (!self.is_uniform()).then_some((self.common, self.bytes - self.shared_bytes))
    }
}

impl<P: Platform, X: Extras, T: Rooted<Item = Node<X>>> Tree<P, T> {
    /// Each tracker that `change` alters, leaf first, with its amount.
    #[inline(always)]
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
        let common = self.path(to).find(|level| self.is_within(from, level.slot));
        let (shared_levels, common) = common.map_or((1, ROOT), |it| (it.depth + 1, it.slot));
        let charge =
            Change { slot: to, bytes: new, shared_levels, shared_bytes: new - old, common };
        (charge, Some(Change { slot: from, bytes: -old, shared_bytes: 0, ..charge }))
    }
}
