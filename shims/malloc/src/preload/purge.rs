//! Giving free pages back to the kernel, so that the limit bounds resident memory too.
//!
//! jemalloc gives back an arena's free pages only while that arena is in use, so a thread that has
//! gone idle keeps its own for good. Resident memory grows only by allocation, so that is when the
//! preload looks, and no thread is needed.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use heapledger::{KIB, MIB, cache, root};
use heapledger_linux::memory::jemalloc;
use tikv_jemalloc_sys::mallctl;

use super::resident;
use crate::heap::keeping_errno;
use crate::reentry;

/// Allocation is counted by the multiples of this that blocks cover. Few small blocks cover one,
/// so threads seldom write to the shared count.
const STRIDE: usize = 64 * KIB;

/// What the caches may hold under any limit, so that a program with few threads keeps its speed.
const LEAST_FOR_CACHES: usize = 8 * MIB;

// These are Relaxed: they decide only when to look, and publish nothing.

/// The limit, or 0 for none.
static LIMIT: AtomicUsize = AtomicUsize::new(0);
static ALLOCATED_SINCE_LOOK: AtomicUsize = AtomicUsize::new(0);
static FAULTS_AT_LOOK: AtomicUsize = AtomicUsize::new(0);
static CACHES_ARE_FULL: AtomicBool = AtomicBool::new(false);

pub fn begin(limit: usize) {
    LIMIT.store(limit, Relaxed);
}

/// Counts a block that the fast path did not serve. The caller is not inside the heap.
#[inline(always)]
pub fn on_growth(block: *mut u8, size: usize) {
    // Only a size that `realloc` is about to fail for can wrap.
    let strides: usize = (block.addr().wrapping_sub(1) % STRIDE).wrapping_add(size) / STRIDE;
    if strides > 0 {
        count(strides * STRIDE);
    }
}

#[inline(never)]
fn count(bytes: usize) {
    let limit: usize = LIMIT.load(Relaxed);
    if limit == 0 {
        return;
    }
    let step: usize = (limit / 8).max(MIB);
    if ALLOCATED_SINCE_LOOK.fetch_add(bytes, Relaxed).saturating_add(bytes) >= step {
        ALLOCATED_SINCE_LOOK.store(0, Relaxed);
        keeping_errno(|| reentry::marked(|| look(limit)));
    }
    if CACHES_ARE_FULL.load(Relaxed) {
        keeping_errno(|| reentry::marked(turn_off_jemallocs_cache));
    }
}

/// Purges if the blocks and the free pages come to more than 5/4 of the limit.
///
/// Only its own thread can empty a cache, and an idle thread never will. So once the caches hold a
/// quarter of the limit, running threads give up jemalloc's cache, and at a half they give up ours.
#[cold]
fn look(limit: usize) {
    // jemalloc's figures are slow to gather, and with no page fault nothing has become resident.
    let faults: usize = resident::usage().ru_minflt as usize;
    if FAULTS_AT_LOOK.swap(faults, Relaxed) == faults {
        return;
    }
    let free: usize = jemalloc::purgeable().unwrap_or(0);
    // SAFETY: it is a size. To jemalloc, a block in any cache is allocated.
    let allocated: usize = unsafe { jemalloc::size(c"stats.allocated") }.unwrap_or(0);
    let cached: usize = allocated.saturating_sub(root().used_exact());
    let quarter: usize = (limit / 4).max(LEAST_FOR_CACHES);
    CACHES_ARE_FULL.store(cached > quarter, Relaxed);
    cache::budget().set_under_pressure(cached > 2 * quarter);
    if free > limit / 8 && allocated + free > limit.saturating_add(limit / 4) {
        jemalloc::purge();
    }
}

/// It applies to the running thread, for good.
#[cold]
fn turn_off_jemallocs_cache() {
    let (name, mut is_on) = (c"thread.tcache.enabled".as_ptr(), false);
    // SAFETY: this control takes a `bool`.
    unsafe { mallctl(name, null_mut(), null_mut(), (&raw mut is_on).cast(), size_of::<bool>()) };
}
