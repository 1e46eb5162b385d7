//! A simulated machine, whose threads, CPUs and interrupts a test steps by hand.

use std::cell::Cell;
use std::mem::transmute;
use std::ptr;

use heapledger_core::{Context, Growing, Hooks, Ledger, Overrun, Platform, Remedy};
use heapledger_core::{MIB, Storage, Tracker};

pub use crate::pages::SystemPages;

/// A process's storage, with the simulated machine's hooks.
pub type SimGrowing = Growing<SystemPages, Sim>;
/// A ledger on the simulated machine.
pub type SimLedger<S = SimGrowing> = Ledger<Sim, S>;
/// A tracker of such a ledger.
pub type SimTracker<'l, S = SimGrowing> = Tracker<'l, Sim, S>;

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
    /// How many times the ledger has entered `with_context`, where a kernel masks interrupts.
    pub static CONTEXT_ENTRIES: Cell<usize> = const { Cell::new(0) };
    /// What runs when the ledger next asks for the CPU's id. See [`while_locked`].
    static PREEMPT: Cell<Option<*mut dyn FnMut()>> = const { Cell::new(None) };
    static IS_PREEMPTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `f` while another thread is preempted with the locks of `tracker` and its ancestors. That
/// thread is in the middle of a charge of 1 MiB, which it credits afterwards.
///
/// # Panics
/// If `f` waits for a lock.
pub fn while_locked<S: Storage, R>(
    ledger: &SimLedger<S>,
    tracker: &SimTracker<'_, S>,
    f: impl FnOnce() -> R,
) -> R {
    struct Resume;
    impl Drop for Resume {
        fn drop(&mut self) {
            PREEMPT.set(None);
            IS_PREEMPTED.set(false);
        }
    }
    let (mut f, mut result) = (Some(f), None);
    let preempt: &mut dyn FnMut() = &mut || {
        let _resume = Resume;
        IS_PREEMPTED.set(true);
        result = f.take().map(|f| f());
    };
    let resume = Resume;
    // SAFETY: only the lifetime changes, and `Resume` clears the pointer before that ends.
    PREEMPT.set(Some(unsafe { transmute::<&mut dyn FnMut(), *mut dyn FnMut()>(preempt) }));
    // A new thread's first large charge borrows from its CPU's budget, with the whole path locked.
    Thread::on(ledger, 0).run(|| drop(tracker.charge(MIB)));
    drop(resume);
    result.expect("the charge asked for no CPU")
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
        CONTEXT_ENTRIES.set(CONTEXT_ENTRIES.get() + 1);
        f(self.running().map(|running| &running.context))
    }

    fn cpu_id(&self) -> Option<usize> {
        // SAFETY: `while_locked` clears the pointer before its closure goes.
        PREEMPT.take().inspect(|preempt| unsafe { (**preempt)() });
        self.running()?.cpu.get()
    }

    fn interrupt_level(&self) -> u8 {
        self.running().map_or(0, |running| running.level.get())
    }

    fn relax(_: u32) {
        assert!(!IS_PREEMPTED.get(), "it waits for a lock that a preempted thread holds");
        std::thread::yield_now();
    }
}

impl Hooks for Sim {
    fn overrun(overrun: &Overrun<'_>) -> Remedy {
        crate::overruns::ask_hook(overrun)
    }

    fn can_overflow() -> bool {
        true
    }

    fn cached_bytes() -> usize {
        CACHED_BYTES.get()
    }
}

/// A simulated thread. It is parked except inside [`run`](Self::run), and ends when dropped.
pub struct Thread<'l, S: Storage = SimGrowing> {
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
