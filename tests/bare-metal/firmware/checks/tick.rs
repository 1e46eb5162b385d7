//! An interrupt handler that allocates. Its bytes are the root's (promise 7).

use alloc::boxed::Box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cortex_m::peripheral::{SYST, syst::SystClkSource};
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;

use crate::LEDGER;

/// A millisecond, at 16 MHz.
const PERIOD: u32 = 16_000;
pub const QUEUED: usize = 4;

pub type Event = [u8; 300];

pub static EVENTS: Channel<CriticalSectionRawMutex, Box<Event>, QUEUED> = Channel::new();
static COUNT: AtomicUsize = AtomicUsize::new(0);

#[cortex_m_rt::exception]
fn SysTick() {
    assert_eq!(LEDGER.current(), LEDGER.root(), "the handler is in the task's scope");
    // If the queue is full, the event is freed here.
    let _ = EVENTS.try_send(Box::new([0; size_of::<Event>()]));
    // The M0 has no atomic addition, and this is the only writer.
    COUNT.store(count() + 1, Relaxed);
}

pub fn start() -> SYST {
    let mut systick = cortex_m::Peripherals::take().unwrap().SYST;
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload(PERIOD);
    systick.clear_current();
    systick.enable_interrupt();
    systick.enable_counter();
    systick
}

pub fn count() -> usize {
    COUNT.load(Relaxed)
}

/// Calls `work` again and again, until the handler has interrupted it.
pub fn repeat_until_interrupted(mut work: impl FnMut()) {
    let before = count();
    work();
    while count() == before {
        work();
    }
}

pub fn fill_queue_and_stop(systick: &mut SYST) {
    while !EVENTS.is_full() {
        cortex_m::asm::wfi();
    }
    systick.disable_interrupt();
    cortex_m::peripheral::SCB::clear_pendst();
}
