//! The process as the arbiter's host. No panic of a user's code gets past it.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_core::arbiter::Host;

use super::registry::{Member, Spill};
use super::service::{Service, contain, lock};
use super::{Event, Reading, Source};

pub struct ProcessHost<S> {
    source: S,
    service: &'static Service,
    /// The members as of the start of this pass.
    members: Vec<Arc<Member>>,
}

impl<S: Source> ProcessHost<S> {
    pub fn new(source: S, service: &'static Service) -> Self {
        Self { source, service, members: Vec::new() }
    }

    /// Runs `f` with the members that are registered now.
    pub fn with_members<R>(&mut self, f: impl FnOnce(&mut Self) -> R) -> Option<R> {
        self.members = lock(&self.service.registry).members();
        // A victim's waker can panic too, and so can the destructor of a member that has left.
        let outcome = contain(|| f(self));
        self.members.drain(..).for_each(|member| _ = contain(|| drop(member)));
        outcome
    }

    fn tell(&self, event: Event<'_>) {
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

fn panicked(method: &str) -> io::Error {
    io::Error::other(format!("{method} panicked"))
}

impl<S: Source> Host for ProcessHost<S> {
    type Error = io::Error;

    fn read(&mut self) -> io::Result<Reading> {
        match contain(|| self.source.read()).ok_or_else(|| panicked("Source::read"))?? {
            Reading { physical: 0, .. } => {
                Err(io::Error::new(io::ErrorKind::InvalidData, "physical memory reads as 0"))
            }
            reading => Ok(reading),
        }
    }

    fn purge(&mut self) {
        if contain(|| self.source.purge()).is_none() {
            self.tell(Event::Failed(&panicked("Source::purge")));
        }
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
            // Only the monitor uses `given`. A cache that panics is told again.
            if let Member::Cache(cache, given) = &**member
                && given.load(Relaxed) != percent
            {
                let resized = self.call("Cache::set_capacity", || cache.set_capacity(percent));
                given.store(resized.map_or(u8::MAX, |()| percent), Relaxed);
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
