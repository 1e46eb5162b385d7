//! What limits cost.

use std::alloc::Layout;
use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Instant;

use heapledger::{Allocator, GIB, Jemalloc, Tracker};
use heapledger_contenders::workloads::mixed_size;
use heapledger_contenders::{LIMIT, Run, timed};

use crate::{HEAP, child};

#[inline]
fn try_pair(allocator: &Allocator<Jemalloc>, size: usize) {
    let layout = black_box(Layout::from_size_align(size, 8).unwrap());
    if let Ok(block) = allocator.try_allocate(layout) {
        // SAFETY: the block is this allocator's, and has this layout.
        unsafe { allocator.free(black_box(block), layout) }
    }
}

pub fn refusable_pairs(run: &Run, tenant: &Tracker) -> f64 {
    run.on_threads(&|work| work(), &|_, start| {
        let allocator = HEAP.strict_allocator(&child(tenant));
        timed(start, || (0..run.operations).for_each(|_| try_pair(&allocator, run.size)))
    })
}

/// The tenant is filled to `size` ten-thousandths of 1 GiB. Under the limit, requests are
/// refusable, and over it forced. Each thread frees each block at once, or if `crowded` keeps
/// the last 8, which at 64 threads is more than the room at 99.99%. An operation is a request or a free.
///
/// Returns the CPU nanoseconds of an operation.
pub fn filled(run: &Run, tenant: &Tracker, crowded: bool) -> f64 {
    tenant.set_limit(Some(GIB));
    let _filler = tenant.charge(GIB * run.size / 10_000).unwrap();
    let (spans, end) = (Mutex::new(Vec::with_capacity(run.threads)), Barrier::new(run.threads));
    run.on_threads(&|work| work(), &|index, start| {
        let (query, seed) = (child(tenant), &mut (index as u64));
        let allocator =
            if run.size <= 10_000 { HEAP.strict_allocator(&query) } else { HEAP.allocator(&query) };
        let mut live: [Option<(NonNull<u8>, Layout)>; 8] = [None; 8];
        let mut replace = |count: usize| {
            for turn in 0..count {
                let layout = Layout::from_size_align(mixed_size(seed), 8).unwrap();
                let new = allocator.try_allocate(layout).ok().map(|block| (block, layout));
                let old = if crowded { std::mem::replace(&mut live[turn % 8], new) } else { new };
                if let Some((block, layout)) = old {
                    // SAFETY: the block is this allocator's, and has this layout.
                    unsafe { allocator.free(block, layout) };
                }
            }
        };
        // This fills jemalloc's caches for the thread.
        replace(200);
        start.wait();
        let started = Instant::now();
        replace(run.operations / 2);
        spans.lock().unwrap().push((started, Instant::now()));
        // A thread that ended would give its lease back.
        end.wait();
        0.0
    });
    let (firsts, lasts): (Vec<_>, Vec<_>) = spans.into_inner().unwrap().into_iter().unzip();
    let taken = *lasts.iter().max().unwrap() - *firsts.iter().min().unwrap();
    let cpus = run.threads.min(thread::available_parallelism().unwrap().get());
    let operations = (run.threads * run.operations) as f64;
    taken.as_nanos() as f64 * cpus as f64 / operations
}

/// A refusable pair, while a sibling's thread loops. With `size` 0 that thread's requests fit,
/// with 1 its own tracker refuses them, and with 2 the tenant that both share does.
pub fn neighbour(run: &Run, tenant: &Tracker) -> f64 {
    let (done, other) = (AtomicBool::new(false), tenant.child("other").build().unwrap());
    other.set_limit((run.size == 1).then_some(0));
    let _held = tenant.charge(GIB).unwrap();
    // One byte too many is the hardest request to refuse.
    let request = if run.size == 2 { LIMIT - GIB + 1 } else { 64 };
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                assert_eq!(other.try_charge(request).is_ok(), run.size == 0);
            }
        });
        let taken = refusable_pairs(&Run { case: String::new(), size: 64, ..*run }, tenant);
        done.store(true, Relaxed);
        taken
    })
}
