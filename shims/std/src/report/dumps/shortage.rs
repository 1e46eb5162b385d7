//! Noticing that memory is short, with or without a monitor.

use crate::pressure::{Config, Level};
use crate::report::memory::Memory;
use crate::root;

/// Real memory is read at one tick in this many, since that opens several files.
const TICKS_PER_READING: u32 = 10;

pub struct Shortage {
    ticks: u32,
    /// The root's peak and its refusals at the last tick.
    peak: usize,
    refusals: usize,
}

impl Shortage {
    pub fn new() -> Self {
        Self { ticks: 0, peak: root().flushed_peak(), refusals: root().refusals() }
    }

    /// Whether memory is short, or the root has been since the last call.
    pub fn is_now(&mut self) -> bool {
        let last: Self =
            std::mem::replace(self, Self { ticks: self.ticks.wrapping_add(1), ..Self::new() });
        let highest: usize = if self.peak > last.peak { self.peak } else { root().used() };
        root().limit().is_some_and(|limit| highest > limit - limit / 10)
            || self.refusals > last.refusals
            || (last.ticks.is_multiple_of(TICKS_PER_READING) && Memory::now().is_some_and(is_short))
    }
}

/// Without a monitor, memory counts as short where a default monitor would report soft pressure.
fn is_short(memory: Memory) -> bool {
    let marks = Config::DEFAULT.thresholds(memory.reading.physical);
    match memory.level {
        Some(level) => level != Level::Normal,
        None => {
            memory.usage() > marks.soft_limit || memory.reading.available < marks.warning_watermark
        }
    }
}
