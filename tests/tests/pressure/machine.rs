//! A simulated machine whose resident memory follows its ledger.

use std::time::Duration;

use heapledger_core::arbiter::{self, Config, Event, Host, Reading, Status};
use heapledger_core::{Charge, Error, GIB};
use heapledger_tests::sim::{Sim, SimGrowing as Tables, SimLedger, SimTracker, Thread};

pub type Held<'l> = Charge<'l, Sim, Tables>;
pub type Queue<'l> = arbiter::Queue<'l, Sim, Tables>;

pub struct Machine<'q, 'l> {
    pub root: SimTracker<'l>,
    pub queue: &'q Queue<'l>,
    pub arbiter: arbiter::Arbiter<'q, 'l, Sim, Tables>,
    pub memory: Memory<'l>,
}

impl Machine<'_, '_> {
    pub fn pass(&mut self, millis: u64) -> Status {
        self.arbiter.pass(Duration::from_millis(millis), &mut self.memory).unwrap()
    }
}

pub struct Memory<'l> {
    root: SimTracker<'l>,
    pub physical: usize,
    /// What other processes hold.
    pub others: usize,
    pub untracked: usize,
    pub purgeable: usize,
    pub purges: usize,
    pub is_emptying_thread_caches: bool,
    /// A cache that is always full, in percent of `full_cache`.
    pub cache_percent: u8,
    pub full_cache: usize,
    pub spillable: usize,
    /// Whether spilling is done by the time that the request returns.
    pub spills_at_once: bool,
    pub is_unreadable: bool,
    /// Freed as soon as the next readings, this many, have been taken.
    pub freed_after_reading: Option<(usize, Held<'l>)>,
    /// Each call that reclaims, and each victim.
    pub log: Vec<String>,
}

impl Host for Memory<'_> {
    type Error = &'static str;

    fn read(&mut self) -> Result<Reading, &'static str> {
        if self.is_unreadable {
            return Err("unreadable");
        }
        let Self { untracked, purgeable, spillable, physical, .. } = *self;
        let resident = self.root.used_exact() + untracked + purgeable + spillable + self.cached();
        let available = physical.saturating_sub(resident + self.others);
        self.freed_after_reading.take_if(|(readings, _)| {
            *readings -= 1;
            *readings == 0
        });
        Ok(Reading { resident, purgeable, physical, available })
    }

    fn purge(&mut self) {
        self.purges += 1;
        if std::mem::take(&mut self.purgeable) > 0 {
            self.log.push("purge".into());
        }
    }

    fn empty_thread_caches(&mut self, is_on: bool) {
        self.is_emptying_thread_caches = is_on;
    }

    fn cached(&mut self) -> usize {
        self.full_cache * usize::from(self.cache_percent) / 100
    }

    fn resize_caches(&mut self, percent: u8) {
        assert!(self.cache_percent.abs_diff(percent) <= 5, "the capacity jumped");
        self.cache_percent = percent;
        if self.full_cache > 0 && self.log.last().is_none_or(|last| last != "cache") {
            self.log.push("cache".into());
        }
    }

    fn spillable(&mut self) -> usize {
        self.spillable
    }

    fn spill(&mut self, bytes: usize) {
        self.log.push(format!("spill {bytes}"));
        if self.spills_at_once {
            self.spillable -= bytes;
        }
    }

    fn report(&mut self, event: Event<'_>) {
        if let Event::Cancelled { tracker, .. } = event {
            self.log.push(tracker.to_string());
        }
    }
}

/// Runs `test` on a machine of 1 TiB, whose arbiter has `limit`.
pub fn with_machine<R>(limit: usize, test: impl FnOnce(&mut Machine<'_, '_>) -> R) -> R {
    let ledger = <SimLedger>::new();
    let queue = Queue::new(&ledger);
    Thread::on(&ledger, 0).run(|| {
        let memory = Memory {
            root: ledger.root(),
            physical: 1024 * GIB,
            others: 0,
            untracked: 0,
            purgeable: 0,
            purges: 0,
            is_emptying_thread_caches: false,
            cache_percent: 100,
            full_cache: 0,
            spillable: 0,
            spills_at_once: true,
            is_unreadable: false,
            freed_after_reading: None,
            log: Vec::new(),
        };
        let arbiter = arbiter::Arbiter::new(&queue, Config::with_limit(limit)).unwrap();
        test(&mut Machine { root: ledger.root(), queue: &queue, arbiter, memory })
    })
}

/// Work that holds `bytes`.
pub fn holding<'l>(
    builder: heapledger_core::Builder<'l, '_, Sim, Tables>,
    bytes: usize,
) -> Held<'l> {
    builder.build().unwrap().charge(bytes).unwrap()
}

/// Why the work's next poll fails, if it does.
pub fn verdict(work: &Held<'_>) -> Result<(), Error> {
    let run = std::pin::pin!(work.tracker().run(async {}));
    match run.poll(&mut std::task::Context::from_waker(std::task::Waker::noop())) {
        std::task::Poll::Ready(verdict) => verdict,
        std::task::Poll::Pending => unreachable!("the future is ready"),
    }
}
