//! The free indices of an array. The list takes no lock, so a preempted thread stalls no other.

use crate::ledger::base::sync::{Acquire, AtomicIndex, AtomicU64, Relaxed, Release, impl_empty};

/// Hands out indices from 1. Each free item lends a word, its *link*, to hold the next free index.
pub struct FreeList {
    /// The top of a stack of free indices, beneath a count of changes that rules out ABA.
    top: AtomicU64,
    /// The greatest index that was ever taken.
    highest: AtomicIndex,
}
impl_empty!([] FreeList { top, highest });

fn next_top(top: u64, index: u32) -> u64 {
    (top | u64::from(u32::MAX)).wrapping_add(1) | u64::from(index)
}

impl FreeList {
    /// Takes a free index. `link_of` gives an item's link, or `None` if there can be no such item.
    #[inline]
    pub fn pop<'a>(&self, link_of: impl Fn(u32) -> Option<&'a AtomicIndex>) -> Option<u32> {
        let below = |top: u64| {
            let index: u32 = Some(top as u32).filter(|index| *index != 0)?;
            Some(next_top(top, link_of(index)?.load(Relaxed)))
        };
        // Acquire: partner of the Release in `push`, after which the item is no longer in use.
        if let Ok(top) = self.top.fetch_update(Acquire, Acquire, below) {
            return Some(top as u32);
        }
        let next = |highest: u32| link_of(highest + 1).map(|_| highest + 1);
        Some(self.highest.fetch_update(Relaxed, Relaxed, next).ok()? + 1)
    }

    #[inline]
    pub fn push(&self, index: u32, link: &AtomicIndex) {
        // Release: partner of the Acquire in `pop`.
        _ = self.top.fetch_update(Release, Relaxed, |top| {
            link.store(top as u32, Relaxed);
            Some(next_top(top, index))
        });
    }

    pub fn has_free_index(&self) -> bool {
        self.top.load(Relaxed) as u32 != 0
    }

    pub fn highest(&self) -> u32 {
        self.highest.load(Relaxed)
    }
}
