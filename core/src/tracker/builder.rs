//! Making a tracker.

use super::{Ledger, Storage, Tracker};
use crate::charging::Deferring;
use crate::error::Error;
use crate::platform::Platform;
use crate::text::MAX_NAME;
use crate::tree::{Extras, MAX_DEPTH, Settings, Slots, Spares, Tables};
#[cfg(feature = "arbiter")]
use crate::tree::{Full, work::Kind};

type Name<'n, S> = <<S as Tables>::Extras as Extras>::Name<'n>;

/// A tracker that is yet to be built. See [`Tracker::child`].
#[must_use = "the tracker does not exist until `build` is called"]
pub struct Builder<'l, 'n, P: Platform, S: Storage> {
    parent: Tracker<'l, P, S>,
    name: Name<'n, S>,
    pub(super) settings: Settings,
}

impl<'l, P: Platform, S: Storage> Tracker<'l, P, S> {
    /// Starts on a tracker beneath this one.
    ///
    /// The name is a `&str` of up to [`MAX_NAME`] bytes, and need not be unique. It is copied,
    /// except in [`Fixed`](crate::Fixed) storage, where it must be `'static`.
    pub fn child<'n>(&self, name: Name<'n, S>) -> Builder<'l, 'n, P, S> {
        Builder { parent: self.clone(), name, settings: Settings::default() }
    }
}

impl<'l, P: Platform, S: Storage> Builder<'l, '_, P, S> {
    /// The most that the tracker and its descendants may hold. By default there is no limit.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.settings.limit = Some(bytes);
        self
    }

    /// The most that one thread may defer for this tracker. The default is 4 MiB, or 1/16 of the
    /// limit if that is less. With 0, [`Tracker::used`] is exact and every charge takes a lock.
    pub fn cap(mut self, bytes: usize) -> Self {
        self.settings.cap = Some(bytes);
        self
    }

    /// Lets the global allocator refuse any request of at least `size` bytes, in the scope of
    /// this tracker or a descendant.
    ///
    /// It suits code that checks every large allocation. Rust's infallible ones, such as
    /// `Vec::push`, abort the program when they are refused.
    pub fn refuse_from(mut self, size: usize) -> Self {
        self.settings.threshold = Some(size);
        self
    }

    /// Builds the tracker. It is not charged for, so a parent at its limit can have children.
    ///
    /// # Errors
    /// [`Error::NameTooLong`], [`Error::TooDeep`], [`Error::TableFull`] or
    /// [`Error::OverflowNotEnabled`].
    pub fn build(self) -> Result<Tracker<'l, P, S>, Error> {
        let (ledger, parent) = (self.parent.ledger, self.parent.node());
        if self.name.len() > MAX_NAME {
            return Err(Error::NameTooLong { len: self.name.len() });
        }
        if parent.depth as usize >= MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        #[cfg(feature = "intercept")]
        if self.settings.opt_in == crate::tree::interception::OptIn::Overflow
            && !ledger.platform().can_overflow()
        {
            return Err(Error::OverflowNotEnabled);
        }
        // In a full table, each dropped tracker is reviewed once, in a turn of the lock of its own.
        let mut reviews: u32 = 0;
        let mut most_reviews: u32 = 0;
        loop {
            let in_spare = |spares: &mut Spares| {
                ledger.tree().build_in_spare(spares, parent, self.name, &self.settings).map(Some)
            };
            let id = ledger.locked_unless_busy(in_spare, |slots| {
                if reviews > 0 {
                    ledger.review_dropped(slots, true);
                }
                most_reviews = most_reviews.max(ledger.tree().reviews_for_all(slots));
                ledger.tree().build(slots, parent, self.name, &self.settings)
            });
            match id {
                Some(id) => {
                    let tracker = Tracker { ledger, id };
                    #[cfg(feature = "intercept")]
                    tracker.check_leftovers();
                    return Ok(tracker);
                }
                None if reviews >= most_reviews => return Err(Error::TableFull),
                None => reviews += 1,
            }
        }
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Reviews the next dropped tracker. If the table `is_full`, the leases on it are ended first.
    #[inline]
    pub(super) fn review_dropped(&self, slots: &mut Slots, is_full: bool) {
        self.tree().review_dropped(slots, is_full, |lock, dropped| {
            if is_full {
                self.charging.end_leases(lock, dropped);
            }
        });
    }
}

/// What the victim rule goes by. [`Fixed`](crate::Fixed) storage has no room for these settings.
#[cfg(feature = "arbiter")]
impl<P: Platform, S: Storage<Extras = Full>> Builder<'_, '_, P, S> {
    /// Marks the tracker as one piece of work, which is cancelled whole with its descendants.
    /// Beneath no such mark, a tracker that has never had a child counts as a query, but is stopped
    /// only for as long as the shortage lasts.
    pub fn query(mut self) -> Self {
        self.settings.work.kind = Kind::Query;
        self
    }

    /// The same for work that costs more to retry, and so is cancelled after queries.
    pub fn load(mut self) -> Self {
        self.settings.work.kind = Kind::Load;
        self
    }

    /// What this work is expected to hold. It refuses nothing, but work above its soft limit is
    /// cancelled first, and minor reclamation cancels no other.
    pub fn soft_limit(mut self, bytes: usize) -> Self {
        self.settings.work.soft_limit = Some(bytes);
        self
    }

    /// Keeps the tracker and its descendants from being chosen as victims while it holds no more than
    /// `bytes`. Marked work that contains it can still be chosen. It sets no memory aside.
    pub fn guarantee(mut self, bytes: usize) -> Self {
        self.settings.work.floor = bytes;
        self
    }

    /// Keeps the tracker and its descendants from being cancelled to relieve an ancestor or real
    /// memory. Limits still bind them: their checkpoints fail beneath a tracker that is full, and
    /// their refusable charges can still be refused.
    pub fn protected(mut self) -> Self {
        self.settings.work.protected = true;
        self
    }
}

/// The same settings, for a tracker that exists. They hold from the next search for victims.
#[cfg(feature = "arbiter")]
impl<P: Platform, S: Storage<Extras = Full>> Tracker<'_, P, S> {
    /// Changes the [soft limit](Builder::soft_limit). `None` removes it.
    pub fn set_soft_limit(&self, bytes: Option<usize>) {
        self.node().extras.arbiter_work().set_soft_limit(bytes);
    }

    /// Changes the [guarantee](Builder::guarantee). 0 removes it.
    pub fn set_guarantee(&self, bytes: usize) {
        self.node().extras.arbiter_work().set_floor(bytes);
    }

    /// Gives or ends [protection](Builder::protected), as around a commit. Work that is already
    /// cancelled stays so. Once this has given it, no search that is under way chooses the tracker.
    pub fn set_protected(&self, is_protected: bool) {
        self.ledger.locked(|_| self.node().extras.arbiter_work().set_protected(is_protected));
    }
}
