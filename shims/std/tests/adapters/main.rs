//! Scopes that follow work into rayon's jobs, streams and shared values.

mod owned;
mod parallel;
mod streams;

use heapledger::{Tracked, Tracker};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

fn tracker() -> Tracker {
    heapledger::root().child("test").build().unwrap()
}
