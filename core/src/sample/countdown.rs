//! How many bytes a context may allocate before a sampler picks its next small block.

use core::cell::Cell;
use core::ptr;

use crate::Context;
use crate::scatter::scatter;

/// A view of a context's countdown, which the allocator's fast path runs down.
///
/// The gaps between picks are random, so that they do not fall in step with a program's loop. Each
/// is from half an interval to one and a half, so a block of at most half an interval is picked
/// with a chance of exactly its size over the interval.
pub struct Countdown<'c> {
    left: &'c Cell<isize>,
    /// The interval that `left` was drawn for.
    interval: &'c Cell<u32>,
    draws: &'c Cell<u32>,
}

impl<'c> Countdown<'c> {
    /// With a shorter interval, a small block could be more than half of the interval.
    pub const LEAST_INTERVAL: u32 = 8 << 10;
    /// With a longer one, a gap might not fit a word.
    pub const MOST_INTERVAL: u32 = 1 << 30;

    pub fn of(context: &'c Context) -> Self {
        Self { left: &context.countdown, interval: &context.words[0], draws: &context.words[1] }
    }

    /// Counts a small block, and returns whether it is picked.
    pub fn picks(&self, size: isize, interval: u32) -> bool {
        // While there was no sampler, the ledger set the countdown to its greatest value.
        let is_stale: bool = self.left.get() / 2 > interval as isize;
        if self.interval.replace(interval) != interval || is_stale {
            self.left.set(self.below(interval));
        }
        let is_picked: bool = size > self.left.get();
        let gap: isize = if is_picked { interval as isize / 2 + self.below(interval) } else { 0 };
        self.left.set(self.left.get() - size + gap);
        is_picked
    }

    /// A random number. The countdown's address gives each context a sequence of its own.
    pub fn draw(&self) -> u32 {
        self.draws.set(self.draws.get().wrapping_add(1));
        let seed: usize = scatter(ptr::from_ref(self.left).addr()) as usize;
        scatter(seed.wrapping_add(self.draws.get() as usize))
    }

    fn below(&self, bound: u32) -> isize {
        ((u64::from(self.draw()) * u64::from(bound)) >> 32) as isize
    }
}
