//! The `cap` crate: one limit, and no tree.

use cap::Cap;
use tikv_jemallocator::Jemalloc;

#[global_allocator]
static HEAP: Cap<Jemalloc> = Cap::new(Jemalloc, heapledger_contenders::LIMIT);

fn main() {
    heapledger_contenders::main_without_scopes();
}
