//! The process's ledger, and each thread's context in it.

use std::ptr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use heapledger_core::{Context, Growing, Platform};

use crate::{Ledger, os};

pub static LEDGER: Ledger = Ledger::new();

pub type Tables = Growing<os::Pages>;

thread_local! {
    // With a constant start and no destructor, it never allocates and outlives all that do.
    static CONTEXT: Context = const { Context::new() };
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
        // SAFETY: the context has no destructor, so it lasts as long as this thread runs.
        let context = unsafe { &*CONTEXT.with(ptr::from_ref) };
        f(ptr::eq(self, LEDGER.platform()).then_some(context))
    }

    #[inline]
    fn cpu_id(&self) -> Option<usize> {
        os::cpu_id()
    }

    fn relax(attempts: u32) {
        os::relax(attempts);
    }

    fn now(&self) -> Option<Duration> {
        static START: OnceLock<Instant> = OnceLock::new();
        Some(START.get_or_init(Instant::now).elapsed())
    }

    fn adopt_context(&self) -> bool {
        os::watch_thread()
    }
}
