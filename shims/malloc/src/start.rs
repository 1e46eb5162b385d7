//! Starting the heap before anything else in the process can get in its way.
//!
//! - Fork handlers prepare in the reverse of their order of registration. Those of jemalloc and
//!   the ledger must be the first, or another's would allocate while they hold their locks.
//! - jemalloc's pthread key must be among the first 32. glibc allocates to store any later one,
//!   which would start jemalloc a second time, and a `fork` would then take each lock twice.
//!
//! So the heap starts at the first allocation, constructor, fork handler or key, whichever comes.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::heap::{HEAP, Heap};
use crate::reentry;

/// Relaxed: there is one thread until it is set, since making another allocates.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

/// Runs before the other constructors of its program or library, among which is jemalloc's.
#[used]
#[unsafe(link_section = ".init_array.00001")]
static CONSTRUCTOR: extern "C" fn() = on_load;

extern "C" fn on_load() {
    ensure();
    crate::stderr::remember();
    #[cfg(target_env = "gnu")]
    crate::glibc::rebind_unwinder();
}

#[inline(always)]
pub fn ensure() {
    if !HAS_BEGUN.load(Relaxed) {
        start();
    }
}

#[cold]
fn start() {
    HAS_BEGUN.store(true, Relaxed);
    // A C linker would leave it behind in a static library, if nothing referred to it.
    black_box(&CONSTRUCTOR);
    // jemalloc registers its handlers at its first block, and the ledger at its first charge.
    // SAFETY: each block is live, and is freed by the heap that made it.
    reentry::marked(|| unsafe {
        tikv_jemalloc_sys::free(tikv_jemalloc_sys::malloc(1));
        let block: *mut u8 = HEAP.allocate(1, Heap::ALIGN, false);
        if !block.is_null() {
            HEAP.free(block);
        }
    });
    #[cfg(target_env = "gnu")]
    crate::glibc::register_fork_handlers();
}
