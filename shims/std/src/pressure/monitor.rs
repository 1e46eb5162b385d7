//! The monitor: the arbiter, as the worker drives it.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, TryLockError};
use std::time::Duration;

use heapledger_core::arbiter::Host;
use heapledger_core::{Grounds, Path};

use super::host::{self, Asker, ProcessHost};
use super::service::{QUEUE, Service, as_overhead, contain, lock, now};
use super::{Config, Event, Reading, Source, Status};
use crate::cache::BUDGET;
use crate::process::{Process, Tables};

type Arbiter = heapledger_core::arbiter::Arbiter<'static, 'static, Process, Tables>;

/// Keeps the process within real memory. A process has one at a time.
///
/// Dropping it restores caches, and lifts its bounds on checkpoints and refusable charges. To keep
/// it for good, give it to [`std::mem::forget`]. A child of `fork` starts with none.
#[must_use = "the monitor stops when this is dropped"]
pub struct Monitor {
    service: &'static Service,
    stop: Arc<AtomicBool>,
}

/// What the monitor saw at its last good pass, or `None` if none is running.
pub fn status() -> Option<Status> {
    *lock(&Service::get().status)
}

/// See [`Hooks::read_memory`](heapledger_core::Hooks::read_memory). If a reading fails, the monitor's
/// next pass reports the fault.
pub fn read_for_checkpoint() -> Option<Reading> {
    let service: &'static Service = Service::get();
    // A thread that is reading may have been preempted, and work must not fill memory unseen meanwhile.
    // The wait is bounded, since the source may be purging, or may itself have reached this checkpoint.
    let deadline: Duration = now() + Duration::from_millis(20);
    let mut source = loop {
        match service.source.try_lock() {
            Ok(source) => break source,
            // `Source::purge` has panicked, which does not end the monitor.
            Err(TryLockError::Poisoned(poisoned)) => break poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => (now() < deadline).then(std::thread::yield_now)?,
        }
    };
    as_overhead(|| host::read(source.as_deref_mut()?).ok())
}

/// See [`Hooks::report_victim`](heapledger_core::Hooks::report_victim).
pub fn report_victim(tracker: Path, grounds: Grounds) {
    _ = Service::get().worker.post(|inbox| inbox.victims.push((tracker, grounds)));
}

impl Monitor {
    /// Starts a monitor that reads `/proc` and the process's cgroups. It returns after the first pass.
    ///
    /// # Errors
    /// Those of [`start_with`](Self::start_with). On systems other than Linux, `Unsupported`.
    pub fn start(config: Config) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        return Self::start_with(config, as_overhead(|| super::Reader::new("/")));
        #[cfg(not(target_os = "linux"))]
        Self::start_with(config, || {
            Err(io::Error::new(ErrorKind::Unsupported, "only Linux has a reader: use start_with"))
        })
    }

    /// The same with other readings, such as those of a `Reader` without cgroups.
    ///
    /// # Errors
    /// `InvalidInput` for a bad `config`, `AlreadyExists` if a monitor is running, or the error of
    /// the first reading or of starting the thread.
    pub fn start_with(config: Config, mut source: impl Source) -> io::Result<Self> {
        as_overhead(|| {
            let claim: Claim = Claim::take(Service::get())?;
            let service: &'static Service = claim.0;
            let arbiter: Arbiter = Arbiter::new(&QUEUE, config)
                .map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?;
            host::read(&mut source)?;
            *lock(&service.source) = Some(Box::new(source));
            let stop: Arc<AtomicBool> = Arc::default();
            let driver = Driver { arbiter, stop: stop.clone(), last_error: None, claim };
            service.worker.post(|inbox| inbox.driver = Some(driver))?;
            service.await_round(Duration::MAX);
            Ok(Self { service, stop })
        })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        if self.service.is_ours() {
            // Relaxed: the worker's lock orders it.
            self.stop.store(true, Relaxed);
            self.service.await_round(Duration::MAX);
        }
    }
}

/// The right to be the process's monitor.
struct Claim(&'static Service);

impl Claim {
    fn take(service: &'static Service) -> io::Result<Self> {
        // Acquire: partner of the Release in `drop`, before which the last monitor let go.
        if service.has_monitor.swap(true, Acquire) {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "a monitor is already running"));
        }
        Ok(Self(service))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *lock(&self.0.status) = None;
        BUDGET.set_under_pressure(false);
        let source: Option<Box<dyn Source>> = lock(&self.0.source).take();
        contain(|| drop(source));
        // Release: partner of the Acquire in `take`.
        self.0.has_monitor.store(false, Release);
    }
}

/// What the worker keeps for a monitor.
pub struct Driver {
    arbiter: Arbiter,
    stop: Arc<AtomicBool>,
    /// A fault that lasts is reported once.
    last_error: Option<String>,
    /// Last, so that it outlives the arbiter.
    claim: Claim,
}

impl Driver {
    /// Reports the `victims` of checkpoints, and makes a pass if one is due. Returns how long to rest,
    /// or `None` if the monitor has been dropped.
    pub fn run(&mut self, victims: Vec<(Path, Grounds)>) -> Option<Duration> {
        for (tracker, grounds) in victims {
            self.with_host(|_, host| host.tell(Event::Cancelled { tracker, grounds }));
        }
        if self.stop.load(Relaxed) {
            self.with_host(|_, host| host.resize_caches(100));
            return None;
        }
        if self.arbiter.rest(now()).is_zero() {
            let error: Option<io::Error> = self.pass().err();
            let last = mem::replace(&mut self.last_error, error.as_ref().map(io::Error::to_string));
            if let Some(error) = error.filter(|_| last != self.last_error) {
                self.with_host(|_, host| host.tell(Event::Failed(&error)));
            }
        }
        Some(self.arbiter.rest(now()))
    }

    /// Runs `f` with the members that are registered now.
    fn with_host<R>(&mut self, f: impl FnOnce(&mut Arbiter, &mut ProcessHost) -> R) -> Option<R> {
        let members = lock(&self.claim.0.registry).members();
        ProcessHost::with(self.claim.0, members, Asker::Monitor, |host| f(&mut self.arbiter, host))
    }

    fn pass(&mut self) -> io::Result<()> {
        let service: &'static Service = self.claim.0;
        let pass = |arbiter: &mut Arbiter, host: &mut ProcessHost| {
            let status: Status = arbiter.pass(now(), host)?;
            // For caches that were registered since the capacity last changed.
            host.resize_caches(status.cache_percent);
            *lock(&service.status) = Some(status);
            Ok(())
        };
        self.with_host(pass).unwrap_or_else(|| Err(io::Error::other("a waker panicked")))
    }
}
