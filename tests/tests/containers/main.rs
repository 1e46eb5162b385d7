//! The containers, and moving bytes between trackers.

mod back_pressure;
mod growth;
mod moves;
mod prefault;
mod properties;

use heapledger_core::Error;
use heapledger_tests::sim::SimTracker;

fn limited<'l>(parent: &SimTracker<'l>, name: &str, limit: usize) -> SimTracker<'l> {
    parent.child(name).limit(limit).build().unwrap()
}

/// The path of the tracker that refused, and what it was asked for.
fn refusal<T>(result: Result<T, Error>) -> (String, usize) {
    let Err(Error::Refused { tracker, requested, .. }) = result else { panic!("not refused") };
    (tracker.to_string(), requested)
}
