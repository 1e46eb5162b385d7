//! Less usual patterns of allocation, where a cliff would hide. Each gives nanoseconds for one
//! operation.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::BTreeMap;
use std::hint::black_box;
use std::thread;

use crate::workloads::{next, pairs};
use crate::{InScope, Run, owners, resident, timed};

pub fn measure(run: &Run, in_scope: InScope) -> f64 {
    let Run { operations, size, .. } = *run;
    let each = |work: &(dyn Fn() + Sync)| run.on_threads(in_scope, &|_, start| timed(start, work));
    let repeat = |work: &(dyn Fn() + Sync)| each(&|| (0..operations).for_each(|_| work()));
    match run.case.as_str() {
        // Only the contender with trackers does anything more for these.
        "neighboured-pair" | "deep-pair" | "threshold-pair" => {
            each(&|| pairs(Layout::array::<u8>(size).unwrap(), operations))
        }
        "aligned-pair" => each(&|| pairs(Layout::from_size_align(size, size).unwrap(), operations)),
        "zeroed-pair" => repeat(&|| {
            let layout = black_box(Layout::array::<u8>(size).unwrap());
            // SAFETY: the size is not 0, and the block goes back with its layout.
            unsafe { dealloc(black_box(alloc_zeroed(layout)), layout) }
        }),
        "grow" => repeat(&|| {
            let mut buffer: Vec<u8> = Vec::with_capacity(8);
            while black_box(&mut buffer).capacity() < size {
                buffer.reserve_exact(2 * buffer.capacity());
            }
        }),
        "shrink" => repeat(&|| {
            let mut buffer: Vec<u8> = black_box(Vec::with_capacity(size));
            buffer.shrink_to(size / 4);
            black_box(buffer);
        }),
        "string-map" => each(&|| {
            let (seed, mut map) = (&mut 1, BTreeMap::new());
            for _ in 0..operations {
                let key = format!("key {}", next(seed) % size);
                if map.remove(&key).is_none() {
                    map.insert(key, "value ".repeat(next(seed) % 40));
                }
            }
        }),
        "short-threads" => repeat(&|| {
            let work = || (0..size).for_each(|bytes| drop(black_box(vec![1u8; 1 + bytes])));
            thread::scope(|threads| _ = threads.spawn(|| in_scope(&mut || work())));
        }),
        name if owners::CASES.contains(&name) => {
            run.on_threads(in_scope, &|_, start| owners::work(run, start, &mut owners::Nobody))
        }
        "cold-frees" => run.on_threads(in_scope, &|_, start| {
            let blocks = shuffled_blocks(operations);
            timed(start, || drop(blocks))
        }),
        "resident-after-mass-free" => {
            let mut bytes = 0.0;
            in_scope(&mut || bytes = resident_after_mass_free(operations));
            bytes
        }
        other => panic!("there is no case `{other}`"),
    }
}

/// Blocks of 56 to 312 bytes, in an order that no cache can follow.
fn shuffled_blocks(count: usize) -> Vec<Vec<u8>> {
    let seed = &mut 1;
    let mut blocks: Vec<Vec<u8>> = (0..count).map(|_| vec![1; 56 + next(seed) % 256]).collect();
    (1..count).for_each(|index| blocks.swap(index, next(seed) % index));
    blocks
}

/// What stays resident once those blocks are freed, and jemalloc has given back its free pages.
fn resident_after_mass_free(count: usize) -> f64 {
    drop(black_box(shuffled_blocks(count)));
    let nothing = std::ptr::null_mut();
    // SAFETY: the name is a C string, and this call takes and gives no value.
    unsafe {
        tikv_jemalloc_sys::mallctl(
            c"arena.4096.purge".as_ptr(),
            nothing,
            nothing.cast(),
            nothing,
            0,
        )
    };
    resident("RssAnon:")
}
