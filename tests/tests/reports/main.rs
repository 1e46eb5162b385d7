//! Reports and profiles, of the process's ledger over jemalloc and of simulated ones.

mod measure;
mod metrics;
mod profile;
mod tree;

use heapledger::{Jemalloc, Tracked, Tracker};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

/// The tests share one ledger, so each works beneath a tracker of its own.
fn top(name: &str) -> Tracker {
    heapledger::root().child(name).build().unwrap()
}
