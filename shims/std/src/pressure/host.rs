//! The process as the arbiter's host. No panic of a user's code gets past it.

use std::cmp::Reverse;
use std::io;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use heapledger_core::arbiter::Host;

use super::registry::{Member, Spill};
use super::service::{Service, contain, lock};
use super::{Event, Reading, Source};
use crate::MAX_DEPTH;

/// Who wants memory back.
#[derive(Clone, Copy)]
pub enum Asker {
    Monitor,
    /// The tracker at this depth on a member's path.
    Tracker(usize),
}

/// The share of its capacity that a cache may use: the least that any asker allows.
pub struct Capacity {
    /// The monitor's share, and then one for each depth. The lock is held while the cache is told,
    /// so that the last thing that it hears is the newest.
    allowed: Mutex<[u8; MAX_DEPTH + 2]>,
    /// What the cache was last told. A child of `fork` reads it, so it is outside the lock.
    given: AtomicU8,
}

impl Capacity {
    /// Stands for a share that is not known, so that the cache is told again.
    const UNKNOWN: u8 = u8::MAX;

    /// In a child of `fork`, a new cache may be the copy of one that the parent had shrunk.
    pub fn new(may_be_shrunk: bool) -> Self {
        let given = AtomicU8::new(if may_be_shrunk { Self::UNKNOWN } else { 100 });
        Self { allowed: Mutex::new([100; MAX_DEPTH + 2]), given }
    }

    /// Returns what the cache was last told, and takes it to be whole from now on.
    pub fn forget(&self) -> u8 {
        self.given.swap(100, Relaxed)
    }

    /// Calls `tell` if the least share changes. It gives `None` if the cache panicked.
    fn allow(&self, asker: Asker, percent: u8, tell: impl FnOnce(u8) -> Option<()>) {
        let mut allowed = lock(&self.allowed);
        match asker {
            Asker::Monitor => allowed[0] = percent,
            Asker::Tracker(depth) => allowed[depth + 1] = percent,
        }
        let least = allowed.iter().copied().fold(100, u8::min);
        if self.given.load(Relaxed) != least {
            self.given.store(Self::UNKNOWN, Relaxed);
            tell(least).inspect(|()| self.given.store(least, Relaxed));
        }
    }
}

pub struct ProcessHost {
    service: &'static Service,
    asker: Asker,
    /// The members as of the start of this pass.
    members: Vec<Arc<Member>>,
}

impl ProcessHost {
    /// Runs `f`, in which `asker` may call on `members`.
    pub fn with<R>(
        service: &'static Service,
        members: Vec<Arc<Member>>,
        asker: Asker,
        f: impl FnOnce(&mut Self) -> R,
    ) -> Option<R> {
        let mut host = Self { service, asker, members };
        // A victim's waker can panic too, and so can the destructor of a member that has left.
        let outcome: Option<R> = contain(|| f(&mut host));
        host.members.into_iter().for_each(|member| _ = contain(|| drop(member)));
        outcome
    }

    pub fn tell(&self, event: Event<'_>) {
        for member in &self.members {
            if let Member::Listener(listener) = &**member {
                contain(|| listener(event));
            }
        }
    }

    fn call<R>(&self, method: &str, f: impl FnOnce() -> R) -> Option<R> {
        contain(f).or_else(|| {
            self.tell(Event::Failed(&panicked(method)));
            None
        })
    }

    fn spillers(&self) -> impl Iterator<Item = (&dyn Spill, usize)> {
        self.members.iter().filter_map(|member| match &**member {
            Member::Spill(work) => {
                Some((&**work, self.call("Spill::spillable", || work.spillable())?))
            }
            _ => None,
        })
    }
}

/// Takes a reading, and checks it.
pub fn read(source: &mut dyn Source) -> io::Result<Reading> {
    match contain(|| source.read()).ok_or_else(|| panicked("Source::read"))?? {
        Reading { physical: 0, .. } => {
            Err(io::Error::new(io::ErrorKind::InvalidData, "physical memory reads as 0"))
        }
        reading => Ok(reading),
    }
}

fn panicked(method: &str) -> io::Error {
    io::Error::other(format!("{method} panicked"))
}

impl Host for ProcessHost {
    type Error = io::Error;

    fn read(&mut self) -> io::Result<Reading> {
        read(lock(&self.service.source).as_deref_mut().ok_or(io::ErrorKind::Unsupported)?)
    }

    fn purge(&mut self) {
        // First, since a backend may hand its blocks down to glibc or jemalloc. These two purges can
        // be long, so checkpoints may read the source meanwhile.
        crate::tracked::purge_installed();
        #[cfg(target_os = "linux")]
        heapledger_linux::memory::purge();
        self.call("Source::purge", || lock(&self.service.source).as_mut().map(|it| it.purge()));
    }

    fn empty_thread_caches(&mut self, is_on: bool) {
        crate::cache::BUDGET.set_under_pressure(is_on);
    }

    fn cached(&mut self) -> usize {
        let sizes = self.members.iter().filter_map(|member| match &**member {
            Member::Cache(cache, _) => self.call("Cache::used", || cache.used()),
            _ => None,
        });
        sizes.fold(0, usize::saturating_add)
    }

    fn resize_caches(&mut self, percent: u8) {
        for member in &self.members {
            if let Member::Cache(cache, capacity) = &**member {
                capacity.allow(self.asker, percent, |least| {
                    self.call("Cache::set_capacity", || cache.set_capacity(least))
                });
            }
        }
    }

    fn spillable(&mut self) -> usize {
        self.spillers().fold(0, |sum, (_, bytes)| sum.saturating_add(bytes))
    }

    fn spill(&mut self, mut bytes: usize) {
        let mut spillers: Vec<_> = self.spillers().collect();
        spillers.sort_by_key(|(_, spillable)| Reverse(*spillable));
        for (work, spillable) in spillers {
            let share = bytes.min(spillable);
            if share > 0 && self.call("Spill::spill", || work.spill(share)).is_some() {
                bytes -= share;
            }
        }
    }

    fn report(&mut self, event: Event<'_>) {
        self.tell(event);
    }
}
