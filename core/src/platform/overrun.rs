//! What a port sees of a forced request that does not fit, and what it can do about one.

use core::alloc::Layout;
use core::fmt;
use core::ptr::NonNull;

use crate::error::Error;

/// A forced request that would take a tracker past its limit. Nothing has been charged for it.
/// See [`Platform::overrun`](super::Platform::overrun).
#[non_exhaustive]
pub struct Overrun<'r> {
    /// What the request would add to the tracker that has no room.
    pub requested: usize,
    /// Whether that tracker is an ancestor, which other work may have filled. Forcing such a
    /// request leaves the choice of a victim to the next checkpoint. It is false for cancelled
    /// work, and once the ancestor would be over by 1/16 of its limit, or by 1/4 for small work.
    pub may_be_innocent: bool,
    /// Whether [`Remedy::Overflow`] could serve the request.
    pub can_overflow: bool,
    /// Whether it was made of an [`Unsized`](crate::Unsized) allocator, which never overflows.
    pub is_unsized: bool,
    pub(crate) error: &'r dyn Fn() -> Error,
}

impl Overrun<'_> {
    /// The [`Error::Refused`] that the request would have had, if it could take one.
    pub fn error(&self) -> Error {
        (self.error)()
    }
}

impl fmt::Debug for Overrun<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overrun").field("error", &self.error()).finish_non_exhaustive()
    }
}

/// What becomes of an [`Overrun`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Try the request again, now that the port has freed memory or slept. If it still does not
    /// fit, the port is asked again.
    Retry,
    /// Grant and count the request, past the limit.
    Force,
    /// Fail the request. Rust's infallible collections then call `handle_alloc_error`.
    Null,
    /// Serve the request from the [`OverflowHeap`], and fail the work's next checkpoint. If that
    /// heap is full, the port is asked again. Without `can_overflow`, this is [`Self::Force`].
    Overflow,
}

/// Memory that counts against no limit, such as a mapped file.
///
/// The ledger calls it with no lock held, and never with a size of 0.
///
/// # Safety
/// The methods must keep the contract of their namesakes in [`GlobalAlloc`](core::alloc::GlobalAlloc),
/// and must not unwind. The blocks must not lie inside a block that the ledger counts.
pub unsafe trait OverflowHeap {
    /// A new block, or `None` if the heap is full.
    fn allocate(&self, layout: Layout, zeroed: bool) -> Option<NonNull<u8>>;

    /// Frees a block.
    ///
    /// # Safety
    /// `block` is a live block of this heap, with this layout.
    unsafe fn free(&self, block: NonNull<u8>, layout: Layout);

    /// Resizes a block without moving it, or returns false and leaves it as it was.
    ///
    /// # Safety
    /// As for [`free`](Self::free).
    unsafe fn resize_in_place(&self, block: NonNull<u8>, layout: Layout, size: usize) -> bool;
}
