//! Why a script failed.

use std::{error, fmt};

/// Why a runtime could not be made, or a run failed. `E` is the runtime's or the host's own error.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error<E> {
    /// The runtime was refused memory during the run, and the run failed.
    OutOfMemory {
        /// The last refusal, which names the limit.
        refusal: Box<heapledger::Error>,
        /// What the run failed with. A script that caught the refusal may have failed otherwise.
        error: E,
    },
    /// The tracker was cancelled or over a limit, or had no room for a new runtime.
    Stopped(Box<heapledger::Error>),
    /// The run failed, and had been refused no memory.
    Script(E),
}

impl<E> Error<E> {
    /// The refusal or the stop, if there was one.
    pub fn memory_error(&self) -> Option<&heapledger::Error> {
        match self {
            Self::OutOfMemory { refusal: cause, .. } | Self::Stopped(cause) => Some(cause),
            Self::Script(_) => None,
        }
    }

    /// Whose limit it was, as in [`heapledger::Error::limit_depth`].
    pub fn limit_depth(&self) -> Option<usize> {
        self.memory_error()?.limit_depth()
    }
}

impl<E> From<heapledger::Error> for Error<E> {
    fn from(cause: heapledger::Error) -> Self {
        Self::Stopped(Box::new(cause))
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory { refusal, error } => write!(f, "{error} ({refusal})"),
            Self::Stopped(cause) => cause.fmt(f),
            Self::Script(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> error::Error for Error<E> {}
