//! Watching allocations: sampling blocks, reporting peaks in steps, and counting.
//!
//! None of it is on the fast path. A context that is being watched is kept off that path.

mod hooks;

use core::ops::RangeInclusive;

pub use hooks::Sampling;

use crate::text::Path;
use crate::tree::scatter;

/// Hears of the blocks that a [`Sampler`] picks.
///
/// It is called from inside the allocator, with no lock of the ledger held, and must not unwind.
/// It may allocate: its own blocks are the root's, are never refused and are not sampled.
pub trait Observer: Sync {
    /// A block was picked. A resize is a free and then an allocation.
    fn allocated(&self, sample: &Sample);

    /// A block that would be picked is about to be freed. It may be older than the sampler.
    fn freed(&self, address: usize);

    /// A tracker's peak has passed another multiple of the step. This is noticed at an allocation
    /// in or beneath the tracker, once a batch has flushed the peak.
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
}

impl Sample {
    /// Its weight under a longer interval, or `None` if that would not pick it. A longer interval
    /// picks only blocks that a shorter one does, so an observer can thin out what it has kept.
    pub fn weight_at(&self, interval: usize) -> Option<usize> {
        is_drawn(self.address, self.size, interval).then(|| self.size.max(interval))
    }
}

/// True for a share `size / interval` of addresses.
fn is_drawn(address: usize, size: usize, interval: usize) -> bool {
    (u128::from(scatter(address)) * interval as u128) >> 32 < size as u128
}

/// Which blocks to pick, and whom to tell. See [`Ledger::set_sampler`](crate::Ledger::set_sampler).
///
/// A hash of a block's address decides, so a free finds the same answer with nothing stored. An
/// address that is reused repeats its answer: that suits a profile of live blocks, and not a
/// count of allocations.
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
    fn picks(&self, address: usize, size: usize) -> bool {
        self.sizes.contains(&size) && is_drawn(address, size, self.interval as usize)
    }
}
