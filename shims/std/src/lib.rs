//! Who holds this process's memory? heapledger charges every allocation to a tracker, and keeps
//! each tracker within a limit.
//!
//! ```
//! use heapledger::{Error, MIB, Tracked};
//!
//! #[global_allocator]
//! static HEAP: Tracked = Tracked::system();
//!
//! fn main() -> Result<(), Error> {
//!     let tenant = heapledger::root().child("acme").limit(512 * MIB).build()?;
//!     let query = tenant.child("q-17").limit(64 * MIB).build()?;
//!
//!     let mut rows: Vec<u8> = Vec::new();
//!     query.scope(|| heapledger::try_reserve(&mut rows, MIB))?;
//!     assert_eq!(tenant.used_exact(), MIB);
//!
//!     let refusal = query.scope(|| heapledger::try_reserve(&mut rows, 100 * MIB)).unwrap_err();
//!     assert_eq!(
//!         refusal.to_string(),
//!         "root/acme/q-17 refused 99 MiB: it holds 1 MiB and its limit is 64 MiB"
//!     );
//!     Ok(())
//! }
//! ```
//!
//! The types are those of [`heapledger_core`] for this process's ledger, and
//! [`heapledger_core::Tracker`] lists what a [`Tracker`] can do.

mod checked;
#[cfg(feature = "overflow")]
mod isolate;
#[cfg(feature = "overflow")]
pub mod overflow;
mod owned;
mod port;
pub mod pressure;
#[cfg(feature = "profile")]
pub mod profile;
#[cfg(feature = "rayon")]
pub mod rayon;
pub mod report;
mod reserve;
#[cfg(feature = "stream")]
pub mod stream;
mod tenants;

#[cfg(all(feature = "jemalloc", target_os = "linux"))]
pub use cache::Jemalloc;
pub use cache::System;
pub use checked::{Checked, checked};
#[cfg(feature = "interposer")]
pub use counted_once::{as_backend, is_in_backend, with_malloc_frame};
#[cfg(feature = "testing")]
pub use heapledger_core::Faults;
#[cfg(feature = "collections")]
pub use heapledger_core::collections;
pub use heapledger_core::{
    Backend, Bytes, Cause, Error, GIB, Grounds, KIB, MAX_DEPTH, MAX_NAME, MIB, Path, Plain, Row,
    Snapshot, Totals,
};
#[cfg(target_os = "linux")]
pub use heapledger_linux::Prefault;
#[cfg(feature = "overflow")]
pub use isolate::{Isolated, isolate};
pub use owned::Owned;
pub use port::cache;
#[cfg(feature = "mimalloc")]
pub use port::mimalloc::Mimalloc;
pub use port::tracked::Tracked;
pub use report::{measure, measure_async};
pub use reserve::{TryReserve, try_reserve};
pub use tenants::{TenantError, Tenants};

use self::port::{counted_once, os, process, tracked};
use self::process::{LEDGER, Process, Tables};

/// The type of this process's [`ledger`].
pub type Ledger = heapledger_core::Ledger<Process, Tables>;
/// A handle on a holder of memory. See [`heapledger_core::Tracker`] for its methods.
pub type Tracker = heapledger_core::Tracker<'static, Process, Tables>;
/// A tracker that is yet to be built. See [`heapledger_core::Builder`] for its methods.
pub type Builder<'name> = heapledger_core::Builder<'static, 'name, Process, Tables>;
/// The iterator of [`Tracker::children`](heapledger_core::Tracker::children).
pub type Children = heapledger_core::Children<'static, Process, Tables>;
/// Bytes that are charged to a tracker until this is dropped.
pub type Charge = heapledger_core::Charge<'static, Process, Tables>;
/// The scope of a fiber that is not running. See [`heapledger_core::Ledger::swap_scope`].
pub type Scope = heapledger_core::Scope<'static, Process, Tables>;
/// The future of [`Tracker::run`](heapledger_core::Tracker::run).
pub type Run<F> = heapledger_core::Run<'static, Process, Tables, F>;
/// The future of [`Tracker::run_strict`](heapledger_core::Tracker::run_strict).
pub type RunStrict<F> = heapledger_core::RunStrict<'static, Process, Tables, F>;
/// The future of [`Tracker::cancelled`](heapledger_core::Tracker::cancelled).
pub type Cancelled = heapledger_core::Cancelled<'static, Process, Tables>;
/// The future of [`Tracker::scoped`](heapledger_core::Tracker::scoped).
pub type Scoped<F> = heapledger_core::Scoped<'static, Process, Tables, F>;
/// An allocator that charges one tracker. See [`heapledger_core::Allocator`] for its methods.
pub type Allocator<B = System> =
    heapledger_core::Allocator<'static, counted_once::CountedOnce<B>, Process, Tables>;

/// This process's ledger, for its settings, raw charges and fiber switches.
pub const fn ledger() -> &'static Ledger {
    &LEDGER
}

/// The tracker that counts everything.
pub fn root() -> Tracker {
    LEDGER.root()
}

/// The tracker whose scope this thread is in. A new thread starts in the root's.
pub fn current() -> Tracker {
    LEDGER.current()
}

/// Tells the work in the current scope whether to stop. Call it in long loops, since ordinary
/// allocations are never refused and can pass a limit until then.
///
/// # Errors
/// [`Error::Cancelled`] if the tracker or an ancestor is cancelled. [`Error::OverLimit`] if the
/// tracker is over its own limit now, or if an ancestor is over and has no room for this work.
pub fn checkpoint() -> Result<(), Error> {
    LEDGER.checkpoint()
}

/// Runs `f` with refusals off: refusable charges are granted and counted. It is for clean-up.
pub fn without_refusals<R>(f: impl FnOnce() -> R) -> R {
    LEDGER.without_refusals(f)
}

/// Wraps `f` so that it runs in the scope that is current now, on whichever thread calls it.
/// For a task, use `current().run(future)` or `current().scoped(future)`.
///
/// ```
/// let query = heapledger::root().child("query").build()?;
/// let worker = query.scope(|| std::thread::spawn(heapledger::carry(heapledger::current)));
/// assert_eq!(worker.join().unwrap(), query);
/// # Ok::<(), heapledger::Error>(())
/// ```
pub fn carry<R>(f: impl FnOnce() -> R) -> impl FnOnce() -> R {
    let tracker = current();
    move || tracker.scope(f)
}

/// Whether a [`Tracked`] is the global allocator. Without one, only explicit charges and
/// allocators are counted, and [`try_reserve`] refuses nothing.
///
/// ```
/// assert!(!heapledger::is_installed());
/// ```
pub fn is_installed() -> bool {
    root().scope(|| LEDGER.sees(|| drop(std::hint::black_box(Box::new(0u8)))))
}
