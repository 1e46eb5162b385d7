//! Keeping the process within real memory, and waiting for room.
//!
//! ```
//! use std::time::Duration;
//!
//! use heapledger::MIB;
//! use heapledger::pressure::{self, Config, Monitor, Reading};
//!
//! # #[cfg(any())]
//! let _monitor = Monitor::start(Config::with_limit(256 * MIB))?;
//! # let reading = Reading { resident: 0, purgeable: 0, physical: 1024 * MIB, available: 512 * MIB };
//! # let _monitor = Monitor::start_with(Config::with_limit(256 * MIB), move || Ok(reading))?;
//! let _log = pressure::listen(|event| eprintln!("memory: {event}"));
//!
//! let query = heapledger::root().child("q-17").query().soft_limit(32 * MIB).build()?;
//! let room = pressure::charge_blocking(&query, 8 * MIB, Duration::from_secs(1))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The policy is [`heapledger_core::arbiter`], and `docs/pressure.md` describes it.

#![allow(missing_docs, reason = "only the signatures are in place")]

mod source;

use std::io;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

pub use heapledger_core::arbiter::{Config, Event, Level, Reading, Status, Thresholds};
#[cfg(target_os = "linux")]
pub use heapledger_linux::memory::Reader;
pub use source::Source;

use crate::{Charge, Error, Tracker};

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

static STATUS: Mutex<Option<Status>> = Mutex::new(None);
pub struct Monitor(());
pub struct Registration(());
pub fn status() -> Option<Status> {
    *STATUS.lock().unwrap()
}
impl Monitor {
    #[cfg(target_os = "linux")]
    pub fn start(config: Config) -> io::Result<Self> {
        Self::start_with(config, Reader::new("/"))
    }
    pub fn start_with(config: Config, mut source: impl Source) -> io::Result<Self> {
        crate::tracked::purge_installed();
        *STATUS.lock().unwrap() =
            Some(Status::of(&config, source.read()?, crate::root().used(), 100));
        Ok(Self(()))
    }
}
impl Drop for Monitor {
    fn drop(&mut self) {
        *STATUS.lock().unwrap() = None;
    }
}
pub fn add_cache(_: Arc<impl Cache>) -> Registration {
    Registration(())
}
pub fn add_cache_for(_: &Tracker, _: Arc<impl Cache>) -> Registration {
    Registration(())
}
pub fn add_spillable(_: Arc<impl Spill>) -> Registration {
    Registration(())
}
pub fn add_spillable_for(_: &Tracker, _: Arc<impl Spill>) -> Registration {
    Registration(())
}
pub fn listen(_: impl Fn(Event<'_>) + Send + Sync + 'static) -> Registration {
    Registration(())
}
pub fn make_room(_: &Tracker, _: usize) -> bool {
    false
}
pub(crate) fn wake_soon(_: &Waker) -> bool {
    false
}
pub fn charge_async(
    tracker: &Tracker,
    bytes: usize,
    _: Duration,
) -> impl Future<Output = Result<Charge, Error>> + Send + use<> {
    std::future::ready(tracker.try_charge(bytes))
}
pub fn charge_blocking(tracker: &Tracker, bytes: usize, _: Duration) -> Result<Charge, Error> {
    tracker.try_charge(bytes)
}
