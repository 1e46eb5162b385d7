//! The ledger's errors in DataFusion's terms.

use datafusion::error::DataFusionError;
use datafusion::object_store;
use heapledger::{Cause, Error};

/// A want of memory becomes `ResourcesExhausted`, the one error on which operators spill.
pub(crate) fn to_datafusion(error: Error) -> DataFusionError {
    match error {
        Error::Refused { .. }
        | Error::MemoryShort { .. }
        | Error::OverLimit { .. }
        | Error::OutOfMemory { .. }
        | Error::TooLarge
        | Error::Cancelled { cause: Cause::AncestorOverLimit | Cause::MemoryShort, .. } => {
            DataFusionError::ResourcesExhausted(error.to_string())
        }
        _ => DataFusionError::External(Box::new(error)),
    }
}

/// A refusal as a store's error.
pub(crate) fn refused_read(refusal: DataFusionError) -> object_store::Error {
    object_store::Error::Generic { store: "heapledger", source: refusal.into() }
}

/// Makes a [`refused_read`] the root of `error` again. A Parquet scan keeps only the text of an
/// error in reading a footer.
pub(crate) fn recover_refusal(error: DataFusionError) -> DataFusionError {
    let opening = refused_read(DataFusionError::ResourcesExhausted(String::new())).to_string();
    match error.find_root() {
        DataFusionError::ParquetError(root) if root.to_string().contains(&opening) => {
            DataFusionError::ResourcesExhausted(error.to_string())
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancellation_is_a_want_of_memory_unless_it_was_requested() {
        let tracker = heapledger::root().child("query").build().unwrap();
        tracker.cancel();
        let is_exhausted = |given| {
            let mut error = tracker.scope(heapledger::checkpoint).unwrap_err();
            let Error::Cancelled { cause, .. } = &mut error else { panic!("{error}") };
            *cause = given;
            matches!(to_datafusion(error), DataFusionError::ResourcesExhausted(_))
        };
        let causes = [Cause::Requested, Cause::AncestorOverLimit, Cause::MemoryShort];
        assert_eq!(causes.map(is_exhausted), [false, true, true]);
    }
}
