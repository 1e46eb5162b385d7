//! What to do when real memory runs short.
//!
//! An [`Arbiter`] is a state machine without a thread or a heap. Its driver calls
//! [`Arbiter::pass`] with the time and a [`Host`], which takes readings and reaches the caches.
//! A [`Reclaimer`] does the like for one tracker's limit, and a [`Queue`] holds the charges that
//! wait for room. `docs/pressure.md` describes the policy.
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
mod host;
mod pass;
mod purging;
mod queue;
mod real;
mod reclaimer;
mod relief;
mod status;
mod wait;

use core::time::Duration;

pub use config::{Config, ConfigError, Thresholds};
pub use host::{Event, Host};
pub use pass::Arbiter;
pub use queue::Queue;
pub use reclaimer::Reclaimer;
pub use status::{Level, Reading, Status};
pub use wait::Wait;

use crate::features::Optional;
use crate::ledger::base::sync::impl_empty;
use crate::{FullStorage, Ledger, Platform, Storage, Tracker};

/// How long a driver should rest after a pass that took `cost`, to stay within a twentieth of a core.
pub fn rest_after(cost: Duration) -> Duration {
    cost.saturating_mul(20).min(Duration::from_secs(1))
}

/// What the arbiter stores in each tracker. A tracker that is dropped leaves nothing here that counts.
#[doc(hidden)]
pub struct TrackerState {
    line: queue::Line,
    reclaimable: reclaimer::Reclaimable,
}
impl_empty!([] TrackerState { line, reclaimable });

/// What the arbiter stores in a ledger.
#[doc(hidden)]
pub struct LedgerState {
    real: real::RealMemory,
    waiting: queue::Waiting,
    reclaimers: reclaimer::Serials,
}
impl_empty!([] LedgerState { real, waiting, reclaimers });

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Forgets the arbiter, the reclaimers and the waiting charges of a process that has forked.
    #[cfg(all(feature = "hosted", not(loom)))]
    pub(crate) fn forget_policy_in_child(&self) {
        if let Some(state) = self.state.arbiter.get() {
            state.real.turn_off();
            state.waiting.forget_all();
            state.reclaimers.forget_all();
        }
    }
}

impl<P: Platform, S: FullStorage> Ledger<P, S> {
    fn arbiter_state(&self) -> &LedgerState {
        self.state.arbiter.get().expect("a full storage has every field")
    }
}

impl<'l, P: Platform, S: FullStorage> Tracker<'l, P, S> {
    fn arbiter_state(&self) -> &'l TrackerState {
        self.state().policy.arbiter.get().expect("a full storage has every field")
    }
}
