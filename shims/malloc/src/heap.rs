//! The one heap behind `malloc` and `operator new`.

use std::ffi::{c_int, c_void};
use std::ptr;

use heapledger::Ledger;
use heapledger_core::Unsized;

use crate::cache::{CachedJemalloc, SOURCE};
use crate::{emergency, misuse, reentry, start};

pub type Heap = Unsized<'static, CachedJemalloc, Ledger>;

pub static HEAP: Heap = heap();

/// A copy of [`HEAP`], with which a fast path need not load the ledger's address.
#[inline(always)]
const fn heap() -> Heap {
    // SAFETY: jemalloc knows the size of every block, and needs no alignment to free or resize a block
    // when it is given that size. The table by page keeps all the bits of an owner.
    unsafe { Heap::with(heapledger::ledger(), CachedJemalloc) }
}

/// The fast path of [`allocate`] with the least alignment, or null with nothing done.
///
/// It always clears a mark that `longjmp` has left, which the deeper slow path would take for live.
#[inline(always)]
pub fn allocate_cached(size: usize) -> *mut c_void {
    let block: Option<*mut u8> = reentry::marked_unless_nested(
        #[inline(always)]
        || if heapledger::is_in_backend() { ptr::null_mut() } else { heap().allocate_cached(size) },
    );
    // SAFETY: the block is null or new.
    unsafe { misuse::unstamped(block.unwrap_or(ptr::null_mut())).cast() }
}

/// A new block, or null. It is counted here unless a `Tracked` is about to count it.
#[inline(always)]
pub fn allocate(size: usize, align: usize, zeroed: bool) -> *mut c_void {
    allocate_by(
        size,
        align,
        zeroed,
        #[inline(always)]
        || HEAP.allocate(size, align, zeroed),
    )
}

/// [`allocate`] with the least alignment, for when [`allocate_cached`] has just failed.
#[inline(always)]
pub fn allocate_after_miss(size: usize) -> *mut c_void {
    allocate_by(
        size,
        Heap::ALIGN,
        false,
        #[inline(always)]
        || HEAP.allocate_after_miss(size),
    )
}

/// [`allocate`], where `counted` makes the block if it is to be counted.
#[inline(always)]
fn allocate_by(
    size: usize,
    align: usize,
    zeroed: bool,
    counted: impl FnOnce() -> *mut u8,
) -> *mut c_void {
    start::ensure();
    if reentry::is_nested() {
        allocate_nested(size, align, zeroed)
    } else if heapledger::is_in_backend() {
        reentry::marked(|| allocate_uncounted(size, align, zeroed))
    } else {
        let block: *mut u8 = reentry::marked(counted);
        if block.is_null() {
            return noting_failure(block);
        }
        #[cfg(preload)]
        crate::preload::on_growth(block, size);
        // SAFETY: the block is new.
        unsafe { ready(block, zeroed).cast() }
    }
}

/// A new block that is never charged or refused, or null.
pub fn allocate_uncounted(size: usize, align: usize, zeroed: bool) -> *mut c_void {
    // SAFETY: the block is null or new.
    unsafe { ready(HEAP.allocate_uncounted(size, align, zeroed), zeroed).cast() }
}

/// # Safety
/// `block` is null, or has just been allocated.
#[inline(always)]
unsafe fn ready(block: *mut u8, zeroed: bool) -> *mut u8 {
    // SAFETY: the contracts are the same.
    if zeroed { block } else { unsafe { misuse::unstamped(block) } }
}

#[cold]
fn allocate_nested(size: usize, align: usize, zeroed: bool) -> *mut c_void {
    let block = emergency::allocate(size, align.max(Heap::ALIGN));
    block.map_or_else(|| allocate_uncounted(size, align, zeroed), <*mut u8>::cast)
}

/// Whether the block may be given back to [`HEAP`] now.
#[inline(always)]
fn can_return(block: *mut c_void) -> bool {
    !reentry::is_nested() && !emergency::contains(block.cast())
}

/// # Safety
/// `block` is null, or a live block from [`allocate`].
#[inline(always)]
pub unsafe fn release(block: *mut c_void) {
    // SAFETY: a block that the table finds is live, and has this class and owner.
    unsafe {
        let Some((class, owner)) = SOURCE.find(block.cast()) else { return release_other(block) };
        misuse::stamp(block.cast());
        let is_freed: Option<bool> = reentry::marked_unless_nested(
            #[inline(always)]
            || heap().free_own(block.cast(), class, owner),
        );
        if is_freed == Some(false) {
            release_foreign(block, class, owner);
        }
    }
}

/// Frees a block that the fast path has found and could not credit.
///
/// # Safety
/// `block` is a live block from [`allocate`], with this class and owner. The call is not nested.
#[inline(never)]
unsafe extern "C" fn release_foreign(block: *mut c_void, class: usize, owner: u32) {
    // SAFETY: the contracts are the same.
    reentry::marked(|| unsafe { HEAP.free_known(block.cast(), class, owner) });
}

/// Frees null, a large block or an emergency block.
///
/// # Safety
/// As for [`release`].
#[inline(never)]
unsafe extern "C" fn release_other(block: *mut c_void) {
    if !block.is_null() {
        misuse::check_address(block.cast());
        if can_return(block) {
            // SAFETY: the block is live.
            reentry::marked(|| unsafe { HEAP.free(block.cast()) });
        }
    }
}

/// The resized block, or null if it stays as it was.
///
/// # Safety
/// `block` is a live block from [`allocate`].
#[inline(always)]
pub unsafe fn resize(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the block is live.
    unsafe {
        if !can_return(block) {
            return copy_of(block, size);
        }
        // The copy makes the new pages resident, so any purge must come first.
        #[cfg(preload)]
        crate::preload::on_growth(block.cast(), size);
        let block: *mut u8 = block.cast();
        let Some((class, owner)) = SOURCE.find(block) else { return resize_large(block, size) };
        noting_failure(misuse::resizing(
            block,
            #[inline(always)]
            || {
                reentry::marked(
                    #[inline(always)]
                    || HEAP.resize_known(block, class, owner, size),
                )
            },
        ))
    }
}

/// # Safety
/// `block` is a live block of [`HEAP`]. The call is not nested.
#[inline(never)]
unsafe fn resize_large(block: *mut u8, size: usize) -> *mut c_void {
    misuse::check_address(block);
    // SAFETY: the block is live.
    noting_failure(reentry::marked(|| unsafe { HEAP.resize(block, size) }))
}

/// # Safety
/// `block` is a live block from [`allocate`].
#[cold]
unsafe fn copy_of(block: *mut c_void, size: usize) -> *mut c_void {
    let copy = allocate(size, Heap::ALIGN, false);
    if !copy.is_null() {
        // SAFETY: the block is live, and a new one does not overlap it.
        unsafe { copy.copy_from_nonoverlapping(block, size.min(usable_size(block))) };
    }
    copy
}

/// # Safety
/// `block` is a live block from [`allocate`].
pub unsafe fn usable_size(block: *mut c_void) -> usize {
    let block: *mut u8 = block.cast();
    // SAFETY: the block is live, and each is asked only of its own.
    unsafe {
        if emergency::contains(block) {
            emergency::usable_size(block)
        } else {
            HEAP.usable_size(block)
        }
    }
}

#[inline(always)]
fn noting_failure(block: *mut u8) -> *mut c_void {
    #[cfg(preload)]
    if block.is_null() {
        crate::preload::on_failure();
    }
    block.cast()
}

pub fn set_errno(value: c_int) {
    // SAFETY: the location is this thread's.
    unsafe { *libc::__errno_location() = value };
}

/// Runs `f`, and puts `errno` back.
pub fn keeping_errno<R>(f: impl FnOnce() -> R) -> R {
    let saved: c_int = std::io::Error::last_os_error().raw_os_error().unwrap_or(0);
    let result: R = f();
    set_errno(saved);
    result
}

/// Fails as C does: with null, and the cause in `errno`.
#[cold]
pub fn fail<T>(cause: c_int) -> *mut T {
    set_errno(cause);
    ptr::null_mut()
}
