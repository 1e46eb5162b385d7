//! A runaway over the system's allocator.

mod trial;

#[global_allocator]
static HEAP: heapledger::Tracked = heapledger::Tracked::system();

fn main() {
    trial::main();
}
