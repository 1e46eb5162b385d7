//! Refusable growth for the standard collections.

use std::collections::{BinaryHeap, HashMap, HashSet, TryReserveError, VecDeque};
use std::hash::{BuildHasher, Hash};

use crate::Error;
use crate::process::LEDGER;

/// Makes room for `additional` more elements, if that fits under the limits of the current scope.
///
/// It makes at most one allocation, of the size that the collection's own `try_reserve` picks.
///
/// # Errors
/// [`Error::Refused`], [`Error::TooLarge`] or [`Error::OutOfMemory`]. The collection and every
/// usage and peak are then as they were.
pub fn try_reserve(collection: &mut impl TryReserve, additional: usize) -> Result<(), Error> {
    match collection.least_request(additional) {
        Some(size) => LEDGER.refusable(size, || collection.try_reserve(additional)),
        None => Ok(()),
    }
}

/// A collection that [`try_reserve`] can grow.
pub trait TryReserve {
    /// A lower bound on the bytes that it would ask for, or `None` if it has the room.
    ///
    /// Smaller requests stay forced. A table may hash its keys without growing, and a `Hash`
    /// that allocates cannot take a refusal.
    fn least_request(&self, additional: usize) -> Option<usize>;

    /// The collection's own `try_reserve`.
    ///
    /// # Errors
    /// If the capacity overflows, or the allocator returns null.
    fn try_reserve(&mut self, additional: usize) -> Result<(), TryReserveError>;
}

macro_rules! impl_try_reserve {
    ([$($generics:tt)*] $collection:ty, $element:ty) => {
        impl<$($generics)*> TryReserve for $collection {
            #[inline]
            fn least_request(&self, additional: usize) -> Option<usize> {
                let wanted = self.len().saturating_add(additional);
                (additional > self.capacity() - self.len())
                    .then(|| wanted.saturating_mul(size_of::<$element>()))
            }

            fn try_reserve(&mut self, additional: usize) -> Result<(), TryReserveError> {
                <$collection>::try_reserve(self, additional)
            }
        }
    };
}

impl_try_reserve!([] String, u8);
impl_try_reserve!([T] Vec<T>, T);
impl_try_reserve!([T] VecDeque<T>, T);
impl_try_reserve!([T: Ord] BinaryHeap<T>, T);
impl_try_reserve!([T: Eq + Hash, S: BuildHasher] HashSet<T, S>, T);
impl_try_reserve!([K: Eq + Hash, V, S: BuildHasher] HashMap<K, V, S>, (K, V));
