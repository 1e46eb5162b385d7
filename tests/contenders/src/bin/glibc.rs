//! The system's allocator alone.

fn main() {
    heapledger_contenders::main_without_scopes();
}
