//! heapledger over the system's allocator.

use heapledger::Tracked;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

fn main() {
    heapledger_programs::tracked();
}
