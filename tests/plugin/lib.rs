//! A shared library with a ledger of its own. `host.c` loads it, and unloads it.

use std::hint::black_box;

use heapledger::Tracked;

#[cfg(not(feature = "jemalloc"))]
#[global_allocator]
static HEAP: Tracked = Tracked::system();

#[cfg(feature = "jemalloc")]
#[global_allocator]
static HEAP: Tracked<heapledger::Jemalloc> = Tracked::new(heapledger::Jemalloc);

/// Makes `count` blocks of 8 KiB, and returns what their tracker holds then.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_work(count: usize) -> usize {
    let call = heapledger::root().child("call").build().expect("the name is short");
    let mut blocks: Vec<Vec<u8>> = Vec::with_capacity(count);
    call.scope(|| blocks.resize_with(count, || black_box(vec![0; 8 << 10])));
    call.used_exact()
}
