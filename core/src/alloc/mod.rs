//! Allocators that charge a ledger, and the tags that record a block's owner (promise 2).

#[cfg(feature = "allocator-api2")]
mod api2;
mod explicit;
mod global;
mod owners;
mod sample;
mod tags;
mod unsized_blocks;

pub use explicit::Allocator;
pub use global::Tracked;
pub use owners::PageOwners;
pub use sample::{Observer, Sample, Sampler};
#[cfg(not(loom))]
pub use unsized_blocks::Unsized;

use core::alloc::Layout;

use crate::platform::Backend;
use crate::tree::countable;

/// The layout that the backend is given for `size` bytes. Its size is what the block counts as.
#[inline]
fn size_class(backend: &impl Backend, size: usize, align: usize) -> Option<Layout> {
    let usable = backend.usable_size(Layout::from_size_align(size, align).ok()?)?;
    countable(usable)?;
    Layout::from_size_align(usable, align).ok()
}

/// What a block of this size class counts as.
#[inline(always)]
fn bytes(class: Layout) -> isize {
    class.size() as isize
}

/// A new block of a size class, or null.
///
/// # Safety
/// The size of `class` is a usable size of `backend`.
#[inline(always)]
unsafe fn allocate(backend: &impl Backend, class: Layout, zeroed: bool) -> *mut u8 {
    // SAFETY: the contracts are the same.
    unsafe { if zeroed { backend.allocate_zeroed(class) } else { backend.allocate(class) } }
}
