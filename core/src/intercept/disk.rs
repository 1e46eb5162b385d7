//! The bytes that trackers have on disk, and the checkpoints that fail because of them.

use core::mem::replace;

use super::Overflow;
use crate::features::{Optional, alerts};
use crate::ledger::base::sync::{
    AcqRel, AtomicBool, AtomicU8, AtomicUsize, AtomicWord, Relaxed, impl_empty,
};
use crate::ledger::form::{Account, Event, Form, MAX_DEPTH};
use crate::{Error, Hooks, Platform, Storage, Tracker};

/// In [`Disk::excess`]: work in this tracker's own scope has overflowed, and none of its checkpoints
/// has said so yet.
const UNREPORTED: usize = 1 << (usize::BITS - 1);

/// What one tracker has on disk. No lock guards these. Each block on disk holds a handle.
pub struct Disk {
    /// Whether this tracker or an ancestor has opted in.
    pub(super) may_overflow: AtomicBool,
    /// With [`UNREPORTED`], the depth of the tracker that had no room.
    full_depth: AtomicU8,
    /// The bytes that are on disk because this tracker's own limit had no room for them. The tracker
    /// is on alert while this word is not 0.
    excess: AtomicUsize,
    /// The bytes on disk of this tracker and its descendants.
    bytes: AtomicUsize,
    /// The part of `bytes` that was asked for in its own scope, and how many blocks that is.
    own_bytes: AtomicUsize,
    own_blocks: AtomicUsize,
    /// What the tracker would have held, disk included, when its limit last had no room.
    wanted: AtomicWord,
}
impl_empty!([] Disk { may_overflow, full_depth, excess, bytes, own_bytes, own_blocks, wanted });

impl Disk {
    /// The last tracker in this place had no bytes on disk left, or it would still have had a handle.
    pub fn reset(&self, parent: &Self, may_overflow: bool) {
        self.may_overflow.store(may_overflow || parent.may_overflow.load(Relaxed), Relaxed);
        self.excess.store(0, Relaxed);
        self.wanted.store(0, Relaxed);
    }

    pub fn wanted(&self) -> usize {
        self.wanted.load(Relaxed)
    }

    pub(super) fn excess(&self) -> usize {
        self.excess.load(Relaxed) & !UNREPORTED
    }

    /// The depth of the limit that an unreported overflow was for. The overflow then counts as reported.
    fn take_unreported(&self) -> Option<u8> {
        // AcqRel: partner of the update in `fail_next_checkpoint`.
        let was_unreported: bool = self.excess.load(Relaxed) & UNREPORTED != 0
            && self.excess.fetch_and(!UNREPORTED, AcqRel) & UNREPORTED != 0;
        was_unreported.then(|| self.full_depth.load(Relaxed))
    }
}

/// One block on disk, which counts in [`Tracker::on_disk`] until this is dropped.
pub struct OnDisk<'l, P: Platform, S: Storage> {
    tracker: Tracker<'l, P, S>,
    full_depth: u8,
    bytes: usize,
}

impl<P: Platform, S: Storage> OnDisk<'_, P, S> {
    /// Changes the size that the block counts as.
    pub fn resize(&mut self, bytes: usize) {
        let change: usize = bytes.wrapping_sub(replace(&mut self.bytes, bytes));
        self.tracker.disk().map(|disk| disk.own_bytes.fetch_add(change, Relaxed));
        for above in self.tracker.lineage() {
            let Some(disk) = above.disk() else { return };
            disk.bytes.fetch_add(change, Relaxed);
            // `count` takes the account's lock, which orders this with `end_alert`.
            if above.account().depth() == self.full_depth
                && disk.excess.fetch_add(change, Relaxed) & !UNREPORTED == 0
            {
                above.count(Event::Overrun);
                above.set_alert(alerts::OVERFLOW, true);
            }
        }
    }
}

impl<P: Platform, S: Storage> Drop for OnDisk<'_, P, S> {
    fn drop(&mut self) {
        self.resize(0);
        self.tracker.disk().map(|disk| disk.own_blocks.fetch_sub(1, Relaxed));
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    pub(super) fn disk(&self) -> Option<&'l Disk> {
        self.state().disk.get()
    }

    /// The bytes that this tracker and its descendants have on disk through
    /// [overflow](crate::Builder::overflow). They are no part of [`used`](Self::used).
    pub fn on_disk(&self) -> usize {
        self.disk().map_or(0, |disk| disk.bytes.load(Relaxed))
    }

    /// Counts a block that a port has served from disk, for a request in this tracker's scope.
    /// The tracker's next checkpoint fails.
    pub fn count_on_disk(&self, overflow: Overflow, bytes: usize) -> OnDisk<'l, P, S> {
        let full = self.ancestor_at(overflow.full_depth);
        if full.disk().is_some_and(|disk| disk.excess() > 0) {
            // The totals count only the first block, but `run_strict` must notice every one.
            full.locked(Account::count_overrun);
        }
        self.disk().map(|disk| disk.own_blocks.fetch_add(1, Relaxed));
        let mut block = OnDisk { tracker: self.clone(), full_depth: overflow.full_depth, bytes: 0 };
        block.resize(bytes);
        self.fail_next_checkpoint(&full, overflow.wanted);
        block
    }

    /// Has this tracker's next checkpoint fail, because `full` had no room for `wanted` bytes.
    fn fail_next_checkpoint(&self, full: &Self, wanted: usize) {
        let Some((own, fulls)) = self.disk().zip(full.disk()) else { return };
        fulls.wanted.store(wanted, Relaxed);
        own.full_depth.store(full.account().depth(), Relaxed);
        // AcqRel: partner of the updates in `take_unreported` and `end_alert`.
        own.excess.fetch_or(UNREPORTED, AcqRel);
        self.set_alert(alerts::OVERFLOW, true);
    }

    /// Fails if a new tracker has opted in to a disk that is not there.
    #[inline]
    pub(crate) fn check_new_tracker(&self) -> Result<(), Error> {
        if !S::Hooks::can_overflow() {
            let has_opted_in: bool =
                self.disk().is_some_and(|disk| disk.may_overflow.load(Relaxed));
            return if has_opted_in { Err(Error::OverflowNotEnabled) } else { Ok(()) };
        }
        if self.ledger.root().on_disk() > 0 {
            self.check_leftovers();
        }
        Ok(())
    }

    /// Fails a new tracker's first checkpoint, if the nearest limit above it has no room for the
    /// blocks that dropped trackers have left on disk. Live work's blocks are about to be freed.
    #[cold]
    fn check_leftovers(&self) {
        let limited = self.lineage().skip(1).find_map(|group| Some((group.limit()?, group)));
        let Some((limit, group)) = limited else { return };
        let on_disk: usize = group.on_disk();
        if on_disk == 0 || group.used().saturating_add(on_disk) <= limit {
            return;
        }
        let own_bytes = |it: &Self| it.disk().map_or(0, |disk| disk.own_bytes.load(Relaxed));
        let (mut seen, mut left): (usize, usize) = (own_bytes(&group), 0);
        for tracker in group.descendants(MAX_DEPTH) {
            // The walk has two handles of its own, and each block on disk has one.
            let blocks: usize = tracker.disk().map_or(0, |disk| disk.own_blocks.load(Relaxed));
            let is_dropped: bool = self.ledger.form.handles(tracker.id) <= blocks + 2;
            seen += own_bytes(&tracker);
            left += if is_dropped { own_bytes(&tracker) } else { 0 };
            if seen >= on_disk {
                break;
            }
        }
        let wanted: usize = group.used().saturating_add(left);
        if left > 0 && wanted > limit {
            self.fail_next_checkpoint(&group, wanted);
        }
    }

    /// Fails once after this tracker's work has overflowed, and for as long as the tracker has bytes
    /// on disk while a limit on its path has no room for those that it sent there.
    pub(crate) fn check_overflow(&self) -> Result<(), Error> {
        let (unreported, has_disk) =
            (self.disk().and_then(Disk::take_unreported), self.on_disk() > 0);
        for group in self.lineage() {
            let Some(disk) = group.disk() else { break };
            let (excess, limit): (usize, usize) =
                (disk.excess(), group.limit().unwrap_or(usize::MAX));
            let over = |used: usize| Some(used.saturating_add(excess)).filter(|all| *all > limit);
            // The exact reading is a recall, so what the group may hold, which is never less, is asked first.
            let may_be_over: bool =
                has_disk && excess > 0 && over(self.ledger.form.held(group.id)).is_some();
            let now: Option<usize> = may_be_over.then(|| over(group.used_exact())).flatten();
            let then =
                || (unreported == Some(group.account().depth())).then(|| disk.wanted.load(Relaxed));
            if let Some(used) = now.or_else(then) {
                return Err(group.over_limit(used));
            }
            group.end_alert(disk);
        }
        Ok(())
    }

    /// Ends this tracker's alert, if it has nothing left to report.
    fn end_alert(&self, disk: &Disk) {
        if self.account().alerts.load(Relaxed) & alerts::OVERFLOW != 0
            && disk.excess.load(Relaxed) == 0
        {
            self.set_alert(alerts::OVERFLOW, false);
            // AcqRel: partner of the update in `fail_next_checkpoint`. Either that thread sees that the
            // alert has ended and starts the alert again, or this thread sees the update.
            if disk.excess.fetch_add(0, AcqRel) != 0 {
                self.set_alert(alerts::OVERFLOW, true);
            }
        }
    }
}
