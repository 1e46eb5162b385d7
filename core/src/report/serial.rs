//! Serial numbers, which tell apart trackers that have had the same name or id.

use crate::features::Optional;
use crate::ledger::base::sync::{AtomicUsize, AtomicWord, CacheLine, Relaxed, impl_empty};
use crate::{Platform, Storage, Tracker};

/// The last number that was given out. Every build writes it, so it has cache lines of its own.
pub struct Serials {
    _align: [CacheLine; 0],
    last: AtomicUsize,
}
impl_empty!([] Serials { _align, last });

pub struct Serial {
    number: AtomicWord,
}
impl_empty!([] Serial { number });

impl Serial {
    #[inline]
    pub fn take_next(&self, serials: &Serials) {
        self.number.store(serials.last.fetch_add(1, Relaxed).wrapping_add(1), Relaxed);
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// See [`Snapshot::serial`](super::Snapshot::serial).
    pub(crate) fn serial(&self) -> usize {
        self.state().serial.get().map_or(0, |serial| serial.number.load(Relaxed))
    }
}
