//! A block counts as what mimalloc says it is.

use std::alloc::{GlobalAlloc, Layout};

use heapledger::{Mimalloc, Tracked};
use heapledger_core::conformance::check_backend;
use libmimalloc_sys::mi_usable_size;

#[global_allocator]
static HEAP: Tracked<Mimalloc> = Tracked::new(Mimalloc);

#[test]
fn it_conforms() {
    check_backend(&Mimalloc, 1 << 20).unwrap();
}

#[test]
fn the_charge_equals_mi_usable_size() {
    let query = heapledger::root().child("query").build().unwrap();
    let large = (14..26).flat_map(|bits| [-1, 0, 1, 4097].map(|by| ((1 << bits) + by) as usize));
    for size in (1..=16_400).chain(large) {
        for align in [1, 8, 16, 128].into_iter().filter(|align| *align <= 16 || size <= 1000) {
            let layout = Layout::from_size_align(size, align).unwrap();
            // SAFETY: the size is not 0, and the block is freed with its own layout.
            let (charged, real) = query.scope(|| unsafe {
                let block = HEAP.alloc(layout);
                assert!(block.addr().is_multiple_of(align));
                let figures = (query.used_exact(), mi_usable_size(block.cast()));
                HEAP.dealloc(block, layout);
                figures
            });
            assert_eq!(charged, real, "{layout:?}");
        }
    }
    assert_eq!(query.used_exact(), 0);
}

/// Another thread frees the memory, as it does for the monitor.
#[cfg(target_os = "linux")]
#[test]
fn a_purge_gives_freed_pages_back() {
    use heapledger::{Backend, MIB};

    let resident = || heapledger::pressure::Reader::new("/").read().unwrap().resident;
    let fill = move || {
        let _blocks = std::hint::black_box(vec![vec![1u8; 100_000]; 2000]);
        resident()
    };
    let full = std::thread::spawn(fill).join().unwrap();
    let freed = resident();
    Mimalloc.purge();
    let purged = resident();
    println!("MiB resident: {:?}", [full, freed, purged].map(|bytes| bytes / MIB));
    assert!(purged + 150 * MIB < full);
}
