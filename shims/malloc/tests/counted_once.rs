//! Rust's allocator takes its blocks from `malloc`, and each counts once (promise 1).

#![cfg(supported)]

use std::alloc::Layout;
use std::hint::black_box;
use std::thread;

use heapledger::{Backend, KIB, MIB, System, Tracked, Tracker};
use heapledger_malloc as _;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

fn tracker() -> Tracker {
    heapledger::root().child("test").build().unwrap()
}

/// What a block of the system's allocator counts as: its size, or if it is small its class with a tag.
fn counted(size: usize) -> usize {
    let class = System.usable_size(Layout::array::<u8>(size + 4).unwrap()).unwrap();
    assert!((size + 4..=size + 24 + size / 8).contains(&class));
    if size < 4 * KIB { class.min(4 * KIB) } else { size }
}

#[test]
fn a_block_counts_once_at_every_size() {
    let tracker = tracker();
    let sizes = (1..4200).chain([70_000, MIB]);
    tracker.scope(|| {
        let mut resized: Vec<u8> = vec![7];
        for size in sizes.clone().chain(sizes.rev()) {
            resized.reserve_exact(size - 1);
            resized.shrink_to(size);
            let zeros = black_box(vec![0u8; size]);
            assert_eq!((tracker.used_exact(), resized[0]), (2 * counted(size), 7));
            assert!(zeros.iter().all(|&byte| byte == 0));
        }
    });
    assert_eq!((tracker.used_exact(), tracker.peak()), (0, 2 * MIB));
}

#[test]
fn an_aligned_block_counts_once() {
    #[repr(align(8192))]
    struct Page(#[expect(dead_code)] u8);
    let tracker = tracker();
    let page = tracker.scope(|| black_box(Box::new(Page(0))));
    assert_eq!(tracker.used_exact(), 8192);
    thread::spawn(|| drop(page)).join().unwrap();
    assert_eq!(tracker.used_exact(), 0);
}

#[test]
fn c_and_rust_can_take_turns_at_one_address() {
    let (rust, c) = (tracker(), tracker());
    for size in [64, 8 * KIB, MIB] {
        for _ in 0..100 {
            rust.scope(|| drop(black_box(Vec::<u8>::with_capacity(size))));
            // SAFETY: the block is freed once.
            c.scope(|| unsafe { libc::free(black_box(libc::malloc(size))) });
        }
    }
    assert_eq!([rust.used_exact(), c.used_exact(), rust.peak(), c.peak()], [0, 0, MIB, MIB]);
}

#[test]
fn a_reservation_that_just_fits_is_granted() {
    let tracker = heapledger::root().child("test").limit(MIB).refuse_from(KIB).build().unwrap();
    let mut rows: Vec<u8> = Vec::new();
    assert_eq!(tracker.scope(|| heapledger::try_reserve(&mut rows, MIB)), Ok(()));
    // SAFETY: the call has no preconditions.
    assert!(tracker.scope(|| black_box(unsafe { libc::malloc(KIB) })).is_null());
}
