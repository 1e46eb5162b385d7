//! How much memory a report may take without getting work stopped or the process killed.

use crate::pressure::{self, Reading, Status};

/// The bytes that can be allocated before the root's limit, the monitor's next threshold or the end
/// of real memory is reached.
pub fn room() -> usize {
    let real: Option<usize> = super::reporting(|| {
        pressure::status().map(below_next_threshold).or_else(|| Some(read()?.available))
    });
    [below_root_limit(), real].into_iter().flatten().min().unwrap_or(usize::MAX)
}

fn below_root_limit() -> Option<usize> {
    #[cfg(feature = "interposer")]
    if crate::is_in_backend() {
        return None; // The preload's own blocks are not counted.
    }
    let root = crate::root();
    root.limit().map(|limit| limit.saturating_sub(root.used_exact()))
}

fn below_next_threshold(status: Status) -> usize {
    let (usage, available, marks) = (status.usage(), status.reading.available, status.thresholds);
    let below = |most: usize, least_available: usize| {
        most.saturating_sub(usage).min(available.saturating_sub(least_available))
    };
    match below(marks.soft_limit, marks.warning_watermark) {
        0 => below(marks.limit, marks.low_watermark),
        room => room,
    }
}

/// A reading of real memory, where the system gives one.
#[cfg(target_os = "linux")]
pub fn read() -> Option<Reading> {
    pressure::Source::read(&mut pressure::Reader::new("/")).ok()
}

#[cfg(not(target_os = "linux"))]
pub fn read() -> Option<Reading> {
    None
}
