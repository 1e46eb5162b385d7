//! Charges for memory that no allocator of the ledger hands out.

use core::{fmt, ptr};

use super::{Ledger, Storage, Tracker};
use crate::error::Error;
use crate::platform::Platform;
use crate::tree::{CAPACITY, Change, ROOT, countable};

/// Bytes that are charged to a tracker until this is dropped. See [`Tracker::try_charge`].
#[must_use = "the bytes are credited when this is dropped"]
pub struct Charge<'l, P: Platform, S: Storage> {
    tracker: Tracker<'l, P, S>,
    bytes: usize,
}

impl<'l, P: Platform, S: Storage> Charge<'l, P, S> {
    /// How many bytes are charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The tracker that is charged.
    pub fn tracker(&self) -> &Tracker<'l, P, S> {
        &self.tracker
    }

    /// Moves all the bytes to `tracker`, such as a cache's, if they fit there.
    ///
    /// Ancestors that the two trackers share see no change, so they never refuse a move. A
    /// tracker of another ledger shares none.
    ///
    /// # Errors
    /// [`Error::Refused`] or [`Error::TooLarge`]. Nothing has moved.
    pub fn move_to(&mut self, tracker: &Tracker<'l, P, S>) -> Result<(), Error> {
        self.tracker.hand_over(self.bytes, tracker)
    }
}

impl<P: Platform, S: Storage> Drop for Charge<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.tracker.ledger.credit(Tag(self.tracker.slot), self.bytes);
    }
}

impl<P: Platform, S: Storage> fmt::Debug for Charge<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tracker = self.tracker.path();
        f.debug_struct("Charge").field("tracker", &tracker).field("bytes", &self.bytes).finish()
    }
}

/// The owner of a raw charge, to be stored beside the memory, as in a page frame's descriptor.
///
/// It converts to and from a `u32` that is less than the number of slots, and the root's is 0.
/// It stays valid while any byte of the charge does, even if the tracker is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tag(u32);

impl From<Tag> for u32 {
    fn from(tag: Tag) -> Self {
        tag.0
    }
}

impl From<u32> for Tag {
    fn from(bits: u32) -> Self {
        Self(bits)
    }
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// Charges bytes that live elsewhere, such as a mapping or a device's buffer, if they fit
    /// under every limit from here to the root.
    ///
    /// # Errors
    /// [`Error::Refused`] or [`Error::TooLarge`].
    #[inline]
    pub fn try_charge(&self, bytes: usize) -> Result<Charge<'l, P, S>, Error> {
        self.charge_now(bytes, true).map(|_| Charge { tracker: self.clone(), bytes })
    }

    /// The same as a forced charge, which no limit refuses.
    ///
    /// # Errors
    /// [`Error::TooLarge`].
    #[inline]
    pub fn charge(&self, bytes: usize) -> Result<Charge<'l, P, S>, Error> {
        self.charge_now(bytes, false).map(|_| Charge { tracker: self.clone(), bytes })
    }

    #[inline]
    fn charge_now(&self, bytes: usize, refusable: bool) -> Result<Tag, Error> {
        let change = Change::uniform(self.slot, countable(bytes).ok_or(Error::TooLarge)?);
        // No backend vouches for the size, so the counters' range must be checked here.
        let root = self.tree().node(ROOT);
        if root.used() > CAPACITY - change.bytes && !(refusable && self.ledger.refusals_are_on()) {
            return Err(Error::TooLarge);
        }
        if bytes > 0 {
            self.ledger
                .charge_at_once(change, refusable)
                .map_err(|refusal| self.refused(refusal))?;
        }
        // Two huge charges can pass that check together.
        if change.bytes > CAPACITY / 16 && !(-CAPACITY / 4..=CAPACITY).contains(&root.used()) {
            self.ledger.credit(Tag(self.slot), bytes);
            return Err(Error::TooLarge);
        }
        Ok(Tag(self.slot))
    }

    /// Moves `bytes` that are charged to this tracker to `heir`, and becomes a handle on `heir`.
    pub(crate) fn hand_over(&mut self, bytes: usize, heir: &Self) -> Result<(), Error> {
        let (ledger, moved) = (self.ledger, countable(bytes).ok_or(Error::TooLarge)?);
        if !ptr::eq(ledger, heir.ledger) {
            heir.charge_now(bytes, true)?;
            ledger.credit(Tag(self.slot), bytes);
        } else if moved > 0
            && let (charge, Some(release)) =
                self.tree().transfer(self.slot, moved, heir.slot, moved)
        {
            ledger.charge_at_once(charge, true).map_err(|refusal| heir.refused(refusal))?;
            ledger.books.apply(release, false);
        }
        *self = heir.clone();
        Ok(())
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Charges the current scope if the bytes fit, and returns the tag to [`credit`](Self::credit).
    ///
    /// # Errors
    /// [`Error::Refused`] or [`Error::TooLarge`].
    pub fn try_charge(&self, bytes: usize) -> Result<Tag, Error> {
        self.current().charge_now(bytes, true)
    }

    /// The same as a forced charge, which no limit refuses.
    ///
    /// # Errors
    /// [`Error::TooLarge`].
    pub fn charge(&self, bytes: usize) -> Result<Tag, Error> {
        self.current().charge_now(bytes, false)
    }

    /// Credits all or part of a raw charge, from any context. Crediting bytes that were not
    /// charged under this tag makes the figures wrong.
    #[inline]
    pub fn credit(&self, tag: Tag, bytes: usize) {
        if let Some(bytes @ 1..) = countable(bytes) {
            self.books.credit(self.books.tree.or_root(tag.0), bytes);
        }
    }
}
