//! A platform for loom. Built with `--cfg loom`, the shipped core uses loom's atomics and locks.

#[path = "../../tests/src/pages.rs"]
mod pages;

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use heapledger_core::{Batched, Context, Growing, Hooks, Ledger, Overflow, Overrun, Platform};
use heapledger_core::{Remedy, Storage, Tracker};
use loom::thread::JoinHandle;
pub use pages::SystemPages;

/// Room for the root and three trackers, three threads and two CPUs.
pub type Small = Batched<4, 3, 2>;
/// A process's storage. Under loom, it retires a dropped tracker as soon as it can.
pub type Wide = Growing<SystemPages, Disk>;
/// A tracker in a model.
pub type ModelTracker<S = Small> = Tracker<'static, Loom, S>;

/// The platform. Code outside [`Thread::run`] has no context.
pub struct Loom;

#[derive(Default)]
struct State {
    context: Context,
    cpu: Cell<usize>,
    /// Whether the context is inside `with_context`.
    is_masked: Cell<bool>,
    /// An interrupt handler, and how many more calls of `with_context` come before it runs.
    interrupt: Cell<Option<(usize, Callback)>>,
    on_cpu_id: Cell<Option<Callback>>,
}

type Callback = Box<dyn FnOnce() + Send>;

loom::thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom has no such form")]
    static RUNNING: Cell<*const State> = Cell::new(ptr::null());
}

fn running<'s>() -> Option<&'s State> {
    // SAFETY: `Thread::run` clears the pointer before its borrow of the state ends.
    unsafe { RUNNING.with(Cell::get).as_ref() }
}

// SAFETY: a `Thread` is run by one of loom's threads at a time, and a model has one ledger.
unsafe impl Platform for Loom {
    const NEW: Self = Self;

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        let Some(state) = running() else { return f(None) };
        let was_masked: bool = state.is_masked.replace(true);
        if !was_masked {
            match state.interrupt.take() {
                Some((0, handler)) => handler(),
                later => state.interrupt.set(later.map(|(calls, handler)| (calls - 1, handler))),
            }
        }
        let result: R = f(Some(&state.context));
        state.is_masked.set(was_masked);
        result
    }

    fn cpu_id(&self) -> Option<usize> {
        let state: &State = running()?;
        if let Some(callback) = state.on_cpu_id.take() {
            callback();
        }
        Some(state.cpu.get())
    }

    fn relax(_: u32) {
        loom::thread::yield_now();
    }
}

/// Hooks that answer each intercepted request with null, as a port that has a disk does.
pub struct Disk;

impl Hooks for Disk {
    fn overrun(overrun: &Overrun<'_>) -> Remedy {
        OVERFLOW.with(|note| note.set(overrun.overflow));
        Remedy::Null
    }

    fn can_overflow() -> bool {
        true
    }
}

loom::thread_local! {
    /// What [`Hooks::overrun`] last saw on this thread.
    pub static OVERFLOW: Cell<Option<Overflow>> = Cell::new(None);
}

/// A context. It is set up on the model's main thread, so that loom explores only the race.
pub struct Thread(Box<State>);

impl Thread {
    /// A new context on `cpu`.
    pub fn on(cpu: usize) -> Self {
        Self(Box::new(State { cpu: Cell::new(cpu), ..State::default() }))
    }

    /// Moves it to another CPU.
    pub fn migrate(&self, cpu: usize) {
        self.0.cpu.set(cpu);
    }

    /// Interrupts this context with `handler`, once it has unmasked interrupts so many `times`.
    pub fn interrupt_after(&self, times: usize, handler: impl FnOnce() + Send + 'static) {
        self.0.interrupt.set(Some((times, Box::new(handler))));
    }

    /// Runs `f` when this context next borrows from the budget, which it does with the root locked.
    pub fn with_root_locked(&self, f: impl FnOnce() + Send + 'static) {
        self.0.on_cpu_id.set(Some(Box::new(f)));
    }

    /// Runs `f` in this context, on the calling thread.
    pub fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        let outer = RUNNING.with(|running| running.replace(&*self.0));
        let result = f();
        RUNNING.with(|running| running.set(outer));
        result
    }

    /// Runs `f` in this context, on a thread of its own.
    pub fn spawn<R: Send + 'static>(self, f: impl FnOnce() -> R + Send + 'static) -> Racer<R> {
        let thread = loom::thread::Builder::new().stack_size(1 << 15);
        Racer(thread.spawn(move || (self.run(f), self)).unwrap())
    }
}

/// A thread that is racing.
pub struct Racer<R>(JoinHandle<(R, Thread)>);

impl<R> Racer<R> {
    /// Waits for its result. The context comes back too, with its leases as the race left them.
    pub fn join(self) -> (R, Thread) {
        self.0.join().unwrap()
    }
}

/// Runs `race` on a new ledger in every interleaving, and then checks that a recall finds exactly
/// what is deferred.
///
/// Interleavings have at most three preemptions, or as many as `LOOM_MAX_PREEMPTIONS` says.
pub fn model<S: Storage>(race: impl Fn(&'static Ledger<Loom, S>) + Send + Sync + 'static) {
    explore(None, race);
}

/// [`model`] for a race of hundreds of steps, which is always held to two preemptions.
pub fn long_model<S: Storage>(race: impl Fn(&'static Ledger<Loom, S>) + Send + Sync + 'static) {
    explore(Some(2), race);
}

fn explore<S: Storage>(
    preemptions: Option<usize>,
    race: impl Fn(&'static Ledger<Loom, S>) + Send + Sync + 'static,
) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = preemptions.or(builder.preemption_bound).or(Some(3));
    builder.max_branches = 100_000;
    let race = Arc::new(race);
    builder.check(move || {
        let race = race.clone();
        // The main thread's stack is too small for a ledger.
        let thread = loom::thread::Builder::new().stack_size(1 << 16).spawn(move || {
            let ledger = Box::into_raw(Box::default());
            // SAFETY: each model joins its threads and drops its handles before it returns.
            unsafe {
                race(&*ledger);
                assert_recall_finds_all(&(*ledger).root());
                drop(Box::from_raw(ledger));
            }
        });
        thread.unwrap().join().unwrap();
    });
}

fn assert_recall_finds_all<S: Storage>(root: &ModelTracker<S>) {
    let (used, deferred): (usize, isize) = (root.used(), root.deferred());
    let exact: usize = root.used_exact();
    // A count that deferred charges have left negative reads as 0.
    assert!(used == 0 || used.checked_add_signed(deferred) == Some(exact));
    assert_eq!(root.deferred(), 0);
}
