//! Everything that can go wrong.

use core::fmt;

use crate::text::{Bytes, MAX_NAME, Path};

/// Why a request failed or work was stopped. It is a plain copy of the facts: making one
/// allocates nothing, and it stays true after the trackers that it names are gone.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A refusable charge did not fit. Nothing was charged.
    #[non_exhaustive]
    Refused {
        /// The nearest tracker whose limit the charge would have passed.
        tracker: Path,
        /// What the charge would have added to that tracker.
        requested: usize,
        /// What that tracker held.
        used: usize,
        /// That tracker's limit.
        limit: usize,
    },
    /// A refusable charge fits the limits, but real memory is short. Nothing was charged.
    #[non_exhaustive]
    MemoryShort {
        /// The size of the charge.
        requested: usize,
    },
    /// Forced charges had taken a tracker past its limit when its work reached a checkpoint.
    #[non_exhaustive]
    OverLimit {
        /// The tracker whose scope the checkpoint was in.
        tracker: Path,
        /// What it held.
        used: usize,
        /// Its limit.
        limit: usize,
    },
    /// The work's tracker, or one of its ancestors, was cancelled.
    #[non_exhaustive]
    Cancelled {
        /// The tracker that was cancelled.
        tracker: Path,
        /// Why.
        cause: Cause,
    },
    /// A size overflows, or is more than the ledger can count: 7/8 of `isize::MAX` in all.
    TooLarge,
    /// The limits allowed a request, but the backend had no memory for it.
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the block.
        requested: usize,
    },
    /// Every slot of the table belongs to a tracker that has a handle, a child or a live block.
    TableFull,
    /// The new tracker would be more than [`MAX_DEPTH`](crate::MAX_DEPTH) levels below the root.
    TooDeep,
    /// A name is longer than [`MAX_NAME`] bytes.
    #[non_exhaustive]
    NameTooLong {
        /// Its length in bytes.
        len: usize,
    },
}

/// Why a tracker was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The program called [`Tracker::cancel`](crate::Tracker::cancel).
    Requested = 1,
    /// An ancestor was over its limit, and this was the largest work beneath it.
    AncestorOverLimit,
}

impl Cause {
    pub(crate) fn from_code(code: u32) -> Option<Self> {
        [Self::Requested, Self::AncestorOverLimit].into_iter().find(|cause| *cause as u32 == code)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requested => "the program asked for it",
            Self::AncestorOverLimit => "it was the largest work beneath a tracker over its limit",
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Refused { tracker, requested, used, limit } => write!(
                f,
                "{tracker} refused {}: it holds {} and its limit is {}",
                Bytes(requested),
                Bytes(used),
                Bytes(limit)
            ),
            Self::MemoryShort { requested } => {
                write!(f, "{} was refused: real memory is short", Bytes(requested))
            }
            Self::OverLimit { tracker, used, limit } => write!(
                f,
                "{tracker} is over its limit: it holds {} and its limit is {}",
                Bytes(used),
                Bytes(limit)
            ),
            Self::Cancelled { tracker, cause } => write!(f, "{tracker} was cancelled: {cause}"),
            Self::TooLarge => f.write_str("the size overflows, or is too large to count"),
            Self::OutOfMemory { requested } => {
                write!(f, "the allocator has no memory for {}", Bytes(requested))
            }
            Self::TableFull => f.write_str("the table of trackers is full"),
            Self::TooDeep => f.write_str("the tree of trackers is at its greatest depth"),
            Self::NameTooLong { len } => {
                write!(f, "a tracker's name may have {MAX_NAME} bytes, and this one has {len}")
            }
        }
    }
}

impl core::error::Error for Error {}

// Larger errors make clippy complain of every user's function that returns one.
const _: () = assert!(size_of::<Error>() < 128);
