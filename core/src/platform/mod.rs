//! The hooks that a port supplies: facts about the machine, and no policy.

#[cfg(not(loom))]
mod adapters;
mod backend;
mod context;
#[cfg(feature = "sample")]
mod countdown;
#[cfg(feature = "intercept")]
mod overrun;
mod task;

use core::task::Waker;
use core::time::Duration;

#[cfg(not(loom))]
pub use adapters::{CheckedTags, Padded};
pub use backend::{Backend, Pages, Plain};
pub use context::{Context, Request, ScopeState};
#[cfg(feature = "sample")]
pub use countdown::Countdown;
#[cfg(feature = "intercept")]
pub use overrun::{Overflow, Overrun, Remedy};
pub use task::{StackedHandle, Task};

/// What reclaims memory. See [`Platform::await_pass`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// Whatever runs the ledger's arbiter, for real memory.
    Arbiter,
    /// Whatever runs its reclaimers, for trackers' limits.
    Reclaimers,
}

/// How the ledger finds out who is running. No method may unwind.
///
/// # Safety
/// [`with_context`](Self::with_context) and [`running_task`](Self::running_task) must keep the rules
/// stated there, and [`IS_EXCLUSIVE`](Self::IS_EXCLUSIVE) must not be set unless it holds.
pub unsafe trait Platform: Sync + Sized {
    /// The platform of a new ledger, which stores it.
    const NEW: Self;

    /// Whether [`with_context`](Self::with_context) shuts out every other user of the ledger, as a
    /// critical section does. Charges then skip the ledger's lock.
    const IS_EXCLUSIVE: bool = false;

    /// Calls `f` once, with the context of the running thread or CPU.
    ///
    /// - Until `f` returns, nothing else may use that context, and nothing that uses the ledger
    ///   may interrupt the caller. A thread-local does this under an OS; a kernel masks interrupts.
    ///   The ledger takes its locks only inside `f`, except around a `fork`.
    /// - A context serves one ledger for as long as it exists. Safe code can make a second ledger
    ///   with any platform that it can name. So keep contexts in the platform's fields, or give a
    ///   static one only to the ledger whose platform has the address of `self`.
    /// - Calls may nest.
    ///
    /// Pass `None` where there is no context yet, as in early boot. Scopes then have no effect,
    /// and charges go straight to the tree.
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R;

    /// The running CPU, if known. Ids may be sparse, and may be stale by the time they are used.
    /// It is called under a lock, so it must not allocate or block.
    fn cpu_id(&self) -> Option<usize>;

    /// 0 in a thread or task. In an interrupt handler, a number that none of the handlers it
    /// interrupted has, such as its depth or priority. It must not allocate or block.
    #[inline]
    fn interrupt_level(&self) -> u8 {
        0
    }

    /// Waits a moment for a lock that `attempts` earlier tries found taken. Where the holder can
    /// be preempted, this must give up the CPU sooner or later. It must not allocate.
    fn relax(attempts: u32) {
        let _ = attempts;
        core::hint::spin_loop();
    }

    /// The time on a clock that never goes back, if there is one. Without it, work that was
    /// cancelled is never found to be stuck. No lock is held, and it is not called to charge.
    fn now(&self) -> Option<Duration> {
        None
    }

    /// Whether the running task is panicking. A global allocator then refuses nothing, and charges
    /// the root for what its fast path does not take, such as a backtrace's symbols. It must not
    /// allocate or block.
    #[inline]
    fn is_panicking(&self) -> bool {
        false
    }

    /// Decides a global allocator's forced request that does not fit, where the scope has
    /// [opted in](crate::Builder::intercept). A kernel can reclaim, sleep, or mark the task here.
    ///
    /// It runs in the task that made the request, outside [`with_context`](Self::with_context),
    /// with no lock of the ledger held and nothing reserved. The task may hold locks of its own.
    /// What the hook allocates is forced. It never runs in an interrupt handler, during a panic or
    /// inside [`without_refusals`](crate::Ledger::without_refusals).
    #[cfg(feature = "intercept")]
    fn overrun(&self, overrun: &Overrun<'_>) -> Remedy {
        let _ = overrun;
        Remedy::Force
    }

    /// Whether the port has a disk, so that a tracker may [opt in](crate::Builder::overflow) to it.
    #[cfg(feature = "intercept")]
    fn can_overflow(&self) -> bool {
        false
    }

    /// Has a driver make a pass now, waits a bounded time for it, and returns whether it was made.
    ///
    /// A checkpoint calls this before it stops anyone, if memory has outgrown the last pass of
    /// the driver that `which` names. No lock is held.
    fn await_pass(&self, which: Driver) -> bool {
        let _ = which;
        false
    }

    /// Has `waker` woken in some milliseconds, or returns false. With this and a clock, growing
    /// futures pause while memory is being reclaimed. No lock is held, and it may allocate.
    fn wake_soon(&self, waker: &Waker) -> bool {
        let _ = waker;
        false
    }

    /// The most that the port's caches of freed blocks hold at present, for snapshots to show.
    fn cached_bytes(&self) -> usize {
        0
    }

    /// Whether the running context may take a batch, asked until the answer is yes. A context
    /// that can end arranges here for [`Ledger::end_context`](crate::Ledger::end_context) to be
    /// called then. No lock is held. It may allocate: those blocks are the root's, and are forced.
    fn adopt_context(&self) -> bool {
        true
    }

    /// Hears that the victim rule has chosen the tracker with this [`id`](crate::Tracker::id), so
    /// that the port can wake or kill a task that is asleep and would reach no checkpoint.
    ///
    /// It is called from the checkpoint or the arbiter that chose, with no lock held and the
    /// tracker kept. It may use the ledger, but kills are [deferred](Self::defer_kills).
    #[inline]
    fn notify_victim(&self, id: u32) {
        let _ = id;
    }

    /// For a port that kills tasks at arbitrary points: keeps the running task from being killed
    /// until the matching [`allow_kills`](Self::allow_kills), as by suspending the scheduler.
    ///
    /// Pairs nest, and may be made in a handler or inside [`with_context`](Self::with_context). The
    /// backend and wakers are called between the two. It must not allocate or block.
    #[inline(always)]
    fn defer_kills(&self) {}

    /// Ends one [`defer_kills`](Self::defer_kills).
    #[inline(always)]
    fn allow_kills(&self) {}

    /// For such a port: the running task's [`Task`], to be given to
    /// [`Ledger::reap`](crate::Ledger::reap) if it is killed. A handler gives that of the task that
    /// it interrupted, or `None`. It serves one task, and stays in place for as long as that runs.
    #[inline(always)]
    fn running_task(&self) -> Option<&Task> {
        None
    }
}
