//! The monitor reaches the purge of whichever backend is installed.

use std::alloc::{Layout, System};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use heapledger::pressure::{self, Config, Level, Monitor, Reading};
use heapledger::{Backend, GIB, MIB, Plain, Tracked};

static KEEPS_PAGES: AtomicBool = AtomicBool::new(true);

struct Hoarder;

// SAFETY: each method is the system allocator's.
unsafe impl Backend for Hoarder {
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        Some(layout.size())
    }

    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { Plain(System).allocate(layout) }
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { Plain(System).allocate_zeroed(layout) }
    }

    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { Plain(System).free(block, layout) }
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { Plain(System).resize(block, layout, new_size) }
    }

    fn purge(&self) {
        KEEPS_PAGES.store(false, SeqCst);
    }
}

#[global_allocator]
static HEAP: Tracked<Hoarder> = Tracked::new(Hoarder);

#[test]
fn a_backends_own_purge_ends_the_pressure() {
    let source = || {
        let resident = if KEEPS_PAGES.load(SeqCst) { 2 * GIB } else { MIB };
        Ok(Reading { resident, purgeable: 0, physical: 64 * GIB, available: 32 * GIB })
    };
    let _monitor = Monitor::start_with(Config::with_limit(GIB), source).unwrap();
    assert_eq!(pressure::status().unwrap().level, Level::Normal);
}
