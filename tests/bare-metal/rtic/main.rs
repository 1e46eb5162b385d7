//! An RTIC application that checks its ledger. A failed check ends QEMU with status 1.
//!
//! RTIC runs each priority's tasks in an interrupt of their own, so they preempt each other in the
//! middle of a poll. SysTick preempts them all, and allocates too.

#![no_std]
#![no_main]

extern crate alloc;

mod refusals;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cortex_m_semihosting::{debug, heprintln};
use embedded_alloc::{LlffHeap, TlsfHeap};
use heapledger_core::{Error, Fixed, Ledger, Padded, Plain, Tracked, conformance};
use heapledger_stub::Stub;

static LEDGER: Ledger<Stub, Fixed<8>> = Ledger::new();

#[global_allocator]
static HEAP: Tracked<Plain<LlffHeap>, Ledger<Stub, Fixed<8>>> =
    Tracked::with(&LEDGER, Plain(LlffHeap::empty()));

/// A second region of RAM. Its blocks count against the same limits.
static BUFFERS: Tracked<Padded<TlsfHeap, 8, 16>, Ledger<Stub, Fixed<8>>> =
    Tracked::with(&LEDGER, Padded(TlsfHeap::empty()));

/// The memory of [`BUFFERS`]. `TlsfHeap::free` never returns unless that ends at a multiple of 16.
#[repr(align(16))]
pub struct Region([u8; 1536]);

type Tracker = heapledger_core::Tracker<'static, Stub, Fixed<8>>;
type Packet = Box<[u8; 100]>;

const TAG: usize = 1;
const PACKETS: usize = 2000;
const QUEUED: usize = 4;
const HOG_BUDGET: usize = 1000;

static TICKS: AtomicUsize = AtomicUsize::new(0);

#[rtic::app(device = lm3s6965, dispatchers = [GPIOA, GPIOB])]
mod app {
    use cortex_m::peripheral::syst::SystClkSource;
    use rtic_sync::channel::{Receiver, Sender};

    use super::*;

    #[shared]
    struct Shared {}

    #[local]
    struct Local {
        radio: Tracker,
        parser: Tracker,
        hog: Tracker,
        packets: Sender<'static, Packet, QUEUED>,
    }

    #[init(local = [region: Region = Region([0; 1536])])]
    fn init(mut context: init::Context) -> (Shared, Local) {
        let (heap, buffers) = (HEAP.backend(), BUFFERS.backend());
        // SAFETY: this runs once, before anything allocates.
        unsafe {
            embedded_alloc::init!(heap, 8192);
        }
        let region: &mut Region = context.local.region;
        // SAFETY: as above, and the region is the heap's for good.
        unsafe { buffers.init(region.0.as_mut_ptr().expose_provenance(), size_of::<Region>()) };
        let budget = |name, bytes| LEDGER.root().child(name).limit(bytes).build().unwrap();
        let [radio, parser, hog] =
            [budget("radio", 1024), budget("parser", 256), budget("hog", HOG_BUDGET)];
        refusals::check_second_region(&radio);
        refusals::check_stack(&radio);

        let (packets, inbox) = rtic_sync::make_channel!(Packet, QUEUED);
        assert!(parse::spawn(parser.clone(), inbox).is_ok());
        let systick = &mut context.core.SYST;
        systick.set_clock_source(SystClkSource::Core);
        systick.set_reload(9973);
        systick.clear_current();
        systick.enable_interrupt();
        systick.enable_counter();
        (Shared {}, Local { radio, parser, hog, packets })
    }

    /// Its bytes are the root's, whichever task it interrupts.
    #[task(binds = SysTick, priority = 3, local = [radio, packets])]
    fn tick(context: tick::Context) {
        conformance::check_handler(&LEDGER).unwrap();
        drop(black_box(Box::new([0u8; 2000])));
        if TICKS.fetch_add(1, Relaxed) < PACKETS {
            assert!(
                receive::spawn(context.local.radio.clone(), context.local.packets.clone()).is_ok()
            );
        }
    }

    /// Makes a packet, which `parse` frees.
    #[task(priority = 2)]
    async fn receive(_: receive::Context, radio: Tracker, mut to: Sender<'static, Packet, QUEUED>) {
        let sent = radio.run(async { to.send(Box::new([7; 100])).await.is_ok() }).await;
        assert_eq!(sent, Ok(true));
    }

    /// Works for long enough that the next packet often preempts it.
    #[task(priority = 1)]
    async fn parse(
        _: parse::Context,
        parser: Tracker,
        mut from: Receiver<'static, Packet, QUEUED>,
    ) {
        let work = async {
            for round in 0..PACKETS {
                let packet: Packet = from.recv().await.unwrap();
                for _ in 0..round % 23 {
                    let copy: Vec<u8> = black_box(packet.to_vec());
                    assert_eq!(parser.used(), copy.len() + TAG);
                }
            }
        };
        parser.run(work).await.unwrap();
    }

    /// Grows until it is stopped, again and again, and then checks the books.
    #[idle(local = [hog, parser])]
    fn idle(context: idle::Context) -> ! {
        let (hog, parser): (&Tracker, &Tracker) = (context.local.hog, context.local.parser);
        let mut stops: usize = 0;
        while TICKS.load(Relaxed) < PACKETS + 10 {
            let stop: Error = hog.scope(|| {
                let mut chain: [Option<Packet>; 16] = Default::default();
                let mut grow = |link: &mut Option<Packet>| {
                    *link = black_box(Some(Box::new([0; 100])));
                    LEDGER.checkpoint()
                };
                chain.iter_mut().try_for_each(&mut grow).unwrap_err()
            });
            assert!(matches!(stop, Error::OverLimit { used: 1010, .. }), "{stop}");
            conformance::check_task(&LEDGER.root().child("probe").build().unwrap(), 3).unwrap();
            stops += 1;
        }
        assert!(stops > 10);
        assert_eq!((hog.peak(), parser.peak()), (10 * (100 + TAG), 100 + TAG));
        cortex_m::interrupt::disable();
        assert!(LEDGER.root().rows().all(|row| row.used == 0));
        assert_eq!(HEAP.backend().used(), 0);
        heprintln!("RTIC passed, with {} packets and {} stops of a hog", PACKETS, stops);
        exit(debug::EXIT_SUCCESS)
    }
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    heprintln!("{}", info);
    exit(debug::EXIT_FAILURE)
}
