//! The waiting charges, ordered by their line and then by their arrival.
//!
//! It is a treap whose links lie in the waiters, so each operation takes logarithmic time on average
//! and no heap. A search tree by [`Key`], it keeps each waiter above those of lower priority.
//! It is used under the ledger's lock, so its atomics need no ordering.

use core::ptr;

use super::queue::Waiter;
use crate::scatter::scatter;
use crate::sync::{AtomicPtr, Relaxed, impl_empty};

/// A waiter's line and its number of arrival. Its address decides if those numbers have wrapped.
pub type Key = (u32, usize, usize);

/// A pointer to a subtree.
pub struct Lines(AtomicPtr<Waiter>);
impl_empty!([] Lines = Self(crate::sync::empty!()));

fn priority(waiter: &Waiter) -> u32 {
    scatter(waiter.key().1)
}

impl Lines {
    /// Without the lock, the answer may be out of date.
    pub fn is_empty(&self) -> bool {
        self.0.load(Relaxed).is_null()
    }

    /// Empties the tree without touching its waiters, which may be gone after a `fork`.
    pub fn forget_all(&self) {
        self.set(None);
    }

    fn set(&self, top: Option<&Waiter>) {
        self.0.store(top.map_or(ptr::null(), ptr::from_ref).cast_mut(), Relaxed);
    }

    /// # Safety
    /// The caller holds the ledger's lock for as long as it uses the waiter.
    unsafe fn top<'w>(&self) -> Option<&'w Waiter> {
        // SAFETY: a waiter in the tree is alive (Q1), and the lock keeps it there.
        unsafe { self.0.load(Relaxed).as_ref() }
    }

    /// The waiter with the least key that is not below `key`.
    ///
    /// # Safety
    /// The caller holds the ledger's lock for as long as it uses the waiter.
    pub unsafe fn first_from<'w>(&self, key: Key) -> Option<&'w Waiter> {
        let (mut subtree, mut first) = (self, None);
        // SAFETY: the contracts are the same.
        while let Some(top) = unsafe { subtree.top() } {
            if top.key() < key {
                subtree = &top.later;
            } else {
                (subtree, first) = (&top.earlier, Some(top));
            }
        }
        first
    }

    /// The link on the way down to `key` at which `is_end` first holds, or the empty one at its end.
    ///
    /// # Safety
    /// The caller holds the ledger's lock for as long as it uses the link.
    unsafe fn descend(&self, key: Key, is_end: impl Fn(&Waiter) -> bool) -> &Self {
        let mut subtree = self;
        // SAFETY: the contracts are the same.
        while let Some(top) = unsafe { subtree.top() }.filter(|top| !is_end(top)) {
            subtree = if key < top.key() { &top.earlier } else { &top.later };
        }
        subtree
    }

    /// # Safety
    /// The caller holds the ledger's lock. The waiter is not in the tree, and keeps Q1 and its key
    /// until it is removed.
    pub unsafe fn insert(&self, waiter: &Waiter) {
        let (key, rank) = (waiter.key(), priority(waiter));
        // SAFETY: this is under the ledger's lock.
        unsafe {
            let place = self.descend(key, |top| priority(top) < rank);
            // What was there is split by the key, into the waiter's two subtrees.
            let (mut rest, mut earlier, mut later) = (place.top(), &waiter.earlier, &waiter.later);
            while let Some(top) = rest {
                if top.key() < key {
                    earlier.set(Some(top));
                    (rest, earlier) = (top.later.top(), &top.later);
                } else {
                    later.set(Some(top));
                    (rest, later) = (top.earlier.top(), &top.earlier);
                }
            }
            earlier.set(None);
            later.set(None);
            place.set(Some(waiter));
        }
    }

    /// # Safety
    /// The caller holds the ledger's lock, and the waiter is in the tree.
    pub unsafe fn remove(&self, waiter: &Waiter) {
        // SAFETY: this is under the ledger's lock.
        unsafe {
            let mut place = self.descend(waiter.key(), |top| ptr::eq(top, waiter));
            // Its two subtrees are merged by priority, into its place.
            let (mut earlier, mut later) = (waiter.earlier.top(), waiter.later.top());
            while let Some((left, right)) = earlier.zip(later) {
                if priority(left) > priority(right) {
                    place.set(earlier);
                    (earlier, place) = (left.later.top(), &left.later);
                } else {
                    place.set(later);
                    (later, place) = (right.earlier.top(), &right.earlier);
                }
            }
            place.set(earlier.or(later));
        }
    }
}
