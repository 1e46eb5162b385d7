//! What the images for the micro:bit have in common.

#![no_std]

use core::mem::MaybeUninit;

use cortex_m_semihosting::debug;
use embedded_alloc::LlffHeap;

const HEAP_BYTES: usize = 6 * 1024;

/// Gives a heap its memory.
///
/// # Panics
/// If it was called before.
pub fn init_heap(heap: &LlffHeap) {
    let memory = cortex_m::singleton!(: MaybeUninit<[u8; HEAP_BYTES]> = MaybeUninit::uninit());
    // SAFETY: the memory is handed out once, and lives for ever.
    unsafe { heap.init(memory.unwrap().as_mut_ptr() as usize, HEAP_BYTES) };
}

/// Ends QEMU, with status 0 if the image `passed`.
pub fn exit(passed: bool) -> ! {
    loop {
        debug::exit(if passed { debug::EXIT_SUCCESS } else { debug::EXIT_FAILURE });
    }
}
