//! Watching allocations: sampling blocks, reporting peaks in steps, and counting.
//!
//! A free must know whether its block was picked. An allocator whose tags have a bit to spare picks
//! at random and *marks* the tag, so every other block keeps to the fast path. Any other allocator
//! lets a hash of the address decide, and shows the sampler each allocation and each free.

mod countdown;
mod hooks;

use core::ops::RangeInclusive;

pub use hooks::{Counts, Sampling};

use self::countdown::Countdown;
use crate::Path;

/// Hears of the blocks that a [`Sampler`] picks.
///
/// It is called from inside the allocator, with no lock of the ledger held, so a panic in it aborts
/// the process. It may allocate: its own blocks are the root's, are never refused and are not sampled.
pub trait Observer: Sync {
    /// A block was picked. A resize is a free and then an allocation.
    fn allocated(&self, sample: &Sample);

    /// A block that was picked is about to be freed. So is now and then one that this observer never
    /// heard of, such as one that is older than the sampler.
    fn freed(&self, address: usize);

    /// A tracker's peak has passed another multiple of the step. This is noticed at an allocation
    /// in or beneath the tracker, once a lease has flushed the peak.
    fn peak_stepped(&self, tracker: &Path, peak: usize) {
        let _ = (tracker, peak);
    }
}

/// One block that was picked.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// Where it starts.
    pub address: usize,
    /// Its size class.
    pub size: usize,
    /// The bytes that it stands for. Over many live blocks, the weights add up to their sizes.
    pub weight: usize,
    /// The tracker that was charged.
    pub tracker: Path,
    /// That tracker's serial number, as its snapshot has it. Many requests may share one path.
    pub serial: usize,
    /// See [`is_drawn`].
    draw: u32,
}

impl Sample {
    /// Its weight under a longer interval, or `None` if that would not pick it. A longer interval
    /// picks only blocks that a shorter one does, so an observer can thin out what it has kept.
    pub fn weight_at(&self, interval: usize) -> Option<usize> {
        is_drawn(self.draw, self.size, interval).then(|| self.size.max(interval))
    }
}

/// True for a share `size / interval` of all draws.
fn is_drawn(draw: u32, size: usize, interval: usize) -> bool {
    (u128::from(draw) * interval as u128) >> 32 < size as u128
}

/// Which blocks to pick, and whom to tell. See [`Ledger::set_sampler`](crate::Ledger::set_sampler).
///
/// A [`Tracked`](crate::Tracked) with tags in [`Growing`](crate::Growing) storage picks at random.
/// With an interval of 8 KiB or more and no `peak_step`, its other small blocks keep to the fast
/// path. In every other allocator an address that is reused repeats its answer: that suits a profile
/// of live blocks, and not a count of allocations.
pub struct Sampler {
    /// One block is picked for about this many bytes, and every block at least this large is.
    pub interval: u32,
    /// Only blocks whose size class is in this range are picked.
    pub sizes: RangeInclusive<usize>,
    /// The step for [`Observer::peak_stepped`], or 0 for none.
    pub peak_step: usize,
    /// Whom to tell.
    pub observer: &'static dyn Observer,
}

impl Sampler {
    fn picks(&self, draw: u32, size: usize) -> bool {
        self.sizes.contains(&size) && is_drawn(draw, size, self.interval as usize)
    }

    /// The interval that contexts count down, or `None` if every block must be looked at. A peak is
    /// looked for at every allocation.
    fn countdown_interval(&self) -> Option<u32> {
        let suits: bool =
            (Countdown::LEAST_INTERVAL..=Countdown::MOST_INTERVAL).contains(&self.interval);
        (suits && self.peak_step == 0).then_some(self.interval)
    }
}
