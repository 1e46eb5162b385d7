//! The workload on embedded-alloc alone. What `size_tracked.rs` has beyond this is the ledger's.

#![no_std]
#![no_main]

mod workload;

use embedded_alloc::LlffHeap;

static HEAP: LlffHeap = LlffHeap::empty();

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::init_heap(&HEAP);
    firmware::exit(workload::use_heap(&HEAP).is_some())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    firmware::exit(false)
}
