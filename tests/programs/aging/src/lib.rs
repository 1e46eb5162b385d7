//! Leaves a heap as many earlier owners would have, as in a server that has run for a while.
//!
//! `census.c` has counted the program's small blocks at their peak. Here the owners take turns to
//! allocate as many blocks of the same sizes, and then free all but about one in each page. The
//! program so does its work in pages that it shares with other owners.

mod preload;

use std::alloc::{self, Layout};
use std::hint::black_box;
use std::{env, fs, ptr};

/// How many owners age the heap.
pub const OWNERS: usize = 64;
/// The variable that names the census, whose lines each have a size and a count.
const CENSUS: &str = "AGE_BY_CENSUS";
/// The bytes that an owner allocates in one turn.
const TURN: usize = 512;
const PAGE: usize = 4096;
/// Of large blocks, one in this many stays, so that the survivors take little of the heap.
const LEAST_SPACING: usize = 16;

/// Runs work as the owner of that number.
pub type InScope<'a> = &'a dyn Fn(usize, &mut dyn FnMut());

/// Ages the global allocator's heap if there is a census, and prints the CPU time so far for the
/// runner to subtract. Call it before any thread starts.
pub fn age_if_asked(in_scope: InScope<'_>) {
    let Some(path) = env::var_os(CENSUS) else { return };
    let census: String = fs::read_to_string(path).unwrap();
    let filled: Vec<(Layout, *mut u8)> = (census.lines())
        .map(|line| {
            let (size, count) = line.split_once(' ').unwrap();
            let layout: Layout = Layout::from_size_align(size.parse().unwrap(), 1).unwrap();
            (layout, fill(layout, count.parse().unwrap(), in_scope))
        })
        .collect();
    for (layout, mut block) in filled {
        while !block.is_null() {
            // SAFETY: `fill` made the block with this layout, and wrote the link.
            unsafe {
                let next: *mut u8 = block.cast::<*mut u8>().read_unaligned();
                alloc::dealloc(block, layout);
                block = next;
            }
        }
    }
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    eprintln!("aged in {}.{:09}", time.tv_sec, time.tv_nsec);
}

/// Allocates `count` blocks, and returns a list of those that are not to survive.
fn fill(layout: Layout, count: usize, in_scope: InScope<'_>) -> *mut u8 {
    assert!(layout.size() >= size_of::<*mut u8>(), "a block must hold a link");
    let per_turn: usize = TURN.div_ceil(layout.size());
    let spacing: usize = (PAGE / layout.size()).max(LEAST_SPACING);
    let mut list: *mut u8 = ptr::null_mut();
    for (turn, first) in (0..count).step_by(per_turn).enumerate() {
        in_scope(turn % OWNERS, &mut || {
            for index in first..count.min(first + per_turn) {
                // SAFETY: the size is not 0.
                let block: *mut u8 = black_box(unsafe { alloc::alloc(layout) });
                assert!(!block.is_null());
                // SAFETY: the block has room for the link.
                unsafe { block.cast::<*mut u8>().write_unaligned(list) };
                if index % spacing != spacing - 1 {
                    list = block;
                }
            }
        });
    }
    list
}
