//! Charges for memory that no allocator of the ledger hands out.

use core::{fmt, ptr};

use super::lazy_error::Failure;
use super::payer::{NamedTracker, Payer, RawCharge};
use super::sequence::{Growth, OldBlock};
use super::{LazyError, Ledger, Tracker};
use crate::ledger::base::bytes::{CAPACITY, countable, saturated};
use crate::ledger::base::error::Error;
use crate::ledger::form::{Form, ROOT};
use crate::ledger::port::Platform;
use crate::ledger::seam::Seam;

/// Bytes that are charged to a tracker until this is dropped. See [`Tracker::try_charge`].
#[must_use = "the bytes are credited when this is dropped"]
pub struct Charge<'l, P: Platform, S: Seam> {
    tracker: Tracker<'l, P, S>,
    bytes: usize,
}

impl<'l, P: Platform, S: Seam> Charge<'l, P, S> {
    /// How many bytes are charged.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The tracker that is charged.
    pub fn tracker(&self) -> &Tracker<'l, P, S> {
        &self.tracker
    }

    /// Makes it a charge of `bytes`, as when a mapping is resized. Only growth can be refused.
    ///
    /// # Errors
    /// [`Error::Refused`] or [`Error::TooLarge`]. The charge is then as it was.
    pub fn try_resize(&mut self, bytes: usize) -> Result<(), Error> {
        match bytes.checked_sub(self.bytes) {
            Some(growth) => _ = self.tracker.charge_making_room(growth)?,
            None => self.tracker.ledger.credit(Tag(self.tracker.id), self.bytes - bytes),
        }
        self.bytes = bytes;
        Ok(())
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

impl<P: Platform, S: Seam> Drop for Charge<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.tracker.ledger.credit(Tag(self.tracker.id), self.bytes);
    }
}

impl<P: Platform, S: Seam> fmt::Debug for Charge<'_, P, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tracker = self.tracker.path();
        f.debug_struct("Charge").field("tracker", &tracker).field("bytes", &self.bytes).finish()
    }
}

/// The owner of a raw charge, to be stored beside the memory, as in a page frame's descriptor.
///
/// It converts to and from a `u32` that is less than the number of trackers or [`Owners`](crate::Owners)
/// that the table has room for, and the root's is 0.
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

impl<'l, P: Platform, S: Seam> Tracker<'l, P, S> {
    /// Charges bytes that live elsewhere, such as a mapping or a device's buffer, if they fit
    /// under every limit from here to the root. If caches are registered beneath a limit that is in the
    /// way, this first waits a moment for them to [make room](crate::Hooks::make_room).
    ///
    /// # Errors
    /// [`Error::Refused`] or [`Error::TooLarge`].
    #[inline]
    pub fn try_charge(&self, bytes: usize) -> Result<Charge<'l, P, S>, Error> {
        self.charge_making_room(bytes).map(|_| Charge { tracker: self.clone(), bytes })
    }

    /// [`Self::try_charge`], with no room made for a charge that is refused.
    pub(crate) fn try_charge_at_once(&self, bytes: usize) -> Result<Charge<'l, P, S>, Error> {
        self.charge_now(bytes, true).map(|_| Charge { tracker: self.clone(), bytes })
    }

    #[inline]
    fn charge_making_room(&self, bytes: usize) -> Result<Tag, Error> {
        match self.charge_now(bytes, true) {
            Err(Error::Refused { .. }) if S::make_room(self, bytes) => self.charge_now(bytes, true),
            outcome => outcome,
        }
    }

    /// Charges bytes that live elsewhere, whatever the limits are.
    ///
    /// # Errors
    /// [`Error::TooLarge`].
    #[inline]
    pub fn charge(&self, bytes: usize) -> Result<Charge<'l, P, S>, Error> {
        self.charge_now(bytes, false).map(|_| Charge { tracker: self.clone(), bytes })
    }

    #[inline]
    fn charge_now(&self, bytes: usize, is_refusable: bool) -> Result<Tag, Error> {
        let charged = self.ledger.charge_raw(NamedTracker { id: self.id, is_refusable }, bytes);
        charged.map_err(|failure| self.error(failure))
    }

    /// Moves `bytes` that are charged to this tracker to `next`, and becomes a handle on `next`.
    pub(crate) fn hand_over(&mut self, bytes: usize, next: &Self) -> Result<(), Error> {
        let _deferred = self.ledger.defer_kills();
        let old = OldBlock { owner: self.id, bytes: countable(bytes).ok_or(Error::TooLarge)? };
        if !ptr::eq(self.ledger, next.ledger) {
            next.charge_now(bytes, true)?;
            self.ledger.credit(Tag(self.id), bytes);
        } else if bytes > 0 && self != next {
            let growth: Growth = Growth::new(bytes, 0, old);
            let charged = self
                .ledger
                .charge_at_once(NamedTracker { id: next.id, is_refusable: true }, growth);
            charged.map_err(|denial| next.refusal_error(denial.refusal))?;
        }
        *self = next.clone();
        Ok(())
    }
}

impl<P: Platform, S: Seam> Ledger<P, S> {
    /// Charges the current scope if the bytes fit, and returns the tag to [`credit`](Self::credit).
    ///
    /// # Errors
    /// [`Error::Refused`] or [`Error::TooLarge`].
    pub fn try_charge(&self, bytes: usize) -> Result<Tag, Error> {
        let _deferred = self.defer_kills();
        self.try_charge_lazily(bytes).map_err(Error::from)
    }

    /// [`try_charge`](Self::try_charge) for a small stack: a refusal builds no path until it is printed.
    ///
    /// # Errors
    /// As for `try_charge`.
    #[inline]
    pub fn try_charge_lazily(&self, bytes: usize) -> Result<Tag, LazyError<'_, P, S>> {
        let charge = || {
            let charged = self.charge_raw(RawCharge { is_refusable: true }, bytes);
            charged.map_err(|failure| LazyError { keeper: self.current(), failure })
        };
        // Threads may share an exclusive platform's scope, and another could leave it in between.
        if P::IS_EXCLUSIVE { self.with_context(|_| charge()) } else { charge() }
    }

    /// Charges the current scope whatever the limits are, and returns the tag to
    /// [`credit`](Self::credit).
    ///
    /// # Errors
    /// [`Error::TooLarge`].
    pub fn charge(&self, bytes: usize) -> Result<Tag, Error> {
        self.charge_raw(RawCharge { is_refusable: false }, bytes).map_err(|_| Error::TooLarge)
    }

    #[inline(always)]
    fn charge_raw(&self, payer: impl Payer, bytes: usize) -> Result<Tag, Failure> {
        let counted: isize = countable(bytes).ok_or(Failure::TooLarge)?;
        let total = || saturated(self.form.account(ROOT).count());
        let terms = || self.with_context(|context| payer.terms(self, context, bytes));
        // No backend vouches for the size, so the counters' range must be checked here. A refusable
        // charge is checked against it as against a limit.
        if total() > CAPACITY - counted && !terms().is_refusable {
            return Err(Failure::TooLarge);
        }
        if bytes == 0 {
            return Ok(Tag(terms().id));
        }
        let growth: Growth = Growth::new(bytes, counted, OldBlock::NONE);
        let charged = self.charge_at_once(payer, growth);
        let tag: Tag = Tag(charged.map_err(|denial| Failure::Refused(denial.refusal))?);
        // Two huge charges can pass that check together.
        if counted > CAPACITY / 16 && total() > CAPACITY {
            self.credit(tag, bytes);
            return Err(Failure::TooLarge);
        }
        Ok(tag)
    }

    /// Credits all or part of a raw charge, from any context. A credit of more than the tag's
    /// tracker holds is left out and [counted](Self::impossible_credits). Any other of bytes that were
    /// not charged under this tag makes the figures wrong.
    #[inline]
    pub fn credit(&self, tag: Tag, bytes: usize) {
        if let Some(bytes @ 1..) = countable(bytes) {
            self.uncharge(tag.0, bytes);
        }
    }

    /// If the tracker of a raw charge has been dropped, hands `bytes` of the charge to its nearest
    /// ancestor that has not. Returns the tag to keep for those bytes in place of `tag`.
    ///
    /// No live tracker's usage changes. A dropped tracker's room in the table is free once it has no
    /// bytes, so a kernel calls this for the frames that exited processes have left behind.
    #[must_use = "the bytes must be credited under the new tag"]
    pub fn hand_to_parent(&self, tag: Tag, bytes: usize) -> Tag {
        let Some(bytes @ 1..) = countable(bytes) else { return tag };
        let _deferred = self.defer_kills();
        let heir: Tracker<'_, P, S> = self.live_ancestor(tag.0);
        if heir.id != tag.0 {
            self.uncharge_beneath(heir.id, tag.0, bytes);
        }
        Tag(heir.id)
    }

    /// How many frees and credits were of more than their owner held, and so were left out.
    /// Anything but 0 means a damaged tag, a double free, or a credit of what was never charged.
    pub fn impossible_credits(&self) -> usize {
        self.form.impossible_credits()
    }
}
