//! What the victim rule knows about a tracker. Firmware does not store it.

use crate::sync::{AtomicU32, Relaxed, impl_empty};

/// What a new tracker says about its work.
#[derive(Clone, Copy, Debug, Default)]
pub struct WorkSettings {}

pub struct Work {
    /// The slot last cancelled because this tracker was over its limit.
    pub victim: AtomicU32,
}
impl_empty!([] Work { victim });

impl Work {
    pub(super) fn reset(&self, _: WorkSettings) {
        self.victim.store(super::ROOT, Relaxed);
    }
}
