//! What a port sees of a forced request that does not fit, and what it can do about one.

use core::fmt;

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
    /// Present if the scope has [opted in](crate::Builder::overflow) to overflow, and the allocator
    /// is [`overflowing`](crate::Tracked::overflowing). To use the disk, the hook keeps this value
    /// for the allocator's wrapper, and answers [`Remedy::Null`].
    pub overflow: Option<Overflow>,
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
}

/// Which limit had no room for a request that may go to disk.
/// See [`Tracker::count_on_disk`](crate::Tracker::count_on_disk).
#[derive(Clone, Copy, Debug)]
pub struct Overflow {
    /// The depth of the tracker that had no room.
    pub(crate) full_depth: u32,
    /// What that tracker would hold with the request, disk included.
    pub(crate) wanted: usize,
}
