//! The ledger's errors in DataFusion's terms.

use datafusion::error::DataFusionError;
use heapledger::{Cause, Error};

/// A want of memory becomes `ResourcesExhausted`, the one error on which operators spill.
pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    match error {
        Error::Refused { .. }
        | Error::MemoryShort { .. }
        | Error::OverLimit { .. }
        | Error::OutOfMemory { .. }
        | Error::TooLarge
        | Error::Cancelled { cause: Cause::AncestorOverLimit, .. } => {
            DataFusionError::ResourcesExhausted(error.to_string())
        }
        _ => DataFusionError::External(Box::new(error)),
    }
}
