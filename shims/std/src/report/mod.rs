//! Showing where the memory is.
//!
//! | To see | Use |
//! |---|---|
//! | The whole process, against its resident memory | [`snapshot`] |
//! | One tracker and its descendants | [`Tracker::snapshot`](heapledger_core::Tracker::snapshot) |
//! | Who is behind a refusal | [`Tracker::holders_behind`](heapledger_core::Tracker::holders_behind) |
//! | What finished work left behind | [`Tracker::holders`](heapledger_core::Tracker::holders) |
//! | What a closure or a future allocates | [`measure`], [`measure_async`] |
//! | Metrics, with the feature `prometheus` | `Collector` |
//! | A page for when memory runs short, with the feature `inspect` | `dump_to` |

#[cfg(feature = "inspect")]
mod dumps;
mod measure;
#[cfg(any(feature = "inspect", feature = "prometheus"))]
mod memory;
#[cfg(feature = "inspect")]
mod page;
#[cfg(feature = "prometheus")]
mod prometheus;
mod requests;
mod room;

#[cfg(feature = "inspect")]
pub use dumps::{Dumps, dump_to};
pub use heapledger_core::{Holder, Holders};
pub use measure::{Measurement, measure, measure_async};
#[cfg(feature = "inspect")]
pub use page::{live, write_page};
#[cfg(feature = "prometheus")]
pub use prometheus::Collector;
pub use requests::note_request;
pub(crate) use room::room;

use crate::Snapshot;

/// The root's snapshot, with the process's resident memory on Linux if `/proc` can be read.
pub fn snapshot() -> Snapshot {
    snapshot_to_depth(usize::MAX)
}

fn snapshot_to_depth(levels: usize) -> Snapshot {
    let mut snapshot = crate::root().snapshot_within(levels, room());
    snapshot.resident = reporting(resident);
    snapshot
}

/// Runs `f` so that its memory is the root's and is never refused: a report is most wanted when
/// its subject is full.
pub(crate) fn reporting<R>(f: impl FnOnce() -> R) -> R {
    crate::root().scope(|| crate::without_refusals(f))
}

#[cfg(target_os = "linux")]
fn resident() -> Option<usize> {
    heapledger_linux::memory::resident().ok()
}

#[cfg(not(target_os = "linux"))]
fn resident() -> Option<usize> {
    None
}
