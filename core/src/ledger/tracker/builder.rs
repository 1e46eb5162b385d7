//! Making a tracker.

use super::Tracker;
use crate::ledger::base::error::Error;
use crate::ledger::base::text::MAX_NAME;
use crate::ledger::form::{Form, MAX_DEPTH, Settings};
use crate::ledger::port::Platform;
use crate::ledger::seam::Seam;

type Name<'n, P, S> = <super::ledger::FormOf<P, S> as Form<P, <S as Seam>::TrackerState>>::Name<'n>;

/// A tracker that is yet to be built. See [`Tracker::child`].
#[must_use = "the tracker does not exist until `build` is called"]
pub struct Builder<'l, 'n, P: Platform, S: Seam> {
    parent: Tracker<'l, P, S>,
    name: Name<'n, P, S>,
    pub(crate) settings: Settings,
    pub(crate) features: S::Settings,
}

impl<'l, P: Platform, S: Seam> Tracker<'l, P, S> {
    /// Starts on a tracker beneath this one.
    ///
    /// The name is a `&str` of up to [`MAX_NAME`] bytes, and need not be unique. It is copied,
    /// except in [`Fixed`](crate::Fixed) storage, where it must be `'static`.
    pub fn child<'n>(&self, name: Name<'n, P, S>) -> Builder<'l, 'n, P, S> {
        let (settings, features) = (Settings::default(), S::Settings::default());
        Builder { parent: self.clone(), name, settings, features }
    }
}

impl<'l, P: Platform, S: Seam> Builder<'l, '_, P, S> {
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
        let _deferred = self.parent.ledger.defer_kills();
        // In a full table each tracker is looked at once, and interrupts may come in between.
        let mut attempts: u32 = 0;
        loop {
            match self.try_build(attempts)? {
                Some(tracker) => return Ok(tracker),
                None => attempts += 1,
            }
        }
    }

    /// One step of [`build`](Self::build), for a port that holds a lock of its own meanwhile. In a full
    /// table it looks at one dropped tracker, and gives `None`. `attempts` counts those answers so far.
    ///
    /// # Errors
    /// As for `build`.
    #[inline]
    pub fn try_build(&self, attempts: u32) -> Result<Option<Tracker<'l, P, S>>, Error> {
        let Tracker { ledger, id: parent } = self.parent;
        if self.name.len() > MAX_NAME {
            return Err(Error::NameTooLong { len: self.name.len() });
        }
        if self.parent.depth() >= MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let id: Option<u32> = ledger.with_context(|context| {
            ledger.form.build(context, parent, self.name, &self.settings, |account| {
                S::prepare(&ledger.state, &account.state, self.parent.state(), &self.features);
            })
        });
        match id.map(|id| Tracker { ledger, id }) {
            Some(tracker) => S::built(&tracker).map(|()| Some(tracker)),
            None if ledger.form.reclaim(attempts) => Ok(None),
            None => Err(Error::TableFull),
        }
    }
}
