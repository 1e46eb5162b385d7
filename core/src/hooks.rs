//! What the features above the ledger may ask of a port.

use core::task::Waker;
use core::time::Duration;

#[cfg(feature = "intercept")]
use crate::{Overrun, Remedy};

/// What a port can do for the features above the ledger. Every method is optional, and is called with
/// no lock of the ledger held. A type that implements this is the last parameter of a storage.
pub trait Hooks: 'static {
    /// The time on a clock that never goes back, if there is one. Without a clock, no checkpoint
    /// waits for room, and work that was cancelled is never found to be stuck.
    fn now() -> Option<Duration> {
        None
    }

    /// Has `waker` woken in some milliseconds, or returns false. It may allocate.
    fn wake_soon(waker: &Waker) -> bool {
        let _ = waker;
        false
    }

    /// Puts the running thread to sleep for about a millisecond, or returns false. A checkpoint that is
    /// outside a future's poll calls this while it waits for room.
    fn sleep() -> bool {
        false
    }

    /// Reads real memory for a checkpoint, while the ledger has an arbiter. Without this, checkpoints go
    /// by the arbiter's last reading and what has been charged since. It must not wait for a purge.
    #[cfg(feature = "arbiter")]
    fn read_memory() -> Option<crate::arbiter::Reading> {
        None
    }

    /// Hears of work that a checkpoint cancelled for real memory. An arbiter tells its own host of the rest.
    #[cfg(feature = "arbiter")]
    fn report_victim(tracker: crate::Path, grounds: crate::Grounds) {
        let _ = (tracker, grounds);
    }

    /// Wakes whatever drives the arbiter and the reclaimers, since a checkpoint needs a pass.
    fn wake_driver() {}

    /// Has the reclaimers on the path of the tracker `id` make room for a charge of `bytes` that was
    /// refused, and returns whether to try that charge again. The tracker is kept meanwhile. The caller
    /// may hold a cache's lock, so any wait must be short.
    fn make_room(id: u32, bytes: usize) -> bool {
        let _ = (id, bytes);
        false
    }

    /// Hears that the tracker with this [`id`](crate::Tracker::id) has been chosen as a victim, so that
    /// the port can wake or kill a task that is asleep and would reach no checkpoint.
    ///
    /// The tracker is kept meanwhile. The hook may use the ledger, but kills are
    /// [deferred](crate::Platform::defer_kills).
    fn notify_victim(id: u32) {
        let _ = id;
    }

    /// The most that the port's caches of freed blocks hold at present, for snapshots to show.
    fn cached_bytes() -> usize {
        0
    }

    /// The memory in which the port's backends keep their blocks' [owners](crate::Backend::owners). It
    /// is part of the ledger's [`overhead`](crate::Ledger::overhead).
    fn overhead() -> usize {
        0
    }

    /// Decides a global allocator's forced request that does not fit, where the scope has
    /// [opted in](crate::Builder::intercept). A kernel can reclaim, sleep, or mark the task here.
    ///
    /// It runs in the task that made the request, with nothing reserved. The task may hold locks of
    /// its own. What the hook allocates is forced, and a panic in the hook aborts. It never runs in an
    /// interrupt handler, during a panic or inside [`without_refusals`](crate::Ledger::without_refusals).
    #[cfg(feature = "intercept")]
    fn overrun(overrun: &Overrun<'_>) -> Remedy {
        let _ = overrun;
        Remedy::Force
    }

    /// Whether the port has a disk, so that a tracker may [opt in](crate::Builder::overflow) to it.
    #[cfg(feature = "intercept")]
    fn can_overflow() -> bool {
        false
    }
}

/// A port with no hooks.
impl Hooks for () {}

/// Calls a port's or a user's code from inside an allocator. Unwinding out of a resize would leave its
/// caller with a freed block, so the C ABI turns a panic into an abort.
#[cfg(any(feature = "intercept", feature = "sample"))]
#[inline(always)]
#[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
pub extern "C" fn abort_on_unwind<R>(callback: impl FnOnce() -> R) -> R {
    callback()
}
