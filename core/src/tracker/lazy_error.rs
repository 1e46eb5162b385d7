//! An error that is cheap to make.

use core::fmt;

use super::{Ledger, Storage, Tracker};
use crate::error::Error;
use crate::platform::Platform;
use crate::tree::Refusal;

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
pub struct LazyError<'l, P: Platform, S: Storage> {
    /// The refuser, or a descendant.
    pub(super) keeper: Tracker<'l, P, S>,
    pub(super) failure: Failure,
}

impl<P: Platform, S: Storage> LazyError<'_, P, S> {
    /// Whether a limit refused the request. Otherwise it was too large, or the backend failed.
    pub fn is_refusal(&self) -> bool {
        matches!(self.failure, Failure::Refused(refusal) if refusal.limit < crate::tree::CAPACITY)
    }

    fn to_error(&self) -> Error {
        self.keeper.ledger.error(self.failure)
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// The error for a failure. The caller has a handle on any refuser, or on a descendant.
    #[inline]
    pub(super) fn error(&self, failure: Failure) -> Error {
        match failure {
            Failure::Refused(refusal) => self.refusal_error(refusal),
            Failure::TooLarge => Error::TooLarge,
            Failure::OutOfMemory { requested } => Error::OutOfMemory { requested },
        }
    }
}

impl<P: Platform, S: Storage> From<LazyError<'_, P, S>> for Error {
    fn from(lazy: LazyError<'_, P, S>) -> Self {
        lazy.to_error()
    }
}

impl<P: Platform, S: Storage> fmt::Display for LazyError<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.to_error(), f)
    }
}

impl<P: Platform, S: Storage> fmt::Debug for LazyError<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_error(), f)
    }
}

impl<P: Platform, S: Storage> core::error::Error for LazyError<'_, P, S> {}
