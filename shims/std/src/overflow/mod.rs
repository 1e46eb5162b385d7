//! Lets code that never checks finish on disk, and not in memory that is past its limit.
//!
//! Beneath a tracker that [opts in](heapledger_core::Builder::overflow), an ordinary allocation
//! that does not fit is served from an unlinked file, whose pages the kernel can evict. The work's
//! next checkpoint fails. **This writes the heap's contents to disk.** It needs Linux.
//!
//! ```
//! use heapledger::{Error, GIB, MIB, Tracked};
//!
//! #[global_allocator]
//! static HEAP: Tracked = Tracked::system();
//!
//! # if cfg!(target_os = "linux") {
//! heapledger::overflow::enable("/var/tmp", 8 * GIB)?;
//! let query = heapledger::root().child("query").limit(MIB).overflow().build()?;
//!
//! let outcome = query.scope(|| {
//!     let _page = std::hint::black_box("ab".repeat(4 * MIB));
//!     assert_eq!((query.used_exact(), query.on_disk()), (0, 8 * MIB));
//!     heapledger::checkpoint()
//! });
//! assert!(matches!(outcome, Err(Error::OverLimit { .. })));
//! assert_eq!(heapledger::overflow::file_size(), 0);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Fork
//!
//! A child of `fork` gets its own copy of the blocks on disk, in a file with a quota of its own. If
//! the disk has no room for that file, the copy is made in memory. During the copy, other threads
//! wait to allocate or free on disk, but can still write to their blocks. So the child must not use
//! data that another thread was changing, as POSIX already requires.
//!
//! A child of a raw `clone` or of `_Fork` runs no fork handlers, and lacks the blocks on disk.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "plain.rs")]
mod disk;
#[cfg(target_os = "linux")]
mod wrapper;

use std::cell::Cell;
use std::io;
use std::path::Path;

use heapledger_core::{Overflow, Overrun, Remedy};

pub(crate) use self::disk::is_enabled;
#[cfg(target_os = "linux")]
pub(crate) use self::wrapper::Overflowing;
use crate::isolate::{as_root, stop_this_call};

thread_local! {
    /// Left by [`remedy`] for the allocator's wrapper, which takes it when it sees the null.
    /// The allocator reads it, so it has a constant start and no destructor.
    static REFUSED: Cell<Option<Overflow>> = const { Cell::new(None) };
}

/// Makes the process's overflow file in `folder`. The file has no name, only this process can
/// reach it, and it takes disk space only while blocks are in it, up to `quota` bytes.
///
/// # Errors
/// The error names the folder and the cause. The folder may be missing or read-only, or on a file
/// system that is memory, such as tmpfs, or that cannot reserve space, such as btrfs. The quota may
/// be under 2 MiB. Overflow may be enabled already, or the system may not be Linux.
pub fn enable(folder: impl AsRef<Path>, quota: usize) -> io::Result<()> {
    let folder: &Path = folder.as_ref();
    as_root(|| {
        disk::enable(folder, quota).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot overflow to {folder:?}: {error}"))
        })
    })
}

/// The disk space that the file takes now, which is what counts against the quota. It is reserved
/// at least 2 MiB at a time, so it is somewhat more than the root's
/// [`on_disk`](heapledger_core::Tracker::on_disk).
///
/// Blocks under 1 MiB share runs of 2 MiB or more, and a run is given back when it is empty. One
/// empty run is kept for the next block, and this call gives that run back.
pub fn file_size() -> usize {
    disk::file_size()
}

/// The process's answer to a forced request that does not fit.
pub(crate) fn remedy(overrun: &Overrun<'_>) -> Remedy {
    if overrun.may_be_innocent {
        return Remedy::Force;
    }
    stop_this_call(|| overrun.error());
    REFUSED.set(overrun.overflow);
    if overrun.overflow.is_some() { Remedy::Null } else { Remedy::Force }
}
