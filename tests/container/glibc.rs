//! The server of the container trials, over glibc.

mod server;

use heapledger::Tracked;
use server::main;

#[global_allocator]
static HEAP: Tracked = Tracked::system();
