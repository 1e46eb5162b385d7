//! Everything that can go wrong.

use core::fmt;

use super::text::{Bytes, MAX_NAME, Path};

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
        /// That tracker's [depth](crate::Tracker::depth).
        limit_depth: u8,
    },
    /// A refusable charge fits the limits, but real memory is short. Nothing was charged. Or real
    /// memory has no room for the work at a checkpoint.
    #[non_exhaustive]
    MemoryShort {
        /// The size of the charge, or 0 for a checkpoint.
        requested: usize,
    },
    /// Forced charges had taken a tracker past its limit when its work reached a checkpoint.
    #[non_exhaustive]
    OverLimit {
        /// The tracker whose scope the checkpoint was in, or an ancestor that admits no more.
        tracker: Path,
        /// What it held.
        used: usize,
        /// Its limit.
        limit: usize,
        /// Its [depth](crate::Tracker::depth).
        limit_depth: u8,
    },
    /// The work's tracker, or one of its ancestors, was cancelled.
    #[non_exhaustive]
    Cancelled {
        /// The tracker that was cancelled.
        tracker: Path,
        /// Why.
        cause: Cause,
        /// Why the victim rule chose this tracker, if it did. [`Fixed`](crate::Fixed) storage does
        /// not record it, and always chooses the largest leaf.
        grounds: Option<Grounds>,
        /// The [depth](crate::Tracker::depth) of the ancestor that was over its limit, 0 if real
        /// memory was short, or `None` if the program ended the work.
        limit_depth: Option<u8>,
    },
    /// A charge waited for room until its deadline. Nothing was charged.
    #[non_exhaustive]
    TimedOut {
        /// The tracker whose room it waited for, or `None` if it waited for real memory.
        tracker: Option<Path>,
        /// The size of the charge.
        requested: usize,
        /// That tracker's [depth](crate::Tracker::depth), or 0 for real memory.
        limit_depth: u8,
    },
    /// A size overflows, or is more than the ledger can count: 7/8 of `isize::MAX` in all.
    TooLarge,
    /// The limits allowed a request, but the backend had no memory for it.
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the block.
        requested: usize,
    },
    /// The table has no room for another tracker: each one in it has a handle, a child or a block.
    TableFull,
    /// The new tracker would be more than [`MAX_DEPTH`](crate::MAX_DEPTH) levels below the root.
    TooDeep,
    /// A name is longer than [`MAX_NAME`] bytes.
    #[non_exhaustive]
    NameTooLong {
        /// Its length in bytes.
        len: usize,
    },
    /// A tracker was to overflow to disk, but there is no file for that.
    OverflowNotEnabled,
    /// An isolated call had not ended by its deadline.
    DeadlinePassed,
    /// The system would not start a thread for an isolated call.
    NoThread,
}

impl Error {
    /// Whose limit it was, as that tracker's [depth](crate::Tracker::depth). Real memory counts as
    /// the root's limit. It is `None` if no limit was in the way.
    ///
    /// A server compares it with the depth of a request's tracker. If it is less, others have
    /// filled a shared limit, and the request may succeed later. Otherwise the request is too large.
    pub fn limit_depth(&self) -> Option<usize> {
        match *self {
            Self::Refused { limit_depth, .. }
            | Self::OverLimit { limit_depth, .. }
            | Self::TimedOut { limit_depth, .. } => Some(limit_depth.into()),
            Self::Cancelled { limit_depth, .. } => limit_depth.map(usize::from),
            Self::MemoryShort { .. } => Some(0),
            _ => None,
        }
    }
}

/// Why a tracker was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The program called [`Tracker::cancel`](crate::Tracker::cancel).
    Requested = 1,
    /// An ancestor was over its limit, and the victim rule chose this work.
    AncestorOverLimit,
    /// Real memory was short, and the victim rule chose this work.
    MemoryShort,
    /// The program called [`Tracker::finish`](crate::Tracker::finish).
    Finished,
}

impl Cause {
    /// Whether the victim rule gives this cause.
    pub(crate) fn is_shortage(self) -> bool {
        matches!(self, Self::AncestorOverLimit | Self::MemoryShort)
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        [Self::Requested, Self::AncestorOverLimit, Self::MemoryShort, Self::Finished]
            .into_iter()
            .find(|cause| *cause as u8 == code)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Requested => "the program asked for it",
            Self::AncestorOverLimit => "a tracker above it was over its limit",
            Self::MemoryShort => "real memory was short",
            Self::Finished => "its work had finished",
        })
    }
}

/// Why the victim rule chose some work, among the work that it could still choose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grounds {
    /// Its ratio of usage to soft limit was the highest.
    #[non_exhaustive]
    OverSoftLimit {
        /// What it held.
        held: usize,
        /// Its soft limit.
        soft_limit: usize,
    },
    /// It was the largest query or unmarked leaf.
    #[non_exhaustive]
    Largest {
        /// What it held.
        held: usize,
    },
    /// It was the largest load, and no query worth cancelling was left.
    #[non_exhaustive]
    LargestLoad {
        /// What it held.
        held: usize,
    },
    /// It went on growing while earlier victims had yet to free their memory.
    #[non_exhaustive]
    Growing {
        /// What it held.
        held: usize,
    },
}

impl fmt::Display for Grounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OverSoftLimit { held, soft_limit } => write!(
                f,
                "it was the furthest above its soft limit, with {} against {}",
                Bytes(held),
                Bytes(soft_limit)
            ),
            Self::Largest { held } => write!(f, "it was the largest work, with {}", Bytes(held)),
            Self::Growing { held } => {
                write!(f, "it grew to {} while other work was being stopped", Bytes(held))
            }
            Self::LargestLoad { held } => write!(
                f,
                "it was the largest load, with {}, and no query worth cancelling was left",
                Bytes(held)
            ),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Refused { tracker, requested, used, limit, .. } => write!(
                f,
                "{tracker} refused {}: it holds {} and its limit is {}",
                Bytes(requested),
                Bytes(used),
                Bytes(limit)
            ),
            Self::MemoryShort { requested: 0 } => {
                f.write_str("real memory has no room for the work")
            }
            Self::MemoryShort { requested } => {
                write!(f, "{} was refused: real memory is short", Bytes(requested))
            }
            Self::OverLimit { tracker, used, limit, .. } => write!(
                f,
                "{tracker} is over its limit: it holds {} and its limit is {}",
                Bytes(used),
                Bytes(limit)
            ),
            Self::Cancelled { tracker, cause, grounds, .. } => {
                write!(f, "{tracker} was cancelled: {cause}")?;
                grounds.map_or(Ok(()), |grounds| write!(f, ", and {grounds}"))
            }
            Self::TimedOut { tracker, requested, .. } => {
                write!(f, "a charge of {} timed out waiting for ", Bytes(requested))?;
                match tracker {
                    Some(tracker) => write!(f, "room in {tracker}"),
                    None => f.write_str("real memory"),
                }
            }
            Self::TooLarge => f.write_str("the size overflows, or is too large to count"),
            Self::OutOfMemory { requested } => {
                write!(f, "the allocator has no memory for {}", Bytes(requested))
            }
            Self::TableFull => f.write_str("the table of trackers is full"),
            Self::TooDeep => f.write_str("the tree of trackers is at its greatest depth"),
            Self::OverflowNotEnabled => {
                f.write_str("overflow is not enabled: call `heapledger::overflow::enable` first")
            }
            Self::DeadlinePassed => f.write_str("the call had not ended by its deadline"),
            Self::NoThread => f.write_str("no thread could be started for the call"),
            Self::NameTooLong { len } => {
                write!(f, "a tracker's name may have {MAX_NAME} bytes, and this one has {len}")
            }
        }
    }
}

impl core::error::Error for Error {}

// Larger errors make clippy complain of every user's function that returns one.
const _: () = assert!(size_of::<Error>() < 128);
