//! The server of the container trials, over jemalloc.

mod server;

use heapledger::Tracked;
use server::main;

#[global_allocator]
static HEAP: Tracked<heapledger::Jemalloc> = Tracked::new(heapledger::Jemalloc);
