//! The caches, spillable work and listeners that a program registers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::iter;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::Event;
use super::host::Capacity;
use super::service::{QUEUE, Service, as_overhead, contain, lock};
use crate::Tracker;
use crate::process::{Process, Tables};

type Reclaimer = heapledger_core::arbiter::Reclaimer<'static, 'static, Process, Tables>;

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
    Cache(Arc<dyn Cache>, Capacity),
    Spill(Arc<dyn Spill>),
    Listener(Box<dyn Fn(Event<'_>) + Send + Sync>),
}

impl Member {
    fn cache(cache: Arc<impl Cache>) -> Self {
        Self::Cache(cache, Capacity::new(Service::get().is_forked()))
    }

    /// Gives a cache that is shrunk its whole capacity back.
    pub fn restore(&self) {
        if let Self::Cache(cache, capacity) = self
            && capacity.forget() != 100
        {
            as_overhead(|| contain(|| cache.set_capacity(100)));
        }
    }
}

/// Whoever lets go last restores a cache, so no pass can shrink it afterwards.
impl Drop for Member {
    fn drop(&mut self) {
        self.restore();
    }
}

/// A tracker that has members registered for it or beneath it.
pub struct Group {
    pub tracker: Tracker,
    /// How many of those members are caches.
    pub caches: AtomicUsize,
    /// The largest request that [`make_room`](super::make_room) waits for, until the worker takes it.
    pub wanted: AtomicUsize,
    /// Only the worker locks it.
    pub reclaimer: Mutex<Reclaimer>,
}

#[derive(Default)]
pub struct Registry {
    registered: u64,
    members: BTreeMap<u64, Arc<Member>>,
    listeners: BTreeSet<u64>,
    /// Each group, with the keys of its members.
    groups: HashMap<Tracker, (Arc<Group>, BTreeSet<u64>)>,
}

impl Registry {
    /// A copy, so that members are called without the lock and may register others.
    pub fn members(&self) -> Vec<Arc<Member>> {
        self.members.values().cloned().collect()
    }

    /// A copy of the members that can make room in `tracker`, and of the listeners.
    pub fn members_for(&self, tracker: &Tracker) -> Vec<Arc<Member>> {
        let keys = self.groups.get(tracker).into_iter().flat_map(|(_, keys)| keys);
        keys.chain(&self.listeners).map(|key| self.members[key].clone()).collect()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.values().map(|(group, _)| group)
    }

    pub fn group(&self, tracker: &Tracker) -> Option<Arc<Group>> {
        self.groups.get(tracker).map(|(group, _)| group.clone())
    }

    fn add(&mut self, owner: Option<&Tracker>, member: Member) -> u64 {
        self.registered += 1;
        let key = self.registered;
        if matches!(member, Member::Listener(_)) {
            self.listeners.insert(key);
        }
        let is_cache: bool = matches!(member, Member::Cache(..));
        self.members.insert(key, Arc::new(member));
        for tracker in iter::successors(owner.cloned(), Tracker::parent) {
            let (group, keys) = self.groups.entry(tracker).or_insert_with_key(|tracker| {
                let reclaimer = Mutex::new(Reclaimer::new(&QUEUE, tracker));
                let (caches, wanted) = Default::default();
                (
                    Arc::new(Group { tracker: tracker.clone(), caches, wanted, reclaimer }),
                    BTreeSet::new(),
                )
            });
            group.caches.fetch_add(is_cache.into(), Relaxed);
            keys.insert(key);
        }
        key
    }

    fn remove(&mut self, owner: Option<Tracker>, key: u64) -> Option<Arc<Member>> {
        let is_cache: bool = matches!(**self.members.get(&key)?, Member::Cache(..));
        for tracker in iter::successors(owner, Tracker::parent) {
            let (group, keys) = self.groups.get_mut(&tracker)?;
            group.caches.fetch_sub(is_cache.into(), Relaxed);
            keys.remove(&key);
            if keys.is_empty() {
                self.groups.remove(&tracker);
            }
        }
        self.listeners.remove(&key);
        self.members.remove(&key)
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
    owner: Option<Tracker>,
    key: u64,
}

impl Registration {
    fn of(owner: Option<&Tracker>, member: impl FnOnce() -> Member) -> Self {
        as_overhead(|| {
            let (service, member) = (Service::get(), member());
            let key = lock(&service.registry).add(owner, member);
            if owner.is_some() {
                // If the worker cannot be started, the next checkpoint that needs it tries again.
                _ = service.worker.start();
            }
            Self { service, owner: owner.cloned(), key }
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.service.is_ours() {
            // Named, so that its destructor runs after the lock is released.
            let _member = lock(&self.service.registry).remove(self.owner.take(), self.key);
        }
    }
}

/// Has the monitor shrink `cache` under pressure, and restore it afterwards. Give a cache one
/// registration at a time.
pub fn add_cache(cache: Arc<impl Cache>) -> Registration {
    Registration::of(None, || Member::cache(cache))
}

/// [`add_cache`] for a cache whose memory is charged to `tracker` or beneath it. It is also shrunk
/// when that tracker or an ancestor nears its limit, with or without a monitor.
pub fn add_cache_for(tracker: &Tracker, cache: Arc<impl Cache>) -> Registration {
    Registration::of(Some(tracker), || Member::cache(cache))
}

/// Has the monitor ask `work` for memory once caches have no more to give, the largest first.
pub fn add_spillable(work: Arc<impl Spill>) -> Registration {
    Registration::of(None, || Member::Spill(work))
}

/// [`add_spillable`] for work whose memory is charged to `tracker` or beneath it. It is also asked
/// when that tracker or an ancestor nears its limit, with or without a monitor.
pub fn add_spillable_for(tracker: &Tracker, work: Arc<impl Spill>) -> Registration {
    Registration::of(Some(tracker), || Member::Spill(work))
}

/// Has the monitor call `listener` with what it sees and does.
///
/// Like caches and spillable work, it is called on this crate's thread with no lock held, in the
/// root's scope with refusals off. It may allocate, and a panic does not end the monitor.
pub fn listen(listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Registration {
    Registration::of(None, || Member::Listener(Box::new(listener)))
}
