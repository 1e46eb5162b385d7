//! Prints the instructions that the ledger adds to a refusable allocation and a free of 64 bytes,
//! under three levels of limits.
//!
//! The M0 counts no instructions. Under `-icount` its clock does, so this times many pairs with
//! SysTick, and finds the length of a tick from a loop of known length.

#![no_std]
#![no_main]

use core::alloc::{GlobalAlloc, Layout};
use core::arch::asm;
use core::hint::black_box;
use core::ptr::NonNull;

use cortex_m::peripheral::{SYST, syst::SystClkSource};
use cortex_m_semihosting::{heprintln, hprintln};
use embedded_alloc::LlffHeap;
use heapledger_core::{Fixed, Ledger, Plain, Tracked};
use heapledger_stub::Stub;

const LAYOUT: Layout = Layout::new::<[u32; 16]>();
const ROUNDS: u32 = 10_000;
const SYSTICK_MAX: u32 = 0xff_ffff;

static LEDGER: Ledger<Stub, Fixed<8>> = Ledger::new();
static HEAP: Tracked<Plain<LlffHeap>, Ledger<Stub, Fixed<8>>> =
    Tracked::with(&LEDGER, Plain(LlffHeap::empty()));

/// The ticks of [`ROUNDS`] calls, after one to warm up.
#[inline(never)]
fn ticks(round: &dyn Fn()) -> u32 {
    let round = black_box(round);
    round();
    let start = SYST::get_current();
    (0..ROUNDS).for_each(|_| round());
    start.wrapping_sub(SYST::get_current()) & SYSTICK_MAX
}

#[inline(never)]
fn allocate(heap: &impl GlobalAlloc, layout: Layout) -> Option<NonNull<u8>> {
    // SAFETY: the size is not 0.
    NonNull::new(unsafe { heap.alloc(layout) })
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`].
#[inline(never)]
unsafe fn free(heap: &impl GlobalAlloc, block: NonNull<u8>, layout: Layout) {
    // SAFETY: the contracts are the same.
    unsafe { heap.dealloc(block.as_ptr(), layout) }
}

fn pair(heap: &impl GlobalAlloc) {
    // SAFETY: the block is this heap's, and has this layout.
    unsafe { free(heap, allocate(heap, black_box(LAYOUT)).unwrap(), black_box(LAYOUT)) }
}

fn pair_on_request() {
    let block = LEDGER.refusable(0, || allocate(&HEAP, black_box(LAYOUT)).ok_or(()));
    // SAFETY: the block is this heap's, and has this layout.
    unsafe { free(&HEAP, block.unwrap(), black_box(LAYOUT)) }
}

#[cortex_m_rt::entry]
fn main() -> ! {
    firmware::init_heap(HEAP.backend());
    let mut systick = cortex_m::Peripherals::take().unwrap().SYST;
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload(SYSTICK_MAX);
    systick.clear_current();
    systick.enable_counter();
    // SAFETY: it does nothing.
    let hundred = ticks(&|| unsafe { asm!(".rept 101", "nop", ".endr") })
        // SAFETY: it does nothing.
        - ticks(&|| unsafe { asm!("nop") });
    let bare = ticks(&|| pair(&HEAP.backend().0));
    let added = |tracked: u32| ((tracked - bare) * 100 + hundred / 2) / hundred;

    LEDGER.root().set_limit(Some(4096));
    let group = LEDGER.root().child("group").limit(2048).build().unwrap();
    let task = group.child("task").limit(1024).build().unwrap();
    hprintln!("m0-request {}", added(task.scope(|| ticks(&pair_on_request))));
    task.set_refuse_from(Some(0));
    hprintln!("m0-pair {}", added(task.scope(|| ticks(&|| pair(&HEAP)))));

    assert_eq!((LEDGER.root().peak(), task.used()), (LAYOUT.size() + 1, 0));
    task.set_limit(Some(LAYOUT.size()));
    firmware::exit(task.scope(|| allocate(&HEAP, LAYOUT)).is_none())
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    heprintln!("{}", info);
    firmware::exit(false)
}
