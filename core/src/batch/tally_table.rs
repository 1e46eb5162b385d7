//! Where a batch's [tallies](super::tallies) lie: a table that is indexed by the owner's id.
//!
//! The batch's owner takes bytes out of a tally's room with no lock, and the lane's Release store
//! that follows publishes that. Every other write is made under the batch's lock.

use core::iter;

use crate::sync::{AtomicBool, AtomicU16, AtomicU32, Relaxed, impl_empty};
use crate::tree::{Table, Zeroed};

/// Owners whose ids are equal but for a multiple of this take turns at one place.
const TALLIES: usize = if cfg!(loom) { 2 } else { 1 << 14 };

/// One owner's part of the lane.
pub struct Tally {
    owner: AtomicU32,
    /// What it may still take. It is 0 unless the tally is open.
    room: AtomicU32,
    /// The room when it was last flushed, which is the free window that its nodes know of.
    window: AtomicU32,
    /// The slot of the owner's heir.
    heir: AtomicU32,
    /// The index of the next tally in the queue.
    next: AtomicU16,
    is_open: AtomicBool,
}
impl_empty!([] Tally { owner, room, window, heir, next, is_open });

impl Tally {
    #[inline(always)]
    pub fn owner(&self) -> u32 {
        self.owner.load(Relaxed)
    }

    #[inline]
    pub fn heir(&self) -> u32 {
        self.heir.load(Relaxed)
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    #[cfg(feature = "audit")]
    pub fn window(&self) -> isize {
        self.window.load(Relaxed) as isize
    }

    #[inline(always)]
    pub fn has_room(&self, owner: u32, bytes: isize) -> bool {
        self.owner() == owner && bytes < self.room.load(Relaxed) as isize
    }

    /// What it has taken since it was last flushed, as the batch's owner sees it.
    #[inline]
    pub fn freed(&self) -> isize {
        (self.window.load(Relaxed) - self.room.load(Relaxed)) as isize
    }

    /// Flushes it: returns what it had taken, and the room that is left.
    #[inline]
    pub fn take_freed(&self) -> (isize, isize) {
        let (window, room): (u32, u32) = (self.window.load(Relaxed), self.room.load(Relaxed));
        self.window.store(room, Relaxed);
        ((window - room) as isize, room as isize)
    }
}

/// One batch's tallies. The open ones are in a queue, so that only their pages are ever touched.
pub struct TallyTable {
    first: AtomicU16,
    last: AtomicU16,
    len: AtomicU16,
    /// The greatest index that has had a tally.
    last_used: AtomicU16,
    tallies: [Tally; TALLIES],
}
impl_empty!([] TallyTable { first, last, len, last_used, tallies });

// SAFETY: every field is an integer or a flag, and starts as 0.
unsafe impl Zeroed for TallyTable {}

impl TallyTable {
    /// The place of the tally of `owner`, which may have another owner's.
    #[inline(always)]
    pub fn of(&self, owner: u32) -> &Tally {
        &self.tallies[owner as usize % TALLIES]
    }

    /// Takes a free out of the room of the tally of `owner`, if it has one with that much.
    #[inline(always)]
    pub fn free(&self, owner: u32, bytes: isize) -> bool {
        let tally: &Tally = self.of(owner);
        if tally.owner() != owner {
            return false;
        }
        let room: isize = tally.room.load(Relaxed) as isize - bytes;
        if room > 0 {
            tally.room.store(room as u32, Relaxed);
        }
        room > 0
    }

    /// Opens a tally that can take less than `window`, in place of one that has had its last flush.
    #[inline]
    pub fn open(&self, owner: u32, heir: u32, window: isize) {
        let tally: &Tally = self.of(owner);
        if !tally.is_open() {
            let index: u16 = (owner as usize % TALLIES) as u16;
            self.last_used.store(index.max(self.last_used.load(Relaxed)), Relaxed);
            self.push(index);
        }
        tally.is_open.store(true, Relaxed);
        tally.owner.store(owner, Relaxed);
        tally.heir.store(heir, Relaxed);
        tally.window.store(window as u32, Relaxed);
        tally.room.store(window as u32, Relaxed);
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.len.load(Relaxed).into()
    }

    /// The part of the table that has ever been used.
    pub fn used_bytes(&self) -> usize {
        (usize::from(self.last_used.load(Relaxed)) + 1) * size_of::<Tally>()
    }

    pub fn open_tallies(&self) -> impl Iterator<Item = &Tally> {
        let at = |link: &AtomicU16| self.of(link.load(Relaxed).into());
        iter::successors(Some(at(&self.first)), move |it| Some(at(&it.next)))
            .take(self.len() as usize)
    }

    /// Shows `ends` the tally at the front of the queue. It ends if that says so, having given it
    /// its last flush, and otherwise goes to the back.
    pub fn review(&self, ends: impl FnOnce(&Tally) -> bool) {
        let Some(len) = self.len.load(Relaxed).checked_sub(1) else { return };
        let index: u16 = self.first.load(Relaxed);
        let tally: &Tally = self.of(index.into());
        self.first.store(tally.next.load(Relaxed), Relaxed);
        self.len.store(len, Relaxed);
        if ends(tally) {
            tally.room.store(0, Relaxed);
            tally.is_open.store(false, Relaxed);
        } else {
            self.push(index);
        }
    }

    #[inline]
    fn push(&self, index: u16) {
        let len: u16 = self.len.load(Relaxed);
        let link =
            if len == 0 { &self.first } else { &self.of(self.last.load(Relaxed).into()).next };
        link.store(index, Relaxed);
        self.last.store(index, Relaxed);
        self.len.store(len + 1, Relaxed);
    }
}

/// In place of the tables, in a kernel's storage. Flushing one would keep interrupts masked too long.
pub struct NoTallyTables;
impl_empty!([] NoTallyTables = Self);

impl Table for NoTallyTables {
    type Item = TallyTable;
    const GROWS: bool = false;

    fn len(&self) -> usize {
        0
    }

    #[inline(always)]
    fn get(&self, _: usize) -> Option<&TallyTable> {
        None
    }
}
