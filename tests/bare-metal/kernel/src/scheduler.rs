//! Round-robin scheduling from one queue, so a task goes on with whichever hart is free.

use alloc::collections::LinkedList;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::machine::{Lock, interrupts_are_enabled, set_timer, wait_for_timer};
use crate::port::{LEDGER, Scope, Tracker, as_handler};
use crate::task::Task;

const SLICE_MICROSECONDS: u64 = 100;

/// The tasks that wait for a hart, each with the scope that it was interrupted in.
static READY: Lock<LinkedList<(Task, Scope)>> = Lock::new(LinkedList::new());
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

/// Starts a task in the scope of `process`. Its stack is charged to the caller.
pub fn spawn(process: &Tracker, body: impl FnOnce() + Send + 'static) {
    UNFINISHED.fetch_add(1, Relaxed);
    let entry = (Task::new(body), Scope::from(process.clone()));
    READY.with(|ready| ready.push_back(entry));
}

/// Whether every task has ended and been freed.
pub fn all_finished() -> bool {
    UNFINISHED.load(Acquire) == 0
}

/// Gives this hart to the next task for one slice, and calls `on_timer` if the timer ends it.
pub fn run_slice(on_timer: fn()) {
    assert!(!interrupts_are_enabled(), "a task cannot run tasks");
    let Some((task, scope)) = READY.with(LinkedList::pop_front) else { return idle() };
    let kernel_scope = LEDGER.swap_scope(scope);
    set_timer(SLICE_MICROSECONDS);
    // SAFETY: interrupts are masked, so this is no task.
    let interrupted = unsafe { task.resume() };
    if interrupted.is_some() {
        // The task's scope is still the hart's, as in any handler that does not switch tasks.
        as_handler(on_timer);
    }
    let scope = LEDGER.swap_scope(kernel_scope);
    if let Some(task) = interrupted {
        READY.with(|ready| ready.push_back((task, scope)));
    } else {
        drop(scope);
        // Pairs with `all_finished`, whose caller then sees all that the task did.
        UNFINISHED.fetch_sub(1, Release);
    }
}

/// Lets this hart sleep for one slice.
pub fn idle() {
    set_timer(SLICE_MICROSECONDS);
    wait_for_timer();
}
