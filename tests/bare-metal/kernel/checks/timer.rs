//! A timer handler that allocates, in every check. Its bytes are the root's (promise 7).

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use heapledger_core::Error;
use kernel::machine::{Lock, wait_for_timer};
use kernel::port::{LEDGER, Tracker};
use kernel::scheduler::spawn;

use crate::{TAG, finish_tasks, process};

type Event = [u8; 48];
const KEPT: usize = 16;

/// The latest events. Each is freed by a later interrupt, on any hart.
static EVENTS: Lock<[Option<Box<Event>>; KEPT]> = Lock::new([const { None }; KEPT]);
static INTERRUPTS: AtomicUsize = AtomicUsize::new(0);
/// A tracker with a limit of 0, which the handler tries to charge.
static DRIVER: Lock<Option<Tracker>> = Lock::new(None);

pub fn on_timer() {
    assert_eq!(LEDGER.current(), LEDGER.root(), "the handler is in the task's scope");
    let event = Box::new([0; size_of::<Event>()]);
    let place = INTERRUPTS.fetch_add(1, Relaxed) % KEPT;
    drop(EVENTS.with(|events| events[place].replace(event)));

    if let Some(driver) = DRIVER.with(|driver| driver.clone()) {
        let charge = driver.scope(|| LEDGER.try_charge(1));
        assert!(charge.is_err(), "the handler has the task's leave to pass limits");
    }
}

pub fn interrupts() -> usize {
    INTERRUPTS.load(Relaxed)
}

pub fn free_events() {
    EVENTS.with(|events| events.fill(None));
}

/// The handler interrupts a task that may not hold one byte, in each kind of scope.
pub fn check() {
    let full = process("full", 0);
    let driver = process("driver", 0);
    DRIVER.with(|place| *place = Some(driver.clone()));
    spawn(&full, || {
        // The handler is not refused, and does not use up the task's request to be refused.
        let mut buffer: Vec<u8> = Vec::new();
        let outcome = LEDGER.refusable(0, || {
            wait_for_timer();
            buffer.try_reserve_exact(100)
        });
        // The compiler may remove an allocation that nothing uses, and take it as granted.
        black_box(buffer);
        let Err(Error::Refused { requested, .. }) = outcome else { panic!("{outcome:?}") };
        assert_eq!(requested, 100 + TAG);

        LEDGER.without_refusals(wait_for_timer);

        LEDGER.current().set_refuse_from(Some(0));
        (0..KEPT).for_each(|_| wait_for_timer());
    });
    finish_tasks();
    DRIVER.with(Option::take);

    assert_eq!((full.peak(), full.refusals()), (0, 1));
    assert_eq!((driver.peak(), driver.refusals()), (0, interrupts()));
    assert_eq!(LEDGER.root().used_exact(), KEPT * (size_of::<Event>() + TAG));
}
