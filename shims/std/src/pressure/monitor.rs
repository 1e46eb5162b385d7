//! The thread that drives the arbiter.

use std::io::{self, ErrorKind};
use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use heapledger_core::arbiter::Host;

use super::host::{Asker, ProcessHost};
use super::service::{Service, as_overhead, lock, now};
use super::{Config, Event, Source, Status};
use crate::cache::BUDGET;
use crate::process::{Process, Tables};

type Arbiter = heapledger_core::arbiter::Arbiter<'static, 'static, Process, Tables>;

/// The thread that keeps the process within real memory. A process has one at a time.
///
/// Dropping it stops the thread, restores caches and lifts its bound on refusable charges. To keep
/// it for good, give it to [`std::mem::forget`]. A child of `fork` starts with none.
#[must_use = "the monitor stops when this is dropped"]
pub struct Monitor {
    service: &'static Service,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// What the monitor saw at its last good pass, or `None` if none is running.
pub fn status() -> Option<Status> {
    *lock(&Service::get().status)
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
    pub fn start_with(config: Config, source: impl Source) -> io::Result<Self> {
        as_overhead(|| {
            let claim = Claim::take(Service::get())?;
            let service = claim.0;
            let arbiter = Arbiter::new(&service.queue, config)
                .map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?;
            let stop = Arc::new(AtomicBool::new(false));
            let host = ProcessHost::new(source);
            let driver = Driver { arbiter, host, stop: stop.clone(), last_error: None, claim };
            let (started, first_pass) = mpsc::sync_channel(1);
            let thread = thread::Builder::new()
                .name("heapledger".into())
                .spawn(move || as_overhead(|| driver.run(&started)))?;
            let monitor = Self { service, stop, thread: Some(thread) };
            first_pass.recv().map_err(io::Error::other)?.map(|()| monitor)
        })
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        // In a child of `fork` the handle names no thread, and must not even be detached.
        let thread = ManuallyDrop::new(self.thread.take());
        if self.service.is_ours()
            && let Some(thread) = ManuallyDrop::into_inner(thread)
        {
            // Relaxed: `unpark` orders it.
            self.stop.store(true, Relaxed);
            thread.thread().unpark();
            // A listener may drop the monitor, and cannot wait for itself.
            if thread.thread().id() != thread::current().id() {
                _ = thread.join();
            }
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
        self.0.monitor.set_thread(None);
        // Release: partner of the Acquire in `take`.
        self.0.has_monitor.store(false, Release);
    }
}

struct Driver<S> {
    arbiter: Arbiter,
    host: ProcessHost<S>,
    stop: Arc<AtomicBool>,
    /// A fault that lasts is reported once.
    last_error: Option<String>,
    /// Last, so that it outlives the arbiter.
    claim: Claim,
}

impl<S: Source> Driver<S> {
    fn run(mut self, started: &SyncSender<io::Result<()>>) {
        let service = self.claim.0;
        service.restore_inherited_caches();
        service.monitor.set_thread(Some(thread::current()));
        let first_pass = self.pass();
        let has_started = first_pass.is_ok();
        _ = started.send(first_pass);
        while has_started && !self.stop.load(Relaxed) {
            let rest = match service.monitor.is_wanted() {
                true => self.arbiter.rest_when_awaited(now()),
                false => self.arbiter.rest(now()),
            };
            if rest.is_zero() {
                let outcome = self.pass();
                self.report(outcome.err());
            } else {
                thread::park_timeout(rest);
            }
        }
        self.with_host(|_, host| host.resize_caches(100));
    }

    /// Runs `f` with the members that are registered now.
    fn with_host<R>(
        &mut self,
        f: impl FnOnce(&mut Arbiter, &mut ProcessHost<S>) -> R,
    ) -> Option<R> {
        let members = lock(&self.claim.0.registry).members();
        self.host.with_members(members, Asker::Monitor, |host| f(&mut self.arbiter, host))
    }

    fn pass(&mut self) -> io::Result<()> {
        let service = self.claim.0;
        let pass = |arbiter: &mut Arbiter, host: &mut ProcessHost<S>| {
            let status = arbiter.pass(now(), host)?;
            // For caches that were registered since the capacity last changed.
            host.resize_caches(status.cache_percent);
            *lock(&service.status) = Some(status);
            Ok(())
        };
        let outcome = service.monitor.make(|| self.with_host(pass));
        outcome.unwrap_or_else(|| Err(io::Error::other("a waker panicked")))
    }

    fn report(&mut self, error: Option<io::Error>) {
        let last = mem::replace(&mut self.last_error, error.as_ref().map(io::Error::to_string));
        if let Some(error) = error.filter(|_| last != self.last_error) {
            self.with_host(|_, host| host.report(Event::Failed(&error)));
        }
    }
}
