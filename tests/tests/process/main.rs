//! The process's ledger, with real threads, over jemalloc on 64-bit Linux.
//!
//! The tests share one ledger, so each works beneath a tracker of its own.

mod checked;
mod collections;
mod conformance;
mod limits;
mod optimiser;
mod platform;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod size_classes;
mod threads;

use heapledger::{Tracked, Tracker};

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[global_allocator]
static HEAP: Tracked<heapledger::Jemalloc> = Tracked::new(heapledger::Jemalloc);

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
#[global_allocator]
static HEAP: Tracked = Tracked::system();

fn tracker(limit: usize) -> Tracker {
    heapledger::root().child("test").limit(limit).build().unwrap()
}

#[test]
fn the_allocator_is_installed() {
    assert!(heapledger::is_installed());
}
