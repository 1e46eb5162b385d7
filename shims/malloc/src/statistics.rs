//! glibc's functions for asking about the heap and trimming it, answered by jemalloc.

use std::ptr::null_mut;

use heapledger_core::cache::ThreadCache;
use heapledger_linux::memory::jemalloc;
use tikv_jemalloc_sys::{mallctl, malloc_stats_print};

use crate::reentry;

/// `struct mallinfo2`, or with `int`s `struct mallinfo`.
#[repr(C)]
pub struct Summary<T>(pub [T; 10]);

/// The places in a [`Summary`] of the fields that jemalloc has figures for.
const ARENA: usize = 0;
const UORDBLKS: usize = 7;
const FORDBLKS: usize = 8;
const KEEPCOST: usize = 9;

/// Large blocks count as any others, and not apart as mappings.
pub fn summary() -> Summary<usize> {
    flush_thread_cache();
    let purgeable = jemalloc::purgeable().unwrap_or(0);
    // SAFETY: both are sizes.
    let size = |name| unsafe { jemalloc::size(name) }.unwrap_or(0);
    let (used, held) = (size(c"stats.allocated"), size(c"stats.active") + purgeable);
    let mut fields = [0; 10];
    (fields[ARENA], fields[UORDBLKS]) = (held, used);
    (fields[FORDBLKS], fields[KEEPCOST]) = (held.saturating_sub(used), purgeable);
    Summary(fields)
}

/// Gives the free pages back to the kernel. Returns whether there were any.
pub fn trim() -> bool {
    flush_thread_cache();
    let has_free_pages = jemalloc::purgeable().is_some_and(|bytes| bytes > 0);
    jemalloc::purge();
    has_free_pages
}

/// Writes the totals that glibc's XML ends with.
///
/// # Safety
/// The stream is open.
pub unsafe fn write_xml(stream: *mut libc::FILE) {
    let format = c"<malloc version=\"1\">
<total type=\"rest\" count=\"0\" size=\"%zu\"/>
<system type=\"current\" size=\"%zu\"/>
</malloc>\n";
    let Summary(fields) = summary();
    // SAFETY: the format takes two sizes.
    unsafe { libc::fprintf(stream, format.as_ptr(), fields[FORDBLKS], fields[ARENA]) };
}

/// Prints the totals to standard error.
pub fn print() {
    crate::start::ensure();
    // SAFETY: the options are a C string. They leave out the settings, and each arena and class.
    unsafe { malloc_stats_print(None, null_mut(), c"gmdablxeh".as_ptr()) };
}

/// jemalloc takes the blocks that a thread keeps at hand to be in use.
fn flush_thread_cache() {
    if !reentry::is_nested() {
        reentry::marked(|| heapledger::cache::with_malloc_cache(ThreadCache::empty));
    }
    crate::start::ensure();
    // SAFETY: this control takes and gives no value.
    unsafe { mallctl(c"thread.tcache.flush".as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
}
