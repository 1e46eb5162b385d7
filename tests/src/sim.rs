//! A simulated machine, whose threads, CPUs and interrupts a test steps by hand.

use std::cell::Cell;
use std::ptr;

use heapledger_core::{Context, Growing, Ledger, Overrun, Platform, Remedy};
use heapledger_core::{Storage, Tracker};

pub use crate::pages::SystemPages;

/// A ledger on the simulated machine.
pub type SimLedger<S = Growing<SystemPages>> = Ledger<Sim, S>;
/// A tracker of such a ledger.
pub type SimTracker<'l, S = Growing<SystemPages>> = Tracker<'l, Sim, S>;

/// The platform. Code outside [`Thread::run`] has no context, as in early boot.
pub struct Sim {
    /// Gives each platform an address of its own, by which it knows its threads.
    _identity: u8,
}

struct Running {
    platform: *const Sim,
    context: Context,
    cpu: Cell<Option<usize>>,
    level: Cell<u8>,
}

thread_local! {
    static RUNNING: Cell<*const Running> = const { Cell::new(ptr::null()) };
    /// What the platform says that threads keep of freed blocks.
    pub static CACHED_BYTES: Cell<usize> = const { Cell::new(0) };
    /// What [`while_locked`] does when the running code waits for a lock.
    static UNLOCK: Cell<Option<*const dyn Fn()>> = const { Cell::new(None) };
}

/// Runs `f` while another context has the ledger's lock, which it gives up only if `f` waits for it.
/// Returns the result, and whether `f` waited.
pub fn while_locked<S: Storage, R>(ledger: &SimLedger<S>, f: impl FnOnce() -> R) -> (R, bool) {
    struct Forget;
    impl Drop for Forget {
        fn drop(&mut self) {
            UNLOCK.set(None);
        }
    }
    let lock = Cell::new(Some(ledger.audit().hold_lock()));
    let unlock: &dyn Fn() = &|| drop(lock.take());
    let _forget = Forget;
    // SAFETY: only the lifetime changes, and `Forget` clears the pointer before that ends.
    UNLOCK.set(Some(unsafe { std::mem::transmute::<&dyn Fn(), *const dyn Fn()>(unlock) }));
    (f(), lock.take().is_none())
}

impl Sim {
    fn running(&self) -> Option<&Running> {
        // SAFETY: `Thread::run` clears the pointer before its borrow of the thread ends, and
        // nothing here keeps the reference past one call of the ledger.
        unsafe { RUNNING.get().as_ref() }.filter(|running| ptr::eq(running.platform, self))
    }
}

// SAFETY: a `Thread` is not `Sync`, and borrows the only ledger that is given its context.
unsafe impl Platform for Sim {
    const NEW: Self = Self { _identity: 0 };

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        f(self.running().map(|running| &running.context))
    }

    fn cpu_id(&self) -> Option<usize> {
        self.running()?.cpu.get()
    }

    fn interrupt_level(&self) -> u8 {
        self.running().map_or(0, |running| running.level.get())
    }

    fn overrun(&self, overrun: &Overrun<'_>) -> Remedy {
        crate::overruns::ask_hook(overrun)
    }

    fn can_overflow(&self) -> bool {
        true
    }

    fn cached_bytes(&self) -> usize {
        CACHED_BYTES.get()
    }

    fn relax(_: u32) {
        // SAFETY: `while_locked` clears the pointer before its closure goes.
        UNLOCK.take().inspect(|unlock| unsafe { (**unlock)() });
        std::thread::yield_now();
    }
}

/// A simulated thread. It is parked except inside [`run`](Self::run), and ends when dropped.
pub struct Thread<'l, S: Storage = Growing<SystemPages>> {
    ledger: &'l SimLedger<S>,
    state: Running,
}

impl<'l, S: Storage> Thread<'l, S> {
    /// A new thread on `cpu`.
    pub fn on(ledger: &'l SimLedger<S>, cpu: usize) -> Self {
        let state = Running {
            platform: ledger.platform(),
            context: Context::new(),
            cpu: Cell::new(Some(cpu)),
            level: Cell::new(0),
        };
        Self { ledger, state }
    }

    /// Moves the thread to another CPU, or to one whose id is unknown.
    pub fn migrate(&self, cpu: Option<usize>) {
        self.state.cpu.set(cpu);
    }

    /// Runs `f` as this thread.
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore(*const Running);
        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.set(self.0);
            }
        }
        let _restore = Restore(RUNNING.replace(&self.state));
        f()
    }

    /// Has the rest of the enclosing [`run`](Self::run) go on as this thread.
    ///
    /// # Safety
    /// There is such a call, and this thread outlives it.
    pub unsafe fn take_over(&self) {
        RUNNING.set(&self.state);
    }

    /// Runs `f` as an interrupt handler on top of whatever this thread is doing.
    pub fn interrupt<R>(&self, f: impl FnOnce() -> R) -> R {
        let level = self.state.level.replace(self.state.level.get() + 1);
        let result = self.run(f);
        self.state.level.set(level);
        result
    }
}

impl<S: Storage> Drop for Thread<'_, S> {
    fn drop(&mut self) {
        self.run(|| self.ledger.end_context());
    }
}
