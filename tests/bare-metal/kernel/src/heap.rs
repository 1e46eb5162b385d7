//! The kernel's heap: talc, growing by page frames. It knows nothing of the ledger.

use core::alloc::{GlobalAlloc, Layout};

use talc::TalcLock;
use talc::base::{Talc, binning::Binning};
use talc::source::Source;

use crate::frames::{self, FRAME};
use crate::machine::without_interrupts;

/// The frames that the heap takes beyond those that a request needs.
const SPARE_FRAMES: usize = 16;

static TALC: TalcLock<spin::Mutex<()>, FromFrames> = TalcLock::new(FromFrames);

#[derive(Debug)]
struct FromFrames;

// SAFETY: taking frames does not use the heap.
unsafe impl Source for FromFrames {
    fn acquire<B: Binning>(talc: &mut Talc<Self, B>, layout: Layout) -> Result<(), ()> {
        let count = (layout.size() + layout.align()).div_ceil(FRAME) + SPARE_FRAMES;
        // The blocks that are cut from these frames are charged, so the frames are not.
        let start = frames::take_uncharged(count).ok_or(())?;
        // SAFETY: the frames are the heap's for good.
        unsafe { talc.claim(start.as_ptr(), count * FRAME) }.map(drop).ok_or(())
    }
}

/// Masks interrupts around talc's lock, since handlers allocate too.
pub struct Heap;

// SAFETY: each method is talc's.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        without_interrupts(|| unsafe { TALC.alloc(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        without_interrupts(|| unsafe { TALC.dealloc(block, layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        without_interrupts(|| unsafe { TALC.realloc(block, layout, new_size) })
    }
}
