//! What a limit bounds, and what a refusal costs.

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::ptr::NonNull;

use cortex_m_semihosting::heprintln;

use crate::{BUFFERS, LEDGER, TAG, Tracker};

/// One limit binds across both regions, and counts all that the smallest blocks take.
pub fn check_second_region(radio: &Tracker) {
    let (layout, idle): (Layout, usize) = (Layout::new::<u32>(), BUFFERS.backend().free());
    // SAFETY: the size is not 0.
    let take = || NonNull::new(unsafe { BUFFERS.alloc(layout) }).ok_or(());
    let beside: Vec<u8> = black_box(radio.scope(|| Vec::with_capacity(512 - TAG)));
    let blocks: Vec<NonNull<u8>> =
        core::iter::from_fn(|| radio.scope(|| LEDGER.refusable(0, take)).ok()).collect();
    assert_eq!((radio.used(), idle - BUFFERS.backend().free()), (1024, 512));
    drop(beside);
    // SAFETY: each block is this region's, and has this layout.
    blocks.into_iter().for_each(|block| unsafe { BUFFERS.dealloc(block.as_ptr(), layout) });
    assert_eq!(radio.used(), 0);
}

/// The bytes of stack that `call` takes. Interrupts are masked.
#[inline(never)]
fn stack_of(call: &dyn Fn()) -> usize {
    const PAINT: u32 = 0xdead_beef;
    const WORDS: usize = 512;
    let top: *mut u32 =
        core::ptr::with_exposed_provenance_mut(cortex_m::register::msp::read() as usize);
    // SAFETY: this RAM is below the stack's top and far above the statics, and no handler runs.
    unsafe {
        (1..=WORDS).for_each(|below| top.sub(below).write_volatile(PAINT));
        black_box(call)();
        (1..=WORDS).rfind(|below| top.sub(*below).read_volatile() != PAINT).unwrap_or(0) * 4
    }
}

pub fn check_stack(radio: &Tracker) {
    let reserve = || black_box(&mut Vec::<u8>::new()).try_reserve(2000);
    let [lazy, eager]: [usize; 2] = radio.scope(|| {
        let lazy = || assert!(LEDGER.refusable_lazily(0, reserve).is_err());
        [stack_of(&lazy), stack_of(&|| assert!(black_box(LEDGER.refusable(0, reserve)).is_err()))]
    });
    heprintln!("a refused try_reserve takes {} bytes of stack, or {} with its path", lazy, eager);
    assert!(lazy < eager && lazy <= 448);
}
