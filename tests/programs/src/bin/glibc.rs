//! The system's allocator alone.

fn main() {
    heapledger_programs::bare();
}
