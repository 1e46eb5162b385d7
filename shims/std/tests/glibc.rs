//! `Tracked::system()` charges close to what glibc really takes.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::hint::black_box;

use heapledger::{KIB, MIB, Tracked};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

/// glibc keeps each block's size in the word before it.
const HEADER: usize = size_of::<usize>();

unsafe extern "C" {
    fn malloc_usable_size(block: *const u8) -> usize;
}

#[test]
fn the_charge_lacks_only_the_header_and_a_large_blocks_rounding() {
    let query = heapledger::root().child("query").build().unwrap();
    // What glibc may take beyond the header. It hands out a free block whole if the rest would be
    // under 32 bytes, rounds up to 16 bytes, and maps the largest blocks in pages of up to 64 KiB.
    let ranges = [
        (1..=64, 1, 16),
        (65..=4000, 1, 16),
        (4001..=127 * KIB, 61, 31),
        (128 * KIB..=8 * MIB, 100_003, 64 * KIB + HEADER),
    ];
    for (sizes, step, most_missed) in ranges {
        let (mut all_charged, mut all_taken) = (0, 0);
        for size in sizes.clone().step_by(step) {
            let block = query.scope(|| black_box(Vec::<u8>::with_capacity(size)));
            // SAFETY: the block is live, and came from `malloc`.
            let usable = unsafe { malloc_usable_size(block.as_ptr()) };
            let charged = query.used_exact();
            assert!(
                (charged..=charged + most_missed).contains(&usable),
                "{size} B count as {charged} and take {usable}"
            );
            (all_charged, all_taken) = (all_charged + charged, all_taken + usable + HEADER);
        }
        println!("{sizes:?}: {:.1}% is charged", 100.0 * all_charged as f64 / all_taken as f64);
    }
}
