//! The bound on what all threads' caches hold together (C1).

use crate::ledger::base::sync::{AtomicSum, AtomicUsize, CacheLine, Relaxed, empty, impl_empty};

/// The most that one thread's cache holds, in bytes.
pub const MOST_FOR_A_THREAD: usize = 1 << 20;

/// The most that the caches of all threads hold together, in bytes.
pub const MOST_FOR_ALL: usize = 64 << 20;

/// Flags in `least_room`. Each makes it more than any cache has, so that no free is cached.
const UNDER_PRESSURE: isize = 1 << 29;
const TURNED_OFF: isize = 1 << 30;

/// What the threads' caches share. Its atomics guard nothing else, so they need no ordering.
#[repr(C)]
pub struct CacheBudget {
    /// A free is cached if that leaves this much room: 0, or the sum of the flags above. Every free
    /// reads it, so it does not share a cache line with `granted`.
    least_room: AtomicSum,
    align: [CacheLine; 0],
    granted: AtomicUsize,
}
impl_empty!([] CacheBudget { least_room, align, granted });

impl CacheBudget {
    /// A budget of which nothing is granted.
    #[cfg(not(loom))]
    pub const fn new() -> Self {
        empty!()
    }

    /// A budget of which nothing is granted.
    #[cfg(loom)]
    pub fn new() -> Self {
        empty!()
    }

    /// The room that the caches have been granted. They hold no more than this.
    pub fn granted(&self) -> usize {
        self.granted.load(Relaxed)
    }

    /// While this is on, a thread's next free empties its cache, and no cache earns room.
    pub fn set_under_pressure(&self, is_on: bool) {
        match (self.least_room() & UNDER_PRESSURE != 0, is_on) {
            (false, true) => _ = self.least_room.fetch_or(UNDER_PRESSURE, Relaxed),
            (true, false) => _ = self.least_room.fetch_and(!UNDER_PRESSURE, Relaxed),
            _ => {}
        }
    }

    /// Has each thread's next free empty its cache, and no cache earn room ever again.
    pub fn turn_off(&self) {
        self.least_room.fetch_or(TURNED_OFF, Relaxed);
    }

    /// Forgets every grant but `kept`, as in a child of `fork`, where the other threads are gone.
    pub fn forget_all_but(&self, kept: usize) {
        self.granted.store(kept, Relaxed);
    }

    #[inline(always)]
    pub(super) fn least_room(&self) -> isize {
        self.least_room.load(Relaxed)
    }

    /// Grants `more` to a cache that `has` this much already, or returns false. A cache gets at
    /// most an eighth of what is left, so that threads which come late still get some.
    pub(super) fn grant(&self, has: usize, more: usize) -> bool {
        let add = |all: usize| {
            let left = MOST_FOR_ALL.saturating_sub(all);
            (has + more <= MOST_FOR_A_THREAD.min(left / 8)).then(|| all + more)
        };
        self.least_room() == 0 && self.granted.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    pub(super) fn take_back(&self, bytes: usize) {
        _ = self.granted.fetch_update(Relaxed, Relaxed, |all| Some(all.saturating_sub(bytes)));
    }
}

impl Default for CacheBudget {
    fn default() -> Self {
        Self::new()
    }
}
