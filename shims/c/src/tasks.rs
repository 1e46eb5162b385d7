//! Scopes, and their life in a task's control block.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;

use crate::port::{Guarded, Lock, locked};
use crate::trackers::{Handle, borrow};
use crate::{LEDGER, Locked, SCOPE_WORDS, Scope, Status, Tracker, walk};

/// `heapledger_scope`.
pub struct TaskScope {
    /// `None` while the task runs, since the context has its scope then.
    parked: Cell<Option<Scope>>,
    /// The innermost `heapledger_call` that the task is in, or null.
    call: Cell<*const Call>,
}

const _: () = assert!(
    size_of::<TaskScope>() <= size_of::<[*mut c_void; SCOPE_WORDS]>()
        && align_of::<TaskScope>() <= align_of::<*mut c_void>(),
    "a scope does not fit HEAPLEDGER_SCOPE_WORDS"
);

/// A `heapledger_call` on a task's stack. It has a handle of its own, since C may release the caller's.
struct Call {
    tracker: Tracker,
    outer: *const Call,
}

static RUNNING: Guarded<Cell<*const TaskScope>> = Guarded::new(Cell::new(ptr::null()));

/// The running task, or null before the first.
pub fn running(ledger: &Locked<'_>) -> *const TaskScope {
    RUNNING.get(ledger).get()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_call(
    tracker: Handle,
    work: Option<unsafe extern "C" fn(*mut c_void)>,
    argument: *mut c_void,
) -> Status {
    let (Some(tag), Some(work)) = (tracker.tag(), work) else { return Status::NullArgument };
    let lock: Lock = Lock::take();
    // SAFETY: the caller's handle is valid, and a control block outlasts its task's calls.
    let (tracker, task) =
        unsafe { (Tracker::clone(&borrow(tag)), LEDGER.exclusively(running).as_ref()) };
    let call = Call { tracker, outer: task.map_or(ptr::null(), |task| task.call.get()) };
    task.inspect(|task| task.call.set(&call));
    let lock: Lock = call.tracker.scope(|| {
        // SAFETY: the lock is taken again before the scope ends. The function is the caller's.
        unsafe {
            lock.give_back();
            work(argument);
        }
        Lock::take()
    });
    task.inspect(|task| task.call.set(call.outer));
    drop(call);
    // SAFETY: the call is over.
    unsafe { lock.give_back() };
    Status::Ok
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_created(scope: *mut TaskScope) {
    let parked: Cell<Option<Scope>> = Cell::new(Some(LEDGER.current().into()));
    // SAFETY: the caller gives room for a scope.
    unsafe { scope.write(TaskScope { parked, call: Cell::new(ptr::null()) }) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_switched_in(scope: *const TaskScope) {
    // SAFETY: `heapledger_task_created` has seen the scope. It has nothing parked if its task was
    // running already.
    if let Some(next) = unsafe { &*scope }.parked.take() {
        // The scheduler shuts out as much as the lock does.
        LEDGER.exclusively(|ledger| switch(ledger, next, scope));
    }
}

/// Makes `next` the context's scope and `task` the running one, and parks the scope that was there.
#[inline(never)]
fn switch(ledger: &Locked<'_>, next: Scope, task: *const TaskScope) {
    let left: Scope = LEDGER.swap_scope(next);
    // SAFETY: `heapledger_task_deleted` clears the pointer before the control block goes.
    if let Some(previous) = unsafe { RUNNING.get(ledger).replace(task).as_ref() } {
        previous.parked.set(Some(left));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_deleted(scope: *const TaskScope) {
    locked(|ledger| {
        if running(ledger) == scope {
            switch(ledger, LEDGER.root().into(), ptr::null());
        }
        // SAFETY: `heapledger_task_created` has seen the scope. Its task never runs again, did not
        // hold the lock when it was stopped, and still has its stack.
        unsafe {
            drop((*scope).parked.take());
            let mut call: *const Call = (*scope).call.replace(ptr::null());
            while !call.is_null() {
                call = call.read().outer; // That drops the call's handle.
            }
        }
        walk::end_all_of(ledger, scope);
    });
}
