//! The server of the container trials, over mimalloc.

mod server;

use heapledger::Tracked;
use server::main;

#[global_allocator]
static HEAP: Tracked<heapledger::Mimalloc> = Tracked::new(heapledger::Mimalloc);
