//! How many bytes a context may allocate before a sampler picks its next small block.

use core::cell::Cell;
use core::ptr;

use crate::scatter::scatter;

/// The gaps between picks are random, so that they do not fall in step with a program's loop. Each
/// is from half an interval to one and a half, so a block of at most half an interval is picked
/// with a chance of exactly its size over the interval.
pub struct Countdown {
    left: Cell<i64>,
    /// The interval that `left` was drawn for, or 0 while there is no sampler.
    interval: Cell<u32>,
    draws: Cell<u32>,
}

impl Countdown {
    /// With a shorter interval, a small block could be more than half of it.
    pub const LEAST_INTERVAL: u32 = 8 << 10;

    pub const fn new() -> Self {
        Self { left: Cell::new(0), interval: Cell::new(0), draws: Cell::new(0) }
    }

    #[inline(always)]
    pub fn is_running(&self) -> bool {
        self.interval.get() != 0
    }

    /// Starts again if the interval has changed. A short one lets no block pass.
    pub fn set_interval(&self, interval: u32) {
        if self.interval.replace(interval) != interval {
            self.left.set(if interval < Self::LEAST_INTERVAL { 0 } else { self.below(interval) });
        }
    }

    /// Whether a block of `size` bytes would not be picked.
    #[inline(always)]
    pub fn lets_pass(&self, size: isize) -> bool {
        size as i64 <= self.left.get()
    }

    /// Counts a block that it lets pass.
    #[inline(always)]
    pub fn pass(&self, size: isize) {
        self.left.set(self.left.get() - size as i64);
    }

    /// Counts a small block, and returns whether it is picked.
    pub fn picks(&self, size: isize) -> bool {
        let (is_picked, interval): (bool, u32) = (!self.lets_pass(size), self.interval.get());
        let gap: i64 = if is_picked { i64::from(interval / 2) + self.below(interval) } else { 0 };
        self.left.set(self.left.get() - size as i64 + gap);
        is_picked
    }

    /// A random number. The countdown's address gives each context a sequence of its own.
    pub fn draw(&self) -> u32 {
        self.draws.set(self.draws.get().wrapping_add(1));
        let seed: usize = scatter(ptr::from_ref(self).addr()) as usize;
        scatter(seed.wrapping_add(self.draws.get() as usize))
    }

    fn below(&self, bound: u32) -> i64 {
        ((u64::from(self.draw()) * u64::from(bound)) >> 32) as i64
    }
}
