//! Who is running.

use super::Context;

/// How the ledger finds out who is running. No method may unwind.
///
/// # Safety
/// [`with_context`](Self::with_context) must keep the rules stated there, and
/// [`IS_EXCLUSIVE`](Self::IS_EXCLUSIVE) must not be set unless it holds.
pub unsafe trait Platform: Sync + Sized {
    /// The platform of a new ledger, which stores it.
    const NEW: Self;

    /// Whether [`with_context`](Self::with_context) shuts out every other user of the ledger, as a
    /// critical section does. [`Fixed`](crate::Fixed) storage then needs no lock of its own.
    const IS_EXCLUSIVE: bool = false;

    /// Calls `f` once, with the context of the running thread or CPU.
    ///
    /// - Until `f` returns, nothing else may use that context, and nothing that uses the ledger
    ///   may interrupt the caller. A thread-local does this under an OS; a kernel masks interrupts.
    ///   The ledger takes its locks only inside `f`.
    /// - A context serves one ledger for as long as it exists. Safe code can make a second ledger
    ///   with any platform that it can name. So keep contexts in the platform's fields, or give a
    ///   static one only to the ledger whose platform has the address of `self`.
    /// - Calls may nest.
    ///
    /// Pass `None` where there is no context yet, as in early boot. Scopes then have no effect,
    /// and nothing is deferred.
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

    /// Whether the running task is panicking. A global allocator then refuses nothing, and charges
    /// the root for what no lease has room for, such as a backtrace's symbols. It must not allocate or block.
    #[inline]
    fn is_panicking(&self) -> bool {
        false
    }

    /// Whether the running context may take a table of leases, asked until the answer is yes. A
    /// context that can end arranges here for [`Ledger::end_context`](crate::Ledger::end_context)
    /// to be called then. No lock is held. It may allocate: those blocks are the root's, and are forced.
    fn adopt_context(&self) -> bool {
        true
    }

    /// For a port that kills tasks at arbitrary points: keeps the running task from being killed
    /// until the matching [`allow_kills`](Self::allow_kills), as by suspending the scheduler.
    ///
    /// Pairs nest, and may be made in a handler, inside [`with_context`](Self::with_context), or
    /// in `swap_scope` of a ledger with leases. The backend and wakers are called between the two.
    /// It must not allocate or block.
    #[inline(always)]
    fn defer_kills(&self) {}

    /// Ends one [`defer_kills`](Self::defer_kills).
    #[inline(always)]
    fn allow_kills(&self) {}
}

/// Keeps the running task from being killed until it is dropped. On a platform that kills no tasks, it
/// compiles to nothing.
#[must_use]
pub struct KillsDeferred<'p, P: Platform>(&'p P);

impl<'p, P: Platform> KillsDeferred<'p, P> {
    #[inline(always)]
    pub fn on(platform: &'p P) -> Self {
        platform.defer_kills();
        Self(platform)
    }
}

impl<P: Platform> Drop for KillsDeferred<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.allow_kills();
    }
}
