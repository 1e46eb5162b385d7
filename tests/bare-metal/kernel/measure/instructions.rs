//! Prints the instructions that the ledger adds to an allocation and a free of 64 bytes.
//!
//! Each pattern runs on the kernel's allocator and on the heap beneath it. The layout is opaque to
//! the compiler, and the averages include the slow paths. `minstret` is exact under `-icount`.

#![no_std]
#![no_main]

use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;

use heapledger_core::MIB;
use kernel::heap::Heap;
use kernel::machine::power_off;
use kernel::port::{HEAP, LEDGER, Scope, identify_hart};
use kernel::{csr, println};

const LAYOUT: Layout = Layout::new::<[u64; 8]>();
const PAIRS: usize = 4096;

/// The scope of the process that is not running, or `None` for the heap without a ledger.
type Other = Option<Scope>;

#[inline(never)]
fn allocate(heap: &impl GlobalAlloc, layout: Layout) -> *mut u8 {
    // SAFETY: the size is not 0.
    unsafe { heap.alloc(layout) }
}

/// # Safety
/// As for [`GlobalAlloc::dealloc`].
#[inline(never)]
unsafe fn free(heap: &impl GlobalAlloc, block: *mut u8, layout: Layout) {
    // SAFETY: the contracts are the same.
    unsafe { heap.dealloc(block, layout) }
}

#[inline(always)]
fn switch(other: &mut Other) {
    *other = other.take().map(|next| LEDGER.swap_scope(next));
}

/// The instructions of `run`, after it has run twice to warm up.
fn count(mut run: impl FnMut()) -> usize {
    run();
    run();
    let start = csr!("minstret");
    run();
    csr!("minstret") - start
}

/// The instructions of [`PAIRS`] pairs: plain, with a foreign free, and with a switch.
#[inline(always)]
fn patterns(heap: &impl GlobalAlloc, mut other: Other) -> [usize; 3] {
    let new = || {
        let block = allocate(heap, black_box(LAYOUT));
        assert!(!block.is_null());
        block
    };
    // SAFETY: it is given each block of `new` once.
    let delete = |block| unsafe { free(heap, block, black_box(LAYOUT)) };

    let plain = count(|| (0..PAIRS).for_each(|_| delete(new())));
    let switching = count(|| {
        for _ in 0..PAIRS {
            delete(new());
            switch(&mut other);
        }
    });
    // Each process in turn allocates a block of its own, and frees one of the other's.
    let mut blocks: [_; PAIRS / 2] = core::array::from_fn(|_| new());
    let foreign = count(|| {
        for _ in 0..2 {
            switch(&mut other);
            blocks.iter_mut().for_each(|block| delete(core::mem::replace(block, new())));
        }
    });
    blocks.into_iter().for_each(delete);
    [plain, foreign, switching]
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    identify_hart();
    let [a, b] = ["a", "b"].map(|name| LEDGER.root().child(name).limit(16 * MIB).build().unwrap());
    // The heap grows first, so that both runs find it in the same state.
    let whole = Layout::new::<[u8; MIB]>();
    // SAFETY: the block is the heap's, and has this layout.
    unsafe { free(&Heap, allocate(&Heap, whole), whole) };

    let bare = patterns(&Heap, None);
    drop(LEDGER.swap_scope(a.clone().into()));
    let tracked = patterns(&HEAP, Some(b.clone().into()));
    for process in [a, b] {
        assert!(process.peak() > PAIRS / 2 * LAYOUT.size() && process.used_exact() == 0);
    }
    for (index, name) in ["pair", "foreign", "switch"].into_iter().enumerate() {
        println!("riscv-{name} {}", (tracked[index] - bare[index] + PAIRS / 2) / PAIRS);
    }
    power_off(0)
}
