//! Where in a batch the lease on a tracker sits.

use core::ops::BitOr;

use crate::sync::impl_empty;
use crate::tree::{Extras, Level, MAX_DEPTH};

/// How many trackers of each depth a batch can hold leases on. Each is a power of two.
#[cfg(not(loom))]
const WAYS: [u8; MAX_DEPTH + 1] = [1, 16, 16, 8, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1];
#[cfg(loom)]
const WAYS: [u8; MAX_DEPTH + 1] = [1, 2, 2, 1];
pub const SEATS: usize = if cfg!(loom) { 8 } else { 64 };

/// The first seat of each depth.
const ROWS: [u8; MAX_DEPTH + 1] = {
    let (mut rows, mut depth) = ([0; MAX_DEPTH + 1], 0);
    while depth < MAX_DEPTH {
        rows[depth + 1] = rows[depth] + WAYS[depth];
        depth += 1;
    }
    assert!((rows[MAX_DEPTH] + WAYS[MAX_DEPTH]) as usize <= SEATS);
    rows
};

/// The place of a lease in a batch. It follows from the tracker, so finding a lease takes no
/// search, and the trackers of one path never compete for a place.
#[derive(Clone, Copy)]
pub struct Seat(u32);

impl Seat {
    pub const ROOT: Self = Self(0);

    #[inline(always)]
    pub fn at(index: u8) -> Self {
        Self(index.into())
    }

    #[inline(always)]
    pub fn is_root(self) -> bool {
        self.index() == 0
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0 as usize % SEATS
    }
}

/// A tracker's slot and seat in one word, by which a batch finds its lease without the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u32);
impl_empty!([] Ticket = Self::NONE);

impl Ticket {
    pub const NONE: Self = Self(0);
    /// Tells the root's ticket from [`Self::NONE`].
    const ISSUED: u32 = 0x80;

    #[inline(always)]
    fn new(slot: u32, depth: u32) -> Self {
        let depth = depth as usize % WAYS.len();
        let seat = ROWS[depth] + (slot as u8 & (WAYS[depth] - 1));
        Self((slot << 8) + Self::ISSUED + u32::from(seat))
    }

    #[inline(always)]
    pub fn of<X: Extras>(level: Level<'_, X>) -> Self {
        Self::new(level.slot, level.depth)
    }

    /// The ticket of the tracker above `level`, or [`Self::NONE`] for the root.
    #[inline]
    pub fn above<X: Extras>(level: Level<'_, X>) -> Self {
        let parent = level.node.place().parent;
        level.depth.checked_sub(1).map_or(Self::NONE, |depth| Self::new(parent, depth))
    }

    #[inline(always)]
    pub fn slot(self) -> u32 {
        self.0 >> 8
    }

    #[inline(always)]
    pub fn seat(self) -> Seat {
        Seat(self.0 % SEATS as u32)
    }
}

/// A set of seats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Seats(u64);
impl_empty!([] Seats = Self::NONE);

impl Seats {
    pub const NONE: Self = Self(0);
    pub const ROOT: Self = Self(1);

    #[inline(always)]
    pub fn contains(self, seat: Seat) -> bool {
        self.0 >> seat.index() & 1 != 0
    }

    #[inline(always)]
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    #[inline(always)]
    pub fn insert(&mut self, seat: Seat) {
        self.0 |= 1 << seat.index();
    }

    #[inline]
    pub fn remove(&mut self, seat: Seat) {
        self.0 &= !(1 << seat.index());
    }
}

impl BitOr for Seats {
    type Output = Self;

    #[inline(always)]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Iterator for Seats {
    type Item = Seat;

    #[inline]
    fn next(&mut self) -> Option<Seat> {
        let seat = (self.0 != 0).then(|| Seat(self.0.trailing_zeros()))?;
        self.0 &= self.0 - 1;
        Some(seat)
    }
}
