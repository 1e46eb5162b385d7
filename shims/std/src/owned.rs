//! A shared value whose growth is charged to one tracker.

use crate::Tracker;

/// A value that is charged to its own tracker, whoever changes it.
///
/// Growing a block moves all of it to the current scope. So the request whose insert happens to
/// grow a shared table would pay for the whole table. In an `Owned`, the value can only be changed
/// in its owner's scope.
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::Mutex;
///
/// use heapledger::{Owned, Tracked};
///
/// #[global_allocator]
/// static HEAP: Tracked = Tracked::system();
///
/// fn main() -> Result<(), heapledger::Error> {
///     let cache = heapledger::root().child("cache").build()?;
///     let table = Owned::new(&cache, || Mutex::new(HashMap::new()));
///
///     let request = heapledger::root().child("request").build()?;
///     request.scope(|| {
///         // The value is made here, so it is the request's. The table is the cache's.
///         let value = vec![0u8; 8192];
///         table.with(|table| table.lock().unwrap().insert(1, value));
///     });
///     assert_eq!(request.used_exact(), 8192);
///     assert!(cache.used_exact() > 0);
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Owned<T> {
    tracker: Tracker,
    value: T,
}

impl<T> Owned<T> {
    /// Makes the value in the scope of `tracker`, which becomes its owner.
    pub fn new(tracker: &Tracker, make: impl FnOnce() -> T) -> Self {
        Self { tracker: tracker.clone(), value: tracker.scope(make) }
    }

    /// Calls `f` in the owner's scope. It suits a value that changes through `&`, such as a
    /// `Mutex` or a concurrent map.
    pub fn with<R>(&self, f: impl FnOnce(&T) -> R) -> R {
        self.tracker.scope(|| f(&self.value))
    }

    /// Calls `f` in the owner's scope, with a mutable reference.
    pub fn with_mut<R>(&mut self, f: impl FnOnce(&mut T) -> R) -> R {
        self.tracker.scope(|| f(&mut self.value))
    }

    /// The value, for reading in the caller's scope: a copy of an entry is then the caller's.
    /// So is any growth through this reference, which is why `Owned` has no `Deref`.
    pub fn unscoped(&self) -> &T {
        &self.value
    }

    /// The owner.
    pub fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    /// Takes the value out. Its blocks stay the owner's until they are freed or grown.
    pub fn into_inner(self) -> T {
        self.value
    }
}
