//! heapledger over jemalloc.

use heapledger::{Jemalloc, Tracked};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

fn main() {
    heapledger_programs::tracked();
}
