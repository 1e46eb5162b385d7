//! Two plain designs to compare with, over jemalloc. Each thread has a query of its own, beneath
//! one tenant and the root. A free credits whoever frees, and no request is refused.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicUsize};

use tikv_jemallocator::Jemalloc;

use crate::LIMIT;
use crate::owners::Owners;

const MAX_UNTRACKED: isize = 4 << 20;
const PER_CPU_BUDGET: isize = 8 << 20;
const BUFFER: isize = 32 << 10;

#[repr(align(128))]
struct Counter {
    used: AtomicIsize,
    peak: AtomicIsize,
    over: AtomicBool,
}

impl Counter {
    const fn new() -> Self {
        Self { used: AtomicIsize::new(0), peak: AtomicIsize::new(0), over: AtomicBool::new(false) }
    }

    fn add(&self, bytes: isize) {
        let used = self.used.fetch_add(bytes, Relaxed) + bytes;
        if used > self.peak.load(Relaxed) {
            self.peak.store(used, Relaxed);
        }
        if used > LIMIT as isize {
            self.over.store(true, Relaxed);
        }
    }
}

static ROOT: Counter = Counter::new();
static TENANT: Counter = Counter::new();
static QUERIES: [Counter; 256] = [const { Counter::new() }; 256];
/// Each CPU's deferred charges, and its deferred frees.
static CPUS: [[Counter; 2]; 64] = [const { [Counter::new(), Counter::new()] }; 64];
static THREADS: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    static QUERY: Cell<usize> = const { Cell::new(0) };
    static UNTRACKED: Cell<isize> = const { Cell::new(0) };
    /// What the thread has told a CPU's budget of, and which CPU that is.
    static PUBLISHED: Cell<(isize, usize)> = const { Cell::new((0, 0)) };
}

unsafe extern "C" {
    safe fn sched_getcpu() -> i32;
}

/// Gives the running thread a query of its own.
pub fn in_scope(work: &mut dyn FnMut()) {
    QUERY.set(THREADS.fetch_add(1, Relaxed) % QUERIES.len());
    work();
}

/// Queries as owners. A thread flushes whenever it changes its query.
pub struct Queries;

impl Owners for Queries {
    fn scope(&self, owner: usize, work: &mut dyn FnMut()) {
        let enter = |query: usize| {
            if UNTRACKED.get() != 0 {
                charge_tree(UNTRACKED.replace(0));
            }
            QUERY.replace(query)
        };
        let outer: usize = enter(owner % QUERIES.len());
        work();
        enter(outer);
    }
}

fn charge_tree(bytes: isize) {
    [&QUERIES[QUERY.get()], &TENANT, &ROOT].iter().for_each(|level| level.add(bytes));
}

/// Moves the thread's share of a budget to `untracked`. Returns whether its side still has room.
fn publish(untracked: isize) -> bool {
    let side = |bytes: isize, cpu: usize| &CPUS[cpu][usize::from(bytes < 0)].used;
    let cpu = sched_getcpu() as usize % CPUS.len();
    let (before, last_cpu) = PUBLISHED.replace((untracked, cpu));
    side(before, last_cpu).fetch_sub(before.abs(), Relaxed);
    side(untracked, cpu).fetch_add(untracked.abs(), Relaxed) + untracked.abs() <= PER_CPU_BUDGET
}

#[cold]
fn publish_or_flush(untracked: isize) {
    if untracked.abs() > MAX_UNTRACKED || !publish(untracked) {
        charge_tree(UNTRACKED.replace(0));
        publish(0);
    }
}

/// With `BATCHED`, ClickHouse's rule: a signed counter for each thread, with a cap and a per-CPU
/// budget. Without, every request walks the tree.
pub struct Baseline<const BATCHED: bool>;

impl<const BATCHED: bool> Baseline<BATCHED> {
    /// A free knows its size, so it need not look the block up with the slower `sallocx`.
    #[inline]
    fn count(size: usize, align: usize, sign: isize) {
        let flags =
            if align > 16 || align > size { tikv_jemalloc_sys::MALLOCX_ALIGN(align) } else { 0 };
        // SAFETY: the size is not 0.
        let bytes = sign * unsafe { tikv_jemalloc_sys::nallocx(size, flags) } as isize;
        if !BATCHED {
            return charge_tree(bytes);
        }
        let untracked = UNTRACKED.get() + bytes;
        UNTRACKED.set(untracked);
        if untracked.abs() > MAX_UNTRACKED || (untracked - PUBLISHED.get().0).abs() >= BUFFER {
            publish_or_flush(untracked);
        }
    }
}

// SAFETY: each method is jemalloc's.
unsafe impl<const BATCHED: bool> GlobalAlloc for Baseline<BATCHED> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        Self::count(layout.size(), layout.align(), 1);
        // SAFETY: the contracts are the same.
        unsafe { Jemalloc.alloc(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        Self::count(layout.size(), layout.align(), -1);
        // SAFETY: the contracts are the same.
        unsafe { Jemalloc.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        Self::count(new_size, layout.align(), 1);
        Self::count(layout.size(), layout.align(), -1);
        // SAFETY: the contracts are the same.
        unsafe { Jemalloc.realloc(block, layout, new_size) }
    }
}
