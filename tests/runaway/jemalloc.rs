//! A runaway over jemalloc.

mod trial;

use heapledger::{Jemalloc, Tracked};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

fn main() {
    trial::main();
}
