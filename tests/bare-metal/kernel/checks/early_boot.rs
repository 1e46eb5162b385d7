//! Allocating before a hart has a context or an id.

use alloc::boxed::Box;

use heapledger_core::Platform;
use kernel::machine::{HARTS, Lock};
use kernel::port::{LEDGER, identify_hart};
use kernel::scheduler;

use crate::TAG;

const BYTES: usize = 1000;

static BLOCKS: Lock<[Option<Box<[u8; BYTES]>>; HARTS]> = Lock::new([const { None }; HARTS]);

pub fn allocate_then_identify(hart: usize) {
    assert_eq!(LEDGER.platform().cpu_id(), None);
    let driver = LEDGER.root().child("early driver").build().unwrap();
    let block = driver.scope(|| Box::new([0; BYTES]));
    assert_eq!(driver.peak(), 0, "a scope has no effect without a context");

    identify_hart();
    assert_eq!(LEDGER.platform().cpu_id(), Some(hart));
    BLOCKS.with(|blocks| blocks[hart] = Some(block));
}

pub fn check() {
    while BLOCKS.with(|blocks| blocks.contains(&None)) {
        scheduler::idle();
    }
    // `used` has them all, since no lease could defer them.
    assert_eq!(LEDGER.root().used(), HARTS * (BYTES + TAG));
    BLOCKS.with(|blocks| blocks.fill(None));
}
