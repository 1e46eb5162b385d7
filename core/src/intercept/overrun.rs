//! What a port sees of a forced request that does not fit, and what it can do about one.

use core::fmt;

use super::Disk;
use crate::hooks::abort_on_unwind;
use crate::ledger::base::bytes::reported;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::Refusal;
use crate::{Error, Hooks, Ledger, Platform, Remedy, Storage, Tracker};

/// A forced request that would take a tracker past its limit. Nothing has been charged for it.
/// See [`Hooks::overrun`].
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

/// Which limit had no room for a request that may go to disk.
/// See [`Tracker::count_on_disk`](crate::Tracker::count_on_disk).
#[derive(Clone, Copy, Debug)]
pub struct Overflow {
    /// The depth of the tracker that had no room.
    pub(crate) full_depth: u8,
    /// What that tracker would hold with the request, disk included.
    pub(crate) wanted: usize,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Asks the port about a forced request in the scope of the tracker `id`.
    pub(crate) fn ask_port(&self, id: u32, refusal: Refusal, can_overflow: bool) -> Remedy {
        // The port may sleep, and its task be killed meanwhile. So no handle is kept across the call.
        let facts: Option<(bool, Option<Overflow>)> = {
            let _deferred = self.defer_kills();
            self.tracker_of_scope(id).describe_overrun(refusal)
        };
        // Otherwise real memory was short, or the ledger can count no more. No limit was in the way.
        let Some((may_be_innocent, overflow)) = facts else { return Remedy::Force };
        let error = || {
            let _deferred = self.defer_kills();
            self.tracker_of_scope(id).refusal_error(refusal)
        };
        let overflow: Option<Overflow> = overflow.filter(|_| can_overflow);
        let overrun = Overrun {
            requested: reported(refusal.requested),
            may_be_innocent,
            overflow,
            error: &error,
        };
        abort_on_unwind(|| S::Hooks::overrun(&overrun))
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// [`Overrun::may_be_innocent`] and [`Overrun::overflow`], if a tracker's limit made this refusal.
    fn describe_overrun(&self, refusal: Refusal) -> Option<(bool, Option<Overflow>)> {
        let full = self.ancestor_at(refusal.depth);
        let requested: usize = reported(refusal.requested);
        let wanted: usize = reported(refusal.used).saturating_add(requested);
        let limit: usize = full.limit().filter(|limit| wanted > *limit)?;

        let would_hold =
            |it: &Self| it.used().saturating_add(it.on_disk()).saturating_add(requested);
        let is_small: bool = would_hold(self) <= limit / 16;
        let is_shielded: bool = self
            .lineage()
            .take_while(|it| it.id != full.id)
            .any(|it| it.is_shielded(would_hold(&it)));
        let may_be_innocent: bool = full.id != self.id
            && !self.is_cancelled()
            && (wanted - limit <= limit / if is_small { 4 } else { 16 } || is_shielded);

        let wanted: usize = wanted.saturating_add(full.disk().map_or(0, Disk::excess));
        let may_overflow: bool = self.disk().is_some_and(|disk| disk.may_overflow.load(Relaxed));
        Some((
            may_be_innocent,
            may_overflow.then_some(Overflow { full_depth: refusal.depth, wanted }),
        ))
    }
}
