//! What one operation does to each tracker on a path.

use super::{NodeRef, Tables, Tree};
use crate::platform::Platform;

/// A signed number of bytes for each tracker from `id` up to the root.
///
/// A block that grows in another tracker's scope moves there. The ancestors that its old and its
/// new owner share see only the growth, and the new owner's other trackers get the old bytes too.
#[derive(Clone, Copy)]
pub struct Change {
    pub id: u32,
    /// What every tracker on the path gets.
    pub bytes: isize,
    /// What the trackers at `moved_from_depth` and deeper get besides.
    pub moved: isize,
    pub moved_from_depth: u32,
}

impl Change {
    /// The same `bytes` for every tracker on the path.
    #[inline(always)]
    pub fn uniform(id: u32, bytes: isize) -> Self {
        Self { id, bytes, moved: 0, moved_from_depth: 0 }
    }

    #[inline(always)]
    pub fn at(&self, depth: u32) -> isize {
        if depth < self.moved_from_depth { self.bytes } else { self.bytes.wrapping_add(self.moved) }
    }
}

/// The bytes that a block or a charge already counts as, and its owner.
#[derive(Clone, Copy)]
pub struct OldBlock {
    pub owner: u32,
    pub bytes: isize,
}

impl OldBlock {
    pub const NONE: Self = Self { owner: 0, bytes: 0 };
}

impl<P: Platform, S: Tables> Tree<P, S> {
    /// Each node that `change` alters, leaf first, with its amount.
    #[inline(always)]
    pub fn steps(&self, change: Change) -> impl Iterator<Item = (NodeRef<'_, S>, isize)> {
        self.path(change.id)
            .map(move |node| (node, change.at(node.depth)))
            .filter(|(_, bytes)| *bytes != 0)
    }

    /// Makes `change` one for the tracker `id`, to which its `moved` bytes come from `old_owner`.
    #[inline(always)]
    pub fn address(&self, change: &mut Change, old_owner: u32, id: u32) {
        change.id = id;
        if change.moved != 0 {
            change.moved_from_depth = self.shared_depth(old_owner, id) + 1;
            change.moved *= isize::from(old_owner != id);
        }
    }

    /// The depth of the deepest tracker that both `one` and `other` are in. Each has a charged byte
    /// or a handle, so its ancestors stay as they are (T3).
    #[inline(always)]
    fn shared_depth(&self, mut one: u32, mut other: u32) -> u32 {
        let (mut depth, mut other_depth) = (self.place_of(one).depth, self.place_of(other).depth);
        while one != other && depth > 0 {
            if depth < other_depth {
                (other, other_depth) = (self.place_of(other).parent, other_depth - 1);
            } else {
                (one, depth) = (self.place_of(one).parent, depth - 1);
            }
        }
        depth
    }
}
