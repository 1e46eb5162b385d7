//! The process's ledger, with real threads over jemalloc.
//!
//! The tests share one ledger, so each works beneath a tracker of its own.

mod checked;
mod collections;
mod conformance;
mod limits;
mod optimiser;
mod size_classes;
mod threads;

use heapledger::{Jemalloc, Tracked, Tracker};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

fn tracker(limit: usize) -> Tracker {
    heapledger::root().child("test").limit(limit).build().unwrap()
}

#[test]
fn the_allocator_is_installed() {
    assert!(heapledger::is_installed());
}
