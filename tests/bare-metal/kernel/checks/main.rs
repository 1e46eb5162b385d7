//! Boots the kernel on four harts and checks the ledger. A failed check ends QEMU with status 1.
//!
//! Hart 0 runs the checks one after another. The other harts run whatever tasks those start.

#![no_std]
#![no_main]

extern crate alloc;

mod early_boot;
mod offline;
mod overruns;
mod own_allocator;
mod page_frames;
mod processes;
mod timer;

use kernel::machine::power_off;
use kernel::port::{LEDGER, Tracker};
use kernel::{println, scheduler};

/// What a block counts for beyond its size, with up to 256 trackers.
const TAG: usize = 1;

const CHECKS: [(&str, fn()); 8] = [
    ("harts allocate before they know their ids", early_boot::check),
    ("a handler takes nothing from the task that it interrupts", timer::check),
    ("harts that race for frames get exactly the limit", page_frames::check_limit),
    ("the heap's frames are not counted twice", page_frames::check_heap_growth),
    ("an allocator of the kernel's own uses raw charges", own_allocator::check),
    ("hogs are stopped while other processes swap blocks and finish", processes::check),
    ("tasks that never check are held to their limits", overruns::check),
    ("a hart is drained, and comes back", offline::check),
];

#[unsafe(no_mangle)]
extern "C" fn kernel_main(hart: usize) -> ! {
    early_boot::allocate_then_identify(hart);
    if hart == 0 {
        run_checks();
        power_off(0)
    }
    loop {
        scheduler::run_slice(timer::on_timer);
    }
}

fn run_checks() {
    for (name, check) in CHECKS {
        check();
        timer::free_events();
        assert_eq!(LEDGER.root().used_exact(), 0, "bytes are left after: {name}");
        assert_eq!(LEDGER.impossible_credits(), 0, "a credit was wrong in: {name}");
        assert!(LEDGER.root().rows().all(|row| row.used == 0), "bytes are left after: {name}");
        println!("ok: {name}");
    }
    // A scope that a switch had leaked would keep its tracker here.
    assert!(LEDGER.root().rows().all(|row| row.depth == 0 || row.dropped));
    println!("kernel passed, with {} timer interrupts", timer::interrupts());
}

fn process(name: &str, limit: usize) -> Tracker {
    LEDGER.root().child(name).limit(limit).build().unwrap()
}

/// Has this hart run tasks too, until none is left. The ledger is then at rest.
fn finish_tasks() {
    while !scheduler::all_finished() {
        scheduler::run_slice(timer::on_timer);
    }
}
