//! Whether anything needs to see each allocation.

use core::ptr;

use super::recall::Busy;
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

    /// The root is on every route, so its recall takes every context off the fast paths. That comes
    /// first, or one context could sample a block that another then frees unheard.
    pub fn set_sampler(&self, sampler: *mut ()) {
        let root = self.tree.level(ROOT);
        let (Some(watch), Some(full)) = (self.watch.get(0), root.node.extras.full()) else {
            return;
        };
        self.watch();
        self.locked(|registry| {
            full.sampled.store(!sampler.is_null(), Relaxed);
            self.freeze_and_recall(registry, root, Busy::Wait);
            // Release: partner of the Acquire in `sampler`.
            watch.sampler.store(sampler, Release);
            self.thaw(root, false);
        });
    }
}
