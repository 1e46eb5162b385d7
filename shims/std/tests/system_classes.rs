//! `Tracked::system()` takes no more from `malloc` than the program would, but for the tag.

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::hint::black_box;

use heapledger::Tracked;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

const TAG: usize = 4;

/// What `malloc` sets aside for a request, with its header. musl's larger slots are multiples of this.
fn slot(size: usize) -> usize {
    match cfg!(target_env = "musl") {
        true => (size + 4).next_multiple_of(16),
        false => (size + 8).next_multiple_of(16).max(32),
    }
}

#[test]
fn a_class_fits_the_slot_that_the_request_and_its_tag_would_take() {
    let query = heapledger::root().child("query").build().unwrap();
    // The later rounds reuse cached blocks.
    for size in (1..4080).flat_map(|size| [size; 3]) {
        let block = query.scope(|| black_box(vec![size as u8; size]));
        assert_eq!(slot(query.used_exact()), slot(size + TAG), "for {size} bytes");
        assert!(block.iter().all(|byte| *byte == size as u8));
    }
    assert_eq!(query.used_exact(), 0);
}
