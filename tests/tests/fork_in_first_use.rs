//! A process forks while another thread is making the first use of `pressure`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::thread;

use heapledger::pressure;

thread_local!(static PAUSES_NEXT_ALLOCATION: Cell<bool> = const { Cell::new(false) });
static MEETING: Barrier = Barrier::new(2);

struct Pausing;

// SAFETY: every request goes to the system's allocator.
unsafe impl GlobalAlloc for Pausing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if PAUSES_NEXT_ALLOCATION.replace(false) {
            MEETING.wait();
            MEETING.wait();
        }
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static HEAP: Pausing = Pausing;

#[test]
fn the_child_does_not_wait_for_a_thread_that_it_lacks() {
    let first_user = thread::spawn(|| {
        PAUSES_NEXT_ALLOCATION.set(true);
        pressure::status()
    });
    MEETING.wait();
    let mut status = -1;
    // SAFETY: the child uses only the ledger and the C library's allocator, which prepare for it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::_exit(pressure::status().is_some().into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    // This thread's first use wins the race.
    assert_eq!((status, (status == 0).then(pressure::status)), (0, Some(None)));
    MEETING.wait();
    assert_eq!(first_user.join().unwrap(), None);
}
