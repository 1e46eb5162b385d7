//! The process's real memory against its limit.

use crate::pressure::{self, Level, Reading};

/// Real memory at one moment, in bytes.
pub struct Memory {
    pub reading: Reading,
    /// The monitor's limit, or else the container's or the machine's memory.
    pub limit: usize,
    /// What the monitor says, if one is running.
    pub level: Option<Level>,
}

impl Memory {
    /// The monitor's last reading, or else a new one where the system gives any.
    pub fn now() -> Option<Self> {
        let Some(status) = pressure::status() else {
            return super::room::read().map(|it| Self {
                reading: it,
                limit: it.physical,
                level: None,
            });
        };
        let limit: usize = status.thresholds.limit;
        Some(Self { reading: status.reading, limit, level: Some(status.level) })
    }

    /// What is resident and cannot be purged.
    pub fn usage(&self) -> usize {
        self.reading.resident.saturating_sub(self.reading.purgeable)
    }
}
