//! The process's ledger over the system's allocator, whose `malloc` and `free` the optimiser knows.

#[path = "process/optimiser.rs"]
mod optimiser;

#[global_allocator]
static HEAP: heapledger::Tracked = heapledger::Tracked::system();
