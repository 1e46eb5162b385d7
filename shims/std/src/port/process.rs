//! The process's ledger, and each thread's context in it.

use std::cell::Cell;
use std::ptr;
use std::task::Waker;
use std::time::Duration;

use heapledger_core::{Context, Growing, Hooks, Platform};

use crate::cache::Caches;
use crate::{Ledger, os, pressure};

pub static LEDGER: Ledger = Ledger::new();

pub type Tables = Growing<os::Pages, Process>;

/// The C library may make a thread's first calls after its exit hooks have run, and a lease taken
/// then would never be given back. Those calls are few, so a thread's first few go without one.
const DENIALS: u8 = 8;

/// What each thread keeps. A new one is all zero bits, and it has no destructor.
pub struct Thread {
    pub context: Context,
    /// A [`Tracked`](crate::Tracked) is asking its backend for a block, which it counts itself.
    pub in_backend: Cell<bool>,
    /// Where on the stack `heapledger-malloc` was entered, or 0 outside it.
    #[cfg(feature = "interposer")]
    pub malloc_frame: Cell<usize>,
    /// How often it has been denied leases.
    pub denials: Cell<u8>,
    /// Its exit hook is armed, and has not run.
    pub has_exit_hook: Cell<bool>,
    pub(crate) caches: Caches,
}

impl Thread {
    #[inline(always)]
    pub fn with<R>(f: impl FnOnce(&Self) -> R) -> R {
        // SAFETY: the state lasts as long as this thread runs.
        f(unsafe { &*os::this_thread() })
    }

    /// Arranges for [`Self::end`] to be called when this thread ends. Returns whether it will be.
    pub fn watch() -> bool {
        let has_exit_hook: bool = os::watch_thread();
        Self::with(|thread| thread.has_exit_hook.set(has_exit_hook));
        has_exit_hook
    }

    pub fn end() {
        crate::cache::end_thread();
        LEDGER.end_context();
    }
}

/// The threads of this process, as a platform.
pub struct Process {
    /// Gives each value an address of its own, by which `with_context` knows the process's.
    _identity: u8,
}

// SAFETY: a thread-local is exclusive to its thread, and only `LEDGER` is given it.
unsafe impl Platform for Process {
    const NEW: Self = Self { _identity: 0 };

    #[inline(always)]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        Thread::with(
            #[inline(always)]
            |thread| f(ptr::eq(self, LEDGER.platform()).then_some(&thread.context)),
        )
    }

    #[inline]
    fn cpu_id(&self) -> Option<usize> {
        os::cpu_id()
    }

    fn relax(attempts: u32) {
        os::relax(attempts);
    }

    #[inline]
    fn is_panicking(&self) -> bool {
        std::thread::panicking()
    }

    fn adopt_context(&self) -> bool {
        os::watch_forks();
        let denials =
            Thread::with(|thread| thread.denials.replace(DENIALS.min(thread.denials.get() + 1)));
        denials == DENIALS && Thread::watch()
    }
}

impl Hooks for Process {
    fn now() -> Option<Duration> {
        Some(os::now())
    }

    #[cfg(feature = "overflow")]
    fn overrun(overrun: &heapledger_core::Overrun<'_>) -> heapledger_core::Remedy {
        // An outer `Tracked` would take a block on disk for its own, and free it with its own layout.
        if Thread::with(|thread| thread.in_backend.get()) {
            return heapledger_core::Remedy::Force;
        }
        crate::overflow::remedy(overrun)
    }

    #[cfg(feature = "overflow")]
    fn can_overflow() -> bool {
        crate::overflow::is_enabled()
    }

    fn wake_soon(waker: &Waker) -> bool {
        pressure::wake_soon(waker)
    }

    fn sleep() -> bool {
        pressure::sleep()
    }

    fn read_memory() -> Option<pressure::Reading> {
        pressure::read_for_checkpoint()
    }

    fn report_victim(tracker: heapledger_core::Path, grounds: heapledger_core::Grounds) {
        pressure::report_victim(tracker, grounds);
    }

    fn wake_driver() {
        pressure::call_worker();
    }

    fn make_room(id: u32, bytes: usize) -> bool {
        // SAFETY: the tracker is kept during this call, and this handle is not dropped.
        let tracker = std::mem::ManuallyDrop::new(unsafe { crate::Tracker::from_raw(&LEDGER, id) });
        pressure::make_room(&tracker, bytes)
    }

    #[cfg(all(feature = "jemalloc", target_os = "linux"))]
    fn overhead() -> usize {
        heapledger_linux::JEMALLOC_BY_PAGE.overhead()
    }

    fn cached_bytes() -> usize {
        crate::cache::bytes()
    }
}
