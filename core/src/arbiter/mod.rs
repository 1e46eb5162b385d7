//! What to do when real memory runs short.
//!
//! An [`Arbiter`] is a state machine without a thread or a heap. Its driver calls
//! [`Arbiter::pass`] with the time and a [`Host`], which takes readings and reaches the caches.
//! A [`Reclaimer`] does the like for one tracker's limit, and a [`Queue`] holds the charges that
//! wait for room. None is part of a ledger. `docs/pressure.md` describes the policy.
//!
//! ```
//! use core::{convert::Infallible, time::Duration};
//! use heapledger_core::arbiter::{Arbiter, Config, Host, Level, Queue, Reading};
//! use heapledger_core::{Batched, Context, Ledger, MIB, Platform};
//! # struct Port;
//! # // SAFETY: it gives out no context.
//! # unsafe impl Platform for Port {
//! #     const NEW: Self = Self;
//! #     fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R { f(None) }
//! #     fn cpu_id(&self) -> Option<usize> { None }
//! # }
//!
//! static LEDGER: Ledger<Port, Batched<64, 4, 4>> = Ledger::new();
//! static QUEUE: Queue<Port, Batched<64, 4, 4>> = Queue::new(&LEDGER);
//!
//! struct Frames { total: usize, free: usize }
//!
//! impl Host for Frames {
//!     type Error = Infallible;
//!
//!     fn read(&mut self) -> Result<Reading, Infallible> {
//!         let (physical, available) = (self.total, self.free);
//!         Ok(Reading { resident: physical - available, purgeable: 0, physical, available })
//!     }
//! }
//!
//! let hog = LEDGER.root().child("hog").build()?;
//! let _frames = hog.charge(60 * MIB)?;
//! let mut arbiter = Arbiter::new(&QUEUE, Config::DEFAULT)?;
//! let status = arbiter.pass(Duration::ZERO, &mut Frames { total: 64 * MIB, free: 2 * MIB })?;
//! assert_eq!(status.level, Level::Hard);
//! assert!(hog.is_cancelled());
//! # Ok::<(), Box<dyn core::error::Error>>(())
//! ```

mod config;
mod emptying;
mod host;
mod lines;
mod pass;
mod purging;
mod queue;
mod ranking;
mod reclaimer;
mod relief;
mod schedule;
mod status;
mod victims;
mod wait;

pub use config::{Config, ConfigError, Thresholds};
pub use host::{Event, Host};
pub use pass::Arbiter;
pub use queue::Queue;
pub use reclaimer::Reclaimer;
pub use schedule::rest_after;
pub use status::{Level, Reading, Status};
pub use wait::Wait;
