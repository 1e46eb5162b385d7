//! jemalloc alone.

use tikv_jemallocator::Jemalloc;

#[global_allocator]
static HEAP: Jemalloc = Jemalloc;

fn main() {
    heapledger_programs::bare();
}
