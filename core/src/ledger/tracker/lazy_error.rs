//! An error that is cheap to make.

use core::fmt;

use super::Tracker;
use crate::ledger::base::bytes::{CAPACITY, reported};
use crate::ledger::base::error::Error;
use crate::ledger::form::Refusal;
use crate::ledger::port::Platform;
use crate::ledger::seam::Seam;

/// Why a request failed, before any name is looked up.
#[derive(Clone, Copy)]
pub enum Failure {
    Refused(Refusal),
    TooLarge,
    OutOfMemory { requested: usize },
}

/// An [`Error`] whose tracker's path is not built until it is printed or converted. It is a few
/// words, where an `Error` has over 100 bytes, so it suits a small stack.
///
/// It has a handle that keeps the refusing tracker, so it should not be stored for long.
pub struct LazyError<'l, P: Platform, S: Seam> {
    /// The tracker that was to be charged.
    pub(super) keeper: Tracker<'l, P, S>,
    pub(super) failure: Failure,
}

impl<P: Platform, S: Seam> LazyError<'_, P, S> {
    /// Whether a limit refused the request. Otherwise it was too large, or the backend failed.
    pub fn is_refusal(&self) -> bool {
        matches!(self.failure, Failure::Refused(refusal) if refusal.limit < CAPACITY)
    }

    fn to_error(&self) -> Error {
        self.keeper.error(self.failure)
    }
}

impl<P: Platform, S: Seam> Tracker<'_, P, S> {
    /// The error for the failure of a charge to this tracker.
    #[inline]
    pub(super) fn error(&self, failure: Failure) -> Error {
        match failure {
            Failure::Refused(refusal) => self.refusal_error(refusal),
            Failure::TooLarge => Error::TooLarge,
            Failure::OutOfMemory { requested } => Error::OutOfMemory { requested },
        }
    }

    /// The error for the refusal of a charge to this tracker.
    #[cold]
    pub(crate) fn refusal_error(&self, refusal: Refusal) -> Error {
        let Refusal { depth, requested, used, limit } = refusal;
        // A charge that fits the tracker's own limit was refused by the limit of real memory.
        if requested <= limit.saturating_sub(used) {
            return Error::MemoryShort { requested: reported(requested) };
        }
        if limit == CAPACITY {
            return Error::TooLarge;
        }
        let [requested, used, limit] = [requested, used, limit].map(reported);
        let tracker = self.ancestor_at(depth).path();
        Error::Refused { tracker, requested, used, limit, limit_depth: depth }
    }
}

impl<P: Platform, S: Seam> From<LazyError<'_, P, S>> for Error {
    fn from(lazy: LazyError<'_, P, S>) -> Self {
        lazy.to_error()
    }
}

impl<P: Platform, S: Seam> fmt::Display for LazyError<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_error(), f)
    }
}

impl<P: Platform, S: Seam> fmt::Debug for LazyError<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_error(), f)
    }
}

impl<P: Platform, S: Seam> core::error::Error for LazyError<'_, P, S> {}
