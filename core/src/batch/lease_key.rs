//! Where in a batch the lease on a tracker lies: a direct-mapped cache, with a row for each depth.

use core::ops::{BitAnd, BitOr};

use crate::sync::impl_empty;
use crate::tree::{MAX_DEPTH, NodeRef, Tables};

/// How many trackers of each depth a batch can hold leases on. Each is a power of two.
#[cfg(not(loom))]
const ROW_LENGTHS: [u8; MAX_DEPTH + 1] = [1, 16, 16, 8, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1];
#[cfg(loom)]
const ROW_LENGTHS: [u8; MAX_DEPTH + 1] = [1, 2, 2, 1];
pub const LEASES: usize = if cfg!(loom) { 8 } else { 64 };

/// The first index of each depth.
const ROW_STARTS: [u8; MAX_DEPTH + 1] = {
    let (mut starts, mut depth) = ([0; MAX_DEPTH + 1], 0);
    while depth < MAX_DEPTH {
        starts[depth + 1] = starts[depth] + ROW_LENGTHS[depth];
        depth += 1;
    }
    assert!((starts[MAX_DEPTH] + ROW_LENGTHS[MAX_DEPTH]) as usize <= LEASES);
    starts
};

/// The place of a lease in a batch. It follows from the tracker's depth and slot, so finding a
/// lease takes no search, and the trackers of one path never compete for a place.
#[derive(Clone, Copy)]
pub struct LeaseIndex(u32);

impl LeaseIndex {
    pub const ROOT: Self = Self(0);

    #[inline(always)]
    pub fn new(index: u8) -> Self {
        Self(index.into())
    }

    #[inline(always)]
    pub fn is_root(self) -> bool {
        self.get() == 0
    }

    #[inline(always)]
    pub fn get(self) -> usize {
        self.0 as usize % LEASES
    }
}

/// A tracker's id and its [`LeaseIndex`] in one word, by which a batch finds a lease without
/// reading the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LeaseKey(u32);
impl_empty!([] LeaseKey = Self::NONE);

impl LeaseKey {
    pub const NONE: Self = Self(0);
    /// Tells the root's key from [`Self::NONE`].
    const IS_SOME: u32 = 0x80;

    #[inline(always)]
    pub fn of<S: Tables>(node: NodeRef<'_, S>) -> Self {
        let depth = node.depth as usize % ROW_LENGTHS.len();
        let index = ROW_STARTS[depth] + (node.slot as u8 & (ROW_LENGTHS[depth] - 1));
        Self((node.id() << 8) + Self::IS_SOME + u32::from(index))
    }

    #[inline(always)]
    pub fn id(self) -> u32 {
        self.0 >> 8
    }

    #[inline(always)]
    pub fn index(self) -> LeaseIndex {
        LeaseIndex(self.0 % LEASES as u32)
    }
}

/// A set of [`LeaseIndex`]es.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LeaseSet(u64);
impl_empty!([] LeaseSet = Self::NONE);

impl LeaseSet {
    pub const NONE: Self = Self(0);
    pub const ROOT: Self = Self(1);

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    #[inline(always)]
    pub fn contains(self, index: LeaseIndex) -> bool {
        self.0 >> index.get() & 1 != 0
    }

    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline(always)]
    pub fn insert(&mut self, index: LeaseIndex) {
        self.0 |= 1 << index.get();
    }

    #[inline]
    pub fn set(&mut self, index: LeaseIndex, is_in: bool) {
        if is_in { self.insert(index) } else { self.remove(index) }
    }

    #[inline]
    pub fn remove(&mut self, index: LeaseIndex) {
        self.0 &= !(1 << index.get());
    }
}

impl BitAnd for LeaseSet {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for LeaseSet {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Iterator for LeaseSet {
    type Item = LeaseIndex;

    #[inline]
    fn next(&mut self) -> Option<LeaseIndex> {
        let index = (self.0 != 0).then(|| LeaseIndex(self.0.trailing_zeros()))?;
        self.0 &= self.0 - 1;
        Some(index)
    }
}
