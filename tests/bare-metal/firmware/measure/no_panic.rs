//! An image that links only if nothing in the workload can panic. It is never run.

#![no_std]
#![no_main]

mod workload;

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;

use heapledger_core::{Fixed, Ledger, Plain, Tracked};
use heapledger_stub::Stub;

/// Stands in for embedded-alloc, which has panics of its own. The compiler cannot tell that it
/// always fails, so it keeps every path of the ledger.
struct Opaque;

// SAFETY: it hands out no block.
unsafe impl GlobalAlloc for Opaque {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        black_box((layout, core::ptr::null_mut())).1
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        black_box((block, layout));
    }
}

static LEDGER: Ledger<Stub, Fixed<8>> = Ledger::new();
static HEAP: Tracked<Plain<Opaque>, Ledger<Stub, Fixed<8>>> = Tracked::with(&LEDGER, Plain(Opaque));

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::exit(workload::use_limits(&LEDGER, &HEAP).is_some())
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Defined nowhere.
        safe fn the_ledger_can_panic() -> !;
    }
    the_ledger_can_panic()
}
