//! Readings of real memory, and what they mean.

use core::fmt;

use super::config::percent;
use super::{Config, Thresholds};
use crate::Bytes;

/// Real memory at one moment, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// What the process occupies, apart from pages that the system can drop.
    pub resident: usize,
    /// The part of `resident` that [`Host::purge`](super::Host::purge) is known to give back.
    pub purgeable: usize,
    /// The machine's memory, or the container's limit if that is less.
    pub physical: usize,
    /// What the machine or the container can still give.
    pub available: usize,
}

/// How short real memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// No threshold is passed.
    Normal,
    /// The soft limit or the warning watermark is passed. Minor reclamation runs.
    Soft,
    /// The limit or the low watermark is passed. Full reclamation runs, and refusable charges fail.
    Hard,
}

/// What an arbiter last saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// How short memory was.
    pub level: Level,
    /// What the host read.
    pub reading: Reading,
    /// The thresholds for that reading.
    pub thresholds: Thresholds,
    /// The root's exact usage just before the reading.
    pub tracked: usize,
    /// The share of their capacity that caches may use.
    pub cache_percent: u8,
}

impl Status {
    pub(super) fn of(config: &Config, reading: Reading, tracked: usize, cache_percent: u8) -> Self {
        let thresholds = config.thresholds(reading.physical);
        let status = Self { level: Level::Normal, reading, thresholds, tracked, cache_percent };
        Self { level: status.level_without(0), ..status }
    }

    /// The real memory in use: what is resident and cannot be purged.
    pub fn usage(&self) -> usize {
        self.reading.resident.saturating_sub(self.reading.purgeable)
    }

    /// Real usage less tracked usage: stacks, the allocator's waste and untracked mappings. It is
    /// negative while charged memory has yet to be touched.
    pub fn untracked(&self) -> isize {
        difference(self.usage(), self.tracked)
    }

    /// How far memory is from the threshold of `level`, or from the first for [`Level::Normal`].
    /// It is negative past the threshold.
    pub(super) fn room(&self, level: Level) -> isize {
        let Thresholds { limit, soft_limit, low_watermark, warning_watermark } = self.thresholds;
        let (most_used, least_available) = match level {
            Level::Hard => (limit, low_watermark),
            Level::Normal | Level::Soft => (soft_limit, warning_watermark),
        };
        difference(most_used, self.usage()).min(difference(self.available(), least_available))
    }

    /// What must be freed to reach the aim of reclamation at `level`.
    pub(super) fn need(&self, config: &Config, level: Level) -> isize {
        let aim = if level == Level::Hard { config.full_percent } else { config.minor_percent };
        // A share of a limit that other processes leave no room for could be all that this one holds.
        let most: usize = self.thresholds.limit.min(self.usage().saturating_add(self.available()));
        difference(percent(most, aim), 0).saturating_sub(self.room(level))
    }

    pub(super) fn one_percent(&self) -> isize {
        difference(percent(self.thresholds.limit, 1), 0)
    }

    /// A guess at real memory when the root holds `tracked`, if nothing else has changed.
    pub(super) fn projected(&self, tracked: usize) -> Reading {
        let grown = difference(tracked, self.tracked);
        Reading {
            resident: self.usage().saturating_add_signed(grown),
            purgeable: 0,
            physical: self.reading.physical,
            available: self.available().saturating_add_signed(-grown),
        }
    }

    /// The status once all tracked memory is resident, and `step` more bytes are.
    pub(super) fn committed(&self, step: usize) -> Self {
        let untouched: usize = self.tracked.saturating_sub(self.usage());
        let reading = self.projected(self.tracked.saturating_add(untouched).saturating_add(step));
        let status = Self { reading, ..*self };
        Self { level: status.level_without(0), ..status }
    }

    /// Whether the process is within its limit, and other processes hold more than it does.
    pub(super) fn is_mostly_others(&self) -> bool {
        let in_use: usize = self.reading.physical.saturating_sub(self.available());
        self.usage() <= self.thresholds.limit && self.usage() < in_use / 2
    }

    fn available(&self) -> usize {
        self.reading.available.saturating_add(self.reading.purgeable)
    }

    /// The level once `freed` more bytes are gone.
    pub(super) fn level_without(&self, freed: isize) -> Level {
        let is_passed = |level: &Level| self.room(*level).saturating_add(freed) < 0;
        [Level::Hard, Level::Soft].into_iter().find(is_passed).unwrap_or(Level::Normal)
    }

    /// How far refusable charges may take the root. Everything that is admitted after the reading
    /// counts against it, so no two charges claim the same room. It is never above the limit,
    /// because charged memory that is not resident yet soon will be.
    pub(super) fn real_limit(&self) -> usize {
        self.tracked.saturating_add_signed(self.room(Level::Hard)).min(self.thresholds.limit)
    }
}

/// Saturates, since a 32-bit target may have more memory than `isize` counts.
pub(super) fn difference(from: usize, less: usize) -> isize {
    let size = isize::try_from(from.abs_diff(less)).unwrap_or(isize::MAX);
    if from < less { -size } else { size }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Normal => "no pressure",
            Self::Soft => "soft pressure",
            Self::Hard => "hard pressure",
        })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let untracked = self.untracked();
        write!(
            f,
            "{}: {} of {} in use ({} tracked, {} {}), {} available",
            self.level,
            Bytes(self.usage()),
            Bytes(self.thresholds.limit),
            Bytes(self.tracked),
            Bytes(untracked.unsigned_abs()),
            if untracked < 0 { "of it not resident" } else { "untracked" },
            Bytes(self.reading.available),
        )
    }
}
