//! The workload on embedded-alloc, with a ledger of 8 trackers.

#![no_std]
#![no_main]

mod workload;

use embedded_alloc::LlffHeap;
use heapledger_core::{Fixed, Ledger, Plain, Tracked};
use heapledger_stub::Stub;

static LEDGER: Ledger<Stub, Fixed<8>> = Ledger::new();
static HEAP: Tracked<Plain<LlffHeap>, Ledger<Stub, Fixed<8>>> =
    Tracked::with(&LEDGER, Plain(LlffHeap::empty()));

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::init_heap(HEAP.backend());
    firmware::exit(workload::use_limits(&LEDGER, &HEAP).is_some())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    firmware::exit(false)
}
