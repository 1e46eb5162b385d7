//! The caches, spillable work and listeners that a program registers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use super::Event;
use super::service::{Service, as_overhead, contain, lock};

/// Memory that can be dropped and made again. See [`add_cache`].
pub trait Cache: Send + Sync + 'static {
    /// The bytes that it holds.
    fn used(&self) -> usize;

    /// Keeps to `percent` of its full capacity from now on. It should evict before it returns.
    fn set_capacity(&self, percent: u8);
}

/// Work that can go on with less memory, as a sort can by writing a run. See [`add_spillable`].
pub trait Spill: Send + Sync + 'static {
    /// The bytes that it could give back, and has not yet.
    fn spillable(&self) -> usize;

    /// Asks it to give back `bytes`. It should only tell the work, since the monitor waits for
    /// this call. The request is repeated while it stands, and each replaces the last.
    fn spill(&self, bytes: usize);
}

pub enum Member {
    /// With the capacity that it was last given.
    Cache(Arc<dyn Cache>, AtomicU8),
    Spill(Arc<dyn Spill>),
    Listener(Box<dyn Fn(Event<'_>) + Send + Sync>),
}

/// Whoever lets go last restores a cache, so no pass can shrink it afterwards.
impl Drop for Member {
    fn drop(&mut self) {
        if let Self::Cache(cache, given) = self
            && *given.get_mut() != 100
        {
            as_overhead(|| contain(|| cache.set_capacity(100)));
        }
    }
}

#[derive(Default)]
pub struct Registry {
    registered: u64,
    members: BTreeMap<u64, Arc<Member>>,
}

impl Registry {
    /// A copy, so that members are called without the lock and may register others.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.members.values().cloned().collect()
    }
}

/// Keeps a cache, spillable work or a listener registered. After it is dropped, only a pass that is
/// already under way can still call it.
///
/// Dropping it restores a cache that is shrunk, usually on the dropping thread. So hold no lock then
/// that [`Cache::set_capacity`] takes. In a child of `fork` it does nothing.
#[must_use = "the registration ends when this is dropped"]
pub struct Registration {
    service: &'static Service,
    key: u64,
}

impl Registration {
    fn of(member: impl FnOnce() -> Member) -> Self {
        as_overhead(|| {
            let (service, member) = (Service::get(), Arc::new(member()));
            let mut registry = lock(&service.registry);
            registry.registered += 1;
            let key = registry.registered;
            registry.members.insert(key, member);
            Self { service, key }
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.service.is_ours() {
            // Named, so that its destructor runs after the lock is released.
            let _member = lock(&self.service.registry).members.remove(&self.key);
        }
    }
}

/// Has the monitor shrink `cache` under pressure, and restore it afterwards. Give a cache one
/// registration at a time.
///
/// If the cache has a tracker, make that [protected](heapledger_core::Builder::protected):
/// cancelling it would free nothing.
pub fn add_cache(cache: Arc<impl Cache>) -> Registration {
    Registration::of(|| Member::Cache(cache, AtomicU8::new(100)))
}

/// Has the monitor ask `work` for memory once caches have no more to give, the largest first.
pub fn add_spillable(work: Arc<impl Spill>) -> Registration {
    Registration::of(|| Member::Spill(work))
}

/// Has the monitor call `listener` with what it sees and does.
///
/// Like caches and spillable work, it is called on the monitor's thread with no lock held, in the
/// root's scope with refusals off. It may allocate, and a panic does not end the monitor.
pub fn listen(listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Registration {
    Registration::of(|| Member::Listener(Box::new(listener)))
}
