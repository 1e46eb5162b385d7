//! Refusable growth for the standard collections.

use std::collections::{BinaryHeap, HashMap, HashSet, TryReserveError, VecDeque};
use std::hash::{BuildHasher, Hash};

use crate::Error;
use crate::pressure::make_room;
use crate::process::LEDGER;

/// Makes room for `additional` more elements, if that fits under the limits of the current scope.
///
/// It first asks for what the collection's own `try_reserve` would, which is often double. If that
/// is refused, a collection that is not a hash table asks for just what is needed. If that is
/// refused too, the tracker's caches [make room](crate::pressure::make_room) where they can.
///
/// # Errors
/// [`Error::Refused`], [`Error::TooLarge`] or [`Error::OutOfMemory`]. The collection is then as it
/// was, and nothing has been charged for it.
pub fn try_reserve(collection: &mut impl TryReserve, additional: usize) -> Result<(), Error> {
    let Some(size) = collection.least_request(additional) else { return Ok(()) };
    let outcome = match LEDGER.refusable(size, || collection.try_reserve(additional)) {
        Err(_) if collection.can_ask_for_less(additional) => {
            LEDGER.refusable(size, || collection.try_reserve_exact(additional))
        }
        outcome => outcome,
    };
    match outcome {
        Err(Error::Refused { requested, .. }) if make_room(&LEDGER.current(), requested) => {
            LEDGER.refusable(size, || collection.try_reserve_exact(additional))
        }
        outcome => outcome,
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

    /// Whether [`try_reserve_exact`](Self::try_reserve_exact) would ask for less than that.
    fn can_ask_for_less(&self, _additional: usize) -> bool {
        false
    }

    /// The collection's own `try_reserve_exact`.
    ///
    /// # Errors
    /// As for [`try_reserve`](Self::try_reserve).
    fn try_reserve_exact(&mut self, additional: usize) -> Result<(), TryReserveError> {
        self.try_reserve(additional)
    }
}

/// The fewest elements that std's `try_reserve` makes room for.
const fn first_capacity<T>() -> usize {
    match size_of::<T>() {
        1 => 8,
        ..=1024 => 4,
        _ => 1,
    }
}

macro_rules! impl_try_reserve {
    ([$($generics:tt)*] $collection:ty, $element:ty $(, $exact:ident)?) => {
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

            $(
                fn can_ask_for_less(&self, additional: usize) -> bool {
                    let doubled = self.capacity().saturating_mul(2);
                    self.len().saturating_add(additional) < doubled.max(first_capacity::<$element>())
                }

                fn try_reserve_exact(&mut self, additional: usize) -> Result<(), TryReserveError> {
                    <$collection>::$exact(self, additional)
                }
            )?
        }
    };
}

impl_try_reserve!([] String, u8, try_reserve_exact);
impl_try_reserve!([T] Vec<T>, T, try_reserve_exact);
impl_try_reserve!([T] VecDeque<T>, T, try_reserve_exact);
impl_try_reserve!([T: Ord] BinaryHeap<T>, T, try_reserve_exact);
impl_try_reserve!([T: Eq + Hash, S: BuildHasher] HashSet<T, S>, T);
impl_try_reserve!([K: Eq + Hash, V, S: BuildHasher] HashMap<K, V, S>, (K, V));
