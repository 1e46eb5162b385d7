//! An arbiter's settings, and the thresholds that follow from them.

use core::fmt;
use core::time::Duration;

use crate::policy::search::GRACE;

/// An arbiter's settings. Change some with `Config { soft_percent: 80, ..Config::DEFAULT }`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// The most real memory to use. It never counts as more than physical memory.
    pub limit: Option<usize>,
    /// The limit as a share of physical memory, where `limit` is `None`. The default is 90.
    pub limit_percent: u8,
    /// The soft limit as a share of the limit. The default is 90.
    pub soft_percent: u8,
    /// With less available memory than this, pressure is hard. The default is 5% of physical
    /// memory, but no more than the limit leaves of that, or than half of the limit.
    pub low_watermark: Option<usize>,
    /// With less than this, pressure is soft. The default is twice the low watermark.
    pub warning_watermark: Option<usize>,
    /// How far below its threshold minor reclamation aims, as a share of the limit. The default is 10.
    pub minor_percent: u8,
    /// The same for full reclamation. The default is 20.
    pub full_percent: u8,
    /// The time between passes without pressure. The default is 100 ms.
    pub idle_interval: Duration,
    /// The time between passes under pressure. The default is 10 ms.
    pub busy_interval: Duration,
    /// How long cancelled work counts as freed. The default is 3 s.
    pub cancel_grace: Duration,
    /// How long spillable memory counts as freed while none comes back. The default is 1 s.
    pub spill_grace: Duration,
}

impl Config {
    /// Every default.
    pub const DEFAULT: Self = Self {
        limit: None,
        limit_percent: 90,
        soft_percent: 90,
        low_watermark: None,
        warning_watermark: None,
        minor_percent: 10,
        full_percent: 20,
        idle_interval: Duration::from_millis(100),
        busy_interval: Duration::from_millis(10),
        cancel_grace: GRACE,
        spill_grace: Duration::from_secs(1),
    };

    /// The defaults, with a limit in bytes.
    pub const fn with_limit(bytes: usize) -> Self {
        Self { limit: Some(bytes), ..Self::DEFAULT }
    }

    /// The thresholds on a machine, or in a container, with `physical` bytes.
    pub fn thresholds(&self, physical: usize) -> Thresholds {
        let limit = self.limit.unwrap_or(percent(physical, self.limit_percent)).min(physical);
        let low_watermark = self.low_watermark.unwrap_or_else(|| {
            // A process cannot exhaust a machine that has more available than its whole limit.
            let usual = (physical - limit).min(percent(physical, 5)).min(limit / 2);
            usual.min(self.warning_watermark.unwrap_or(usize::MAX))
        });
        Thresholds {
            limit,
            soft_limit: percent(limit, self.soft_percent),
            low_watermark,
            warning_watermark: self.warning_watermark.unwrap_or(low_watermark.saturating_mul(2)),
        }
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let is_share = |percent: u8| (1..=100).contains(&percent);
        let watermarks = self.low_watermark.zip(self.warning_watermark);
        let rules = [
            (self.limit != Some(0), "limit must be more than 0"),
            (is_share(self.limit_percent), "limit_percent must be from 1 to 100"),
            (is_share(self.soft_percent), "soft_percent must be from 1 to 100"),
            (self.minor_percent < self.soft_percent, "minor_percent must be below soft_percent"),
            (self.full_percent < 100, "full_percent must be below 100"),
            (
                watermarks.is_none_or(|(low, warning)| low <= warning),
                "low_watermark must not be above warning_watermark",
            ),
            (!self.busy_interval.is_zero(), "busy_interval must be more than 0"),
            (
                self.busy_interval <= self.idle_interval,
                "busy_interval must not be above idle_interval",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(ConfigError(rule)))
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::DEFAULT
    }
}

/// A [`Config`] that makes no sense. It prints the rule that was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConfigError(&'static str);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl core::error::Error for ConfigError {}

/// Where pressure starts, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thresholds {
    /// With more usage, pressure is hard.
    pub limit: usize,
    /// With more usage, pressure is soft.
    pub soft_limit: usize,
    /// With less available, pressure is hard.
    pub low_watermark: usize,
    /// With less available, pressure is soft.
    pub warning_watermark: usize,
}

pub(super) fn percent(bytes: usize, percent: u8) -> usize {
    let percent = usize::from(percent);
    (bytes / 100).saturating_mul(percent).saturating_add(bytes % 100 * percent / 100)
}
