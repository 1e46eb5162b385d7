//! Counts of events, which outlast the trackers that they happened to.

use core::ops::AddAssign;

/// Something that [`Totals`] counts.
#[derive(Clone, Copy)]
pub enum Event {
    Refusal,
    Cancellation,
    Overrun,
    FailedCheckpoint,
}

/// What has happened to a tracker and its descendants, past and present. The counts only rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Charges that were refused.
    pub refusals: usize,
    /// How often a tracker was cancelled, or stopped for a shortage. Finishing one does not count.
    pub cancellations: usize,
    /// How often a tracker passed its limit, or began to overflow.
    pub overruns: usize,
    /// Checkpoints that failed with [`OverLimit`](crate::Error::OverLimit), for a limit in here.
    pub failed_checkpoints: usize,
    /// How far forced charges have taken usage past a limit, summed over every occasion and
    /// limit. It is counted as leases are flushed.
    pub forced_past_limit: usize,
}

/// Each count saturates.
impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.refusals = self.refusals.saturating_add(other.refusals);
        self.cancellations = self.cancellations.saturating_add(other.cancellations);
        self.overruns = self.overruns.saturating_add(other.overruns);
        self.failed_checkpoints = self.failed_checkpoints.saturating_add(other.failed_checkpoints);
        self.forced_past_limit = self.forced_past_limit.saturating_add(other.forced_past_limit);
    }
}
