//! The least that firmware needs: a ledger, its allocator, and one limit.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;

use cortex_m as _; // for its critical section
use cortex_m_semihosting::debug;
use embedded_alloc::LlffHeap;
use heapledger_core::{Fixed, Ledger, Padded, Tracked};
use heapledger_stub::Stub;

static LEDGER: Ledger<Stub, Fixed<8>> = Ledger::new();

#[global_allocator]
static HEAP: Tracked<Padded<LlffHeap, 0, 8>, Ledger<Stub, Fixed<8>>> =
    Tracked::with(&LEDGER, Padded(LlffHeap::empty()));

#[cortex_m_rt::entry]
fn main() -> ! {
    let heap = HEAP.backend();
    // SAFETY: this runs once, before anything allocates.
    unsafe {
        embedded_alloc::init!(heap, 4096);
    }

    let radio = LEDGER.root().child("radio").limit(512).build().unwrap();
    let mut packet: Vec<u8> = Vec::new();
    let mut reserve = |bytes| LEDGER.refusable_lazily(0, || packet.try_reserve(bytes));
    radio.scope(|| assert!(reserve(100).is_ok() && reserve(1000).is_err()));
    assert_eq!((radio.used(), heap.used()), (104, 104)); // with its tag and padding
    core::hint::black_box(packet); // the compiler may remove a block that nothing uses
    exit(debug::EXIT_SUCCESS)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    exit(debug::EXIT_FAILURE)
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}
