//! The functions that glibc's manual asks of a replacement for `malloc`.
//!
//! They stay in one module, and so in one object file: a linker that took only some of them from
//! the static library would mix two heaps. None calls another by its C name, which the compiler
//! knows, and may turn into a call of the caller itself.

use std::ffi::{c_int, c_void};
use std::ptr;

use libc::{EINVAL, ENOMEM};

use crate::heap::{self, Heap, allocate, fail, release};
use crate::statistics::{self, Summary};

/// Exports one body under its name, and under the aliases that glibc has for it.
macro_rules! export {
    ($(fn [$name:ident $(, $alias:ident)*] $arguments:tt -> $result:ty $body:block)*) => {
        $(
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name $arguments -> $result $body
            $(
                #[cfg(target_env = "gnu")]
                #[unsafe(no_mangle)]
                pub unsafe extern "C" fn $alias $arguments -> $result $body
            )*
        )*

        /// Each function here, and its name with a NUL.
        #[cfg(preload)]
        pub const ALL: &[(*const c_void, &str)] = &[$(
            ($name as _, concat!(stringify!($name), "\0")),
            $(($alias as _, concat!(stringify!($alias), "\0")),)*
        )*];
    };
}

// The `__libc_` names are for programs that call glibc's allocator past their own wrappers.
export! {
    fn [malloc, __libc_malloc](size: usize) -> *mut c_void {
        allocate_plain(size)
    }

    fn [calloc, __libc_calloc](count: usize, size: usize) -> *mut c_void {
        let size: usize = count.saturating_mul(size);
        let block: *mut c_void = heap::allocate_cached(size);
        if block.is_null() {
            return allocate_zeroed(size);
        }
        // SAFETY: the block is new, and has this many bytes.
        unsafe { block.write_bytes(0, size) };
        block
    }

    fn [realloc, __libc_realloc](block: *mut c_void, size: usize) -> *mut c_void {
        // SAFETY: C's contract is that the block is null or live.
        if block.is_null() { allocate_plain(size) } else { unsafe { resize(block, size) } }
    }

    fn [free, __libc_free, cfree](block: *mut c_void) -> () {
        // SAFETY: C's contract is that the block is null or live.
        unsafe { release(block) }
    }

    fn [free_sized](block: *mut c_void, _size: usize) -> () {
        // SAFETY: C's contract is that the block is null or live.
        unsafe { release(block) }
    }

    fn [free_aligned_sized](block: *mut c_void, _align: usize, _size: usize) -> () {
        // SAFETY: C's contract is that the block is null or live.
        unsafe { release(block) }
    }

    fn [aligned_alloc](align: usize, size: usize) -> *mut c_void {
        if align.is_power_of_two() { aligned(align, size) } else { fail(EINVAL) }
    }

    // glibc rounds this one's alignment up, and old programs rely on it.
    fn [memalign, __libc_memalign](align: usize, size: usize) -> *mut c_void {
        align.checked_next_power_of_two().map_or_else(|| fail(EINVAL), |align| aligned(align, size))
    }

    fn [posix_memalign](place: *mut *mut c_void, align: usize, size: usize) -> c_int {
        if !align.is_power_of_two() || align < size_of::<*mut c_void>() {
            return EINVAL;
        }
        let block = allocate(size, align, false);
        if block.is_null() {
            return ENOMEM;
        }
        // SAFETY: C's contract is that the place can be written.
        unsafe { place.write(block) };
        0
    }

    fn [valloc, __libc_valloc](size: usize) -> *mut c_void {
        aligned(page_size(), size)
    }

    fn [pvalloc, __libc_pvalloc](size: usize) -> *mut c_void {
        let page = page_size();
        aligned(page, size.checked_next_multiple_of(page).unwrap_or(usize::MAX))
    }

    fn [malloc_usable_size](block: *mut c_void) -> usize {
        // SAFETY: C's contract is that the block is null or live.
        if block.is_null() { 0 } else { unsafe { heap::usable_size(block) } }
    }

    fn [malloc_trim](_spare: usize) -> c_int {
        c_int::from(statistics::trim())
    }

    fn [mallinfo2]() -> Summary<usize> {
        statistics::summary()
    }

    // As in glibc, the figures wrap.
    fn [mallinfo]() -> Summary<c_int> {
        Summary(statistics::summary().0.map(|figure| figure as c_int))
    }

    fn [malloc_info](options: c_int, stream: *mut libc::FILE) -> c_int {
        if options != 0 {
            return EINVAL;
        }
        // SAFETY: C's contract is that the stream is open.
        unsafe { statistics::write_xml(stream) };
        0
    }

    fn [malloc_stats]() -> () {
        statistics::print();
    }
}

#[inline(always)]
fn or_no_memory(block: *mut c_void) -> *mut c_void {
    if block.is_null() { fail(ENOMEM) } else { block }
}

#[inline(always)]
fn allocate_plain(size: usize) -> *mut c_void {
    let block: *mut c_void = heap::allocate_cached(size);
    if block.is_null() { allocate_after_miss(size) } else { block }
}

// With C's convention the slow paths cannot unwind, and so the fast paths can jump to them.

#[inline(never)]
extern "C" fn allocate_after_miss(size: usize) -> *mut c_void {
    or_no_memory(heap::allocate_after_miss(size))
}

#[inline(never)]
extern "C" fn allocate_zeroed(size: usize) -> *mut c_void {
    or_no_memory(allocate(size, Heap::ALIGN, true))
}

fn aligned(align: usize, size: usize) -> *mut c_void {
    or_no_memory(allocate(size, align, false))
}

/// # Safety
/// `block` is live.
#[inline(never)]
unsafe extern "C" fn resize(block: *mut c_void, size: usize) -> *mut c_void {
    if size == 0 {
        // SAFETY: the block is live.
        unsafe { release(block) };
        ptr::null_mut()
    } else {
        // SAFETY: the block is live.
        or_no_memory(unsafe { heap::resize(block, size) })
    }
}

pub fn page_size() -> usize {
    // SAFETY: the call has no preconditions, and Linux always knows this value.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Whether the process's `malloc` calls come here. An executable's own definition would win.
#[cfg(target_env = "gnu")]
pub fn is_in_use() -> bool {
    // The C library takes a stream from that `malloc`, and gives it back to the matching `free`.
    // SAFETY: the stream has a buffer of its own, and is closed once.
    heapledger::ledger().sees(|| unsafe {
        let stream = libc::fmemopen(ptr::null_mut(), 1, c"w".as_ptr());
        if !stream.is_null() {
            libc::fclose(stream);
        }
    })
}
