//! Allocators that charge a ledger, and where they keep a block's owner (promise 2).

pub mod blocks;
mod explicit;
mod global;
pub mod owners;
mod resize;

use core::alloc::Layout;

pub use explicit::Allocator;
pub use global::Tracked;

use super::base::bytes::CAPACITY;
use super::form::SMALL_BELOW;
use super::port::Backend;

/// The layout that the backend is given for `size` bytes. With the backend's header, its size is
/// what the block counts as.
#[inline(always)]
fn size_class(backend: &impl Backend, size: usize, align: usize) -> Option<Layout> {
    let layout = |size: usize| {
        let fits = align.is_power_of_two()
            && size <= CAPACITY as usize
            && size + (align - 1) <= isize::MAX as usize;
        // SAFETY: rounded up to the alignment, the size is still at most `isize::MAX`.
        fits.then(|| unsafe { Layout::from_size_align_unchecked(size, align) })
    };
    layout(backend.usable_size(layout(size)?)?)
}

/// The class of `size` bytes with the alignment of `like`, if it is small and known without a call.
#[inline(always)]
fn small_class<B: Backend>(backend: &B, size: usize, like: Layout) -> Option<Layout> {
    let is_small = |usable: &usize| *usable < SMALL_BELOW.saturating_sub(B::HEADER_BYTES);
    let usable = backend.usable_size_inline(size, like.align()).filter(is_small)?;
    // SAFETY: the alignment is a layout's, and the size is small.
    Some(unsafe { Layout::from_size_align_unchecked(usable, like.align()) })
}

/// What a block of this size class counts as.
#[inline(always)]
fn bytes<B: Backend>(class: Layout) -> isize {
    (class.size() + B::HEADER_BYTES) as isize
}

/// A new block of a size class, or null.
///
/// # Safety
/// The size of `class` is a usable size of `backend`.
#[inline(always)]
pub unsafe fn obtain(backend: &impl Backend, class: Layout, zeroed: bool) -> *mut u8 {
    // SAFETY: the contracts are the same.
    unsafe { if zeroed { backend.allocate_zeroed(class) } else { backend.allocate(class) } }
}
