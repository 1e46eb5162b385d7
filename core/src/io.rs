//! [`Error`] as an error of `std::io`.

use std::io::ErrorKind;

use crate::Error;

/// The error is kept as the payload. A cancellation is not `Interrupted`, which readers retry.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::TimedOut { .. } | Error::DeadlinePassed => ErrorKind::TimedOut,
            Error::OverflowNotEnabled => ErrorKind::Unsupported,
            Error::TooDeep | Error::NameTooLong { .. } => ErrorKind::InvalidInput,
            Error::Cancelled { limit_depth: None, .. } => ErrorKind::Other,
            _ => ErrorKind::OutOfMemory,
        };
        Self::new(kind, error)
    }
}
