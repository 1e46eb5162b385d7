//! Raw charges for page frames, beside a heap that grows from the same frames.

use alloc::vec::Vec;
use core::hint::black_box;

use heapledger_core::{Error, MIB};
use kernel::frames::{self, FRAME, Frame};
use kernel::machine::{HARTS, Lock};
use kernel::port::LEDGER;
use kernel::scheduler::spawn;

use crate::{TAG, finish_tasks, process, timer};

const ALLOWED: usize = 500;

static MAPPED: Lock<Vec<Frame>> = Lock::new(Vec::new());

/// Promises 3 and 8.
pub fn check_limit() {
    let mapper = process("mapper", ALLOWED * FRAME);
    MAPPED.with(|mapped| mapped.reserve_exact(ALLOWED));
    for _ in 0..HARTS {
        spawn(&mapper, map_until_refused);
    }
    finish_tasks();
    let mapped = MAPPED.with(core::mem::take);
    assert_eq!((mapped.len(), mapper.refusals()), (ALLOWED, HARTS));
    assert_eq!(mapper.used_exact(), ALLOWED * FRAME);

    // The frames outlive their process, and are freed outside its scope.
    drop(mapper);
    let row = LEDGER.root().rows().find(|row| row.name() == "mapper").unwrap();
    assert_eq!((row.used, row.dropped), (ALLOWED * FRAME, true));
    timer::free_events();
    let table = mapped.capacity() * size_of::<Frame>() + TAG;
    assert_eq!(LEDGER.root().used_exact(), ALLOWED * FRAME + table);
}

fn map_until_refused() {
    let refusal = loop {
        match Frame::new() {
            Ok(frame) => MAPPED.with(|mapped| mapped.push(frame.expect("the machine has frames"))),
            Err(error) => break error,
        }
    };
    let Error::Refused { tracker, used, .. } = refusal else { panic!("{refusal}") };
    assert_eq!((tracker.as_str(), used), ("root/mapper", ALLOWED * FRAME));
}

/// Promise 1.
pub fn check_heap_growth() {
    let large = process("large", 2 * MIB);
    let before = frames::taken();
    let _block = large.scope(|| black_box(Vec::<u8>::with_capacity(MIB)));
    assert!(frames::taken() >= before + MIB / FRAME, "the heap did not grow");
    assert_eq!((large.used_exact(), LEDGER.root().used_exact()), (MIB + TAG, MIB + TAG));
}
