//! Firmware for the micro:bit that checks its ledger. A failed check ends QEMU with status 1.
//!
//! Four embassy tasks have a heap budget each, and the SysTick handler allocates throughout.

#![no_std]
#![no_main]

extern crate alloc;

mod tasks;
mod tick;

use alloc::boxed::Box;
use core::alloc::Layout;

use cortex_m_semihosting::heprintln;
#[cfg(feature = "defmt")]
use defmt_semihosting as _;
use embassy_executor::Spawner;
use embedded_alloc::LlffHeap;
use heapledger_core::{Error, Fixed, Ledger, Plain, Tracked};
use heapledger_stub::Stub;

static LEDGER: Ledger<Stub, Fixed<8>> = Ledger::new();

#[global_allocator]
static HEAP: Tracked<Plain<LlffHeap>, Ledger<Stub, Fixed<8>>> =
    Tracked::with(&LEDGER, Plain(LlffHeap::empty()));

type Tracker = heapledger_core::Tracker<'static, Stub, Fixed<8>>;

/// What a block counts for beyond its size.
const TAG: usize = 1;

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    firmware::init_heap(HEAP.backend());
    let mut systick = tick::start();

    let budget = |name, bytes| LEDGER.root().child(name).limit(bytes).build().unwrap();
    let trackers = [
        budget("sensor", 256),
        budget("radio", tasks::RADIO_BUDGET),
        budget("parser", tasks::PARSER_BUDGET),
        // A name is only text, in every report.
        budget("logger\n", 0),
    ];
    let [sensor, radio, parser, logger] = trackers.clone();
    spawner.spawn(tasks::sensor(sensor).unwrap());
    spawner.spawn(tasks::radio(radio).unwrap());
    spawner.spawn(tasks::parser(parser).unwrap());
    spawner.spawn(tasks::logger(logger).unwrap());
    for _ in &trackers {
        tasks::FINISHED.receive().await;
    }

    // All that is left is the handler's, and so the root's.
    tick::fill_queue_and_stop(&mut systick);
    assert_eq!(LEDGER.root().used(), tick::QUEUED * (size_of::<tick::Event>() + TAG));
    tick::EVENTS.clear();
    assert_eq!((LEDGER.root().used(), HEAP.backend().used()), (0, 0));

    check_report();
    check_hand_over(&trackers[0], &trackers[3]);
    heprintln!("firmware passed, with {} interrupts", tick::count());
    firmware::exit(true)
}

fn check_report() {
    let expected = [
        ("sensor", tasks::SENSOR_PEAK, 0),
        ("radio", tasks::RADIO_PEAK, 0),
        ("parser", tasks::PARSER_BUDGET, 1),
        ("logger\n", 0, 0),
    ];
    let reporter = LEDGER.root().child("reporter").build().unwrap();
    reporter.scope(|| {
        for row in LEDGER.root().rows() {
            #[cfg(feature = "defmt")]
            defmt::println!("{}", row);
            #[cfg(not(feature = "defmt"))]
            cortex_m_semihosting::hprintln!("    {:?}", row);
        }
    });
    assert_eq!(reporter.peak(), 0, "the report used the heap");
    for (name, peak, refusals) in expected {
        let row = LEDGER.root().rows().find(|row| row.name() == name).unwrap();
        assert_eq!((row.used, row.peak, row.refusals), (0, peak, refusals), "{name:?}");
    }
}

/// Makes a message the running task's, if it fits.
fn accept(message: &mut Box<[u8; 100]>) -> Result<(), Error> {
    let layout = Layout::for_value(&**message);
    // SAFETY: the box is a live block of the global allocator's, and is borrowed exclusively.
    unsafe { HEAP.hand_over(message.as_mut_ptr(), layout, &LEDGER.current()) }
}

fn check_hand_over(roomy: &Tracker, full: &Tracker) {
    let mut message: Box<[u8; 100]> = core::hint::black_box(Box::new([0; 100]));
    assert!(matches!(full.scope(|| accept(&mut message)), Err(Error::Refused { .. })));
    roomy.scope(|| accept(&mut message)).unwrap();
    assert_eq!((full.used(), roomy.used(), LEDGER.root().used()), (0, 100 + TAG, 100 + TAG));
    drop(message);
    assert_eq!((roomy.used(), LEDGER.root().used()), (0, 0));
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    heprintln!("{}", info);
    firmware::exit(false)
}
