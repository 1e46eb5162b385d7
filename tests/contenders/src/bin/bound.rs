//! heapledger bound to the root, so that blocks need no owners.

use heapledger::{Jemalloc, Tracked};
use heapledger_contenders::LIMIT;

#[global_allocator]
static HEAP: Tracked<Jemalloc, false> = Tracked::untagged(Jemalloc);

fn main() {
    heapledger::root().set_limit(Some(LIMIT));
    heapledger_contenders::main_without_scopes();
}
