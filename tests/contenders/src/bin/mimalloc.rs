//! mimalloc alone.

#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    heapledger_contenders::main_without_scopes();
}
