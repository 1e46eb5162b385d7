//! Whether anything needs to see each allocation.

use core::ptr;

use super::{Books, Tables};
use crate::platform::Platform;
use crate::sync::{Acquire, AtomicBool, AtomicPtr, Relaxed, Release, impl_empty};
use crate::tree::{Extras, ROOT, Table};

pub struct Watch {
    /// Set for good by the first sampler or counting tracker, to spare other programs the search.
    ever: AtomicBool,
    sampler: AtomicPtr<()>,
}
impl_empty!([] Watch { ever, sampler });

impl<P: Platform, S: Tables> Books<P, S> {
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.watch.get(0).is_some_and(|watch| watch.ever.load(Relaxed))
    }

    pub fn watch(&self) {
        self.watch.get(0).inspect(|watch| watch.ever.store(true, Relaxed));
    }

    #[inline]
    pub fn sampler(&self) -> *mut () {
        // Acquire: partner of the Release in `set_sampler`, after which the sampler is whole.
        self.watch.get(0).map_or(ptr::null_mut(), |watch| watch.sampler.load(Acquire))
    }

    /// The recall sends each context to its lock, where it learns whether to leave the fast path.
    pub fn set_sampler(&self, sampler: *mut ()) {
        self.watch();
        self.reconfigure(self.tree.level(ROOT), |root| {
            // Release: partner of the Acquire in `sampler`.
            self.watch.get(0).inspect(|watch| watch.sampler.store(sampler, Release));
            root.extras.full().inspect(|full| full.sampled.store(!sampler.is_null(), Relaxed));
        });
    }
}
