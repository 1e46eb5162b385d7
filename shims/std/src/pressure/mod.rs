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

mod host;
mod mailbox;
mod monitor;
mod registry;
mod room;
mod service;
mod source;
mod timer;
mod waiting;
mod worker;

pub use heapledger_core::arbiter::{Config, Event, Level, Reading, Status, Thresholds};
#[cfg(target_os = "linux")]
pub use heapledger_linux::memory::Reader;
pub use monitor::{Monitor, status};
pub(crate) use monitor::{read_for_checkpoint, report_victim};
pub use registry::{
    Cache, Registration, Spill, add_cache, add_cache_for, add_spillable, add_spillable_for, listen,
};
pub use room::make_room;
pub use source::Source;
pub(crate) use timer::wake_soon;
pub use waiting::{charge_async, charge_blocking};
pub(crate) use worker::{call_worker, sleep};
