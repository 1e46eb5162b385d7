//! What an arbiter needs from its driver, and what it tells it.

use core::fmt;

use super::{Reading, Status};

use crate::{Bytes, Grounds, Path};

/// The memory that an [`Arbiter`](super::Arbiter) looks after. Every method is called with no
/// lock of the ledger held, and may allocate.
pub trait Host {
    /// Why there is no reading.
    type Error;

    /// Reads real memory. A pass reads again after each step that may have freed some.
    ///
    /// # Errors
    /// If a figure is not known. It must not be made up.
    fn read(&mut self) -> Result<Reading, Self::Error>;

    /// Gives the allocator's free pages back to the system.
    fn purge(&mut self) {}

    /// While `is_on`, has threads keep no freed blocks. [`Hooks::cached_bytes`](crate::Hooks::cached_bytes)
    /// says how much they keep. Each pass begins by turning this off.
    fn empty_thread_caches(&mut self, is_on: bool) {
        let _ = is_on;
    }

    /// The bytes that caches hold.
    fn cached(&mut self) -> usize {
        0
    }

    /// Has each cache keep to `percent` of its full capacity.
    fn resize_caches(&mut self, percent: u8) {
        let _ = percent;
    }

    /// The bytes that work could give back by spilling, and has not yet.
    fn spillable(&mut self) -> usize {
        0
    }

    /// Asks work to give back `bytes`, now or soon. Each request replaces the last.
    fn spill(&mut self, bytes: usize) {
        let _ = bytes;
    }

    /// Hears what the arbiter saw or did.
    fn report(&mut self, event: Event<'_>) {
        let _ = event;
    }
}

/// Something that an arbiter saw or did. It prints as one line.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'e> {
    /// The level changed.
    Level(Status),
    /// The allocator gave memory back.
    #[non_exhaustive]
    Purged {
        /// How far resident memory fell.
        freed: usize,
    },
    /// The capacity of caches fell or rose.
    #[non_exhaustive]
    Caches {
        /// The tracker whose limit they make room under, or `None` for real memory.
        tracker: Option<Path>,
        /// The share of it that they may now use.
        percent: u8,
        /// What they gave back at once.
        freed: usize,
    },
    /// Work was asked to spill.
    #[non_exhaustive]
    Spill {
        /// The tracker whose limit it makes room under, or `None` for real memory.
        tracker: Option<Path>,
        /// How much.
        asked: usize,
    },
    /// Work was cancelled.
    Cancelled {
        /// Its tracker.
        tracker: Path,
        /// Why it was chosen.
        grounds: Grounds,
    },
    /// From the driver: a reading failed, or a cache or spillable work panicked.
    Failed(&'e dyn core::error::Error),
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Level(status) => status.fmt(f),
            Self::Purged { freed } => write!(f, "the allocator gave back {}", Bytes(freed)),
            Self::Caches { tracker, percent, freed } => {
                f.write_str("caches")?;
                write_place(f, tracker)?;
                write!(f, " may use {percent}%")?;
                if freed > 0 { write!(f, ", and gave back {}", Bytes(freed)) } else { Ok(()) }
            }
            Self::Spill { tracker, asked } => {
                f.write_str("work")?;
                write_place(f, tracker)?;
                write!(f, " was asked to spill {}", Bytes(asked))
            }
            Self::Cancelled { tracker, grounds } => write!(f, "{tracker} was cancelled: {grounds}"),
            Self::Failed(error) => write!(f, "{error}"),
        }
    }
}

fn write_place(f: &mut fmt::Formatter<'_>, tracker: Option<Path>) -> fmt::Result {
    tracker.map_or(Ok(()), |tracker| write!(f, " in {tracker}"))
}
