//! Scopes, and their life in a task's control block.

use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;

use heapledger_core::Platform;

use crate::port::locked;
use crate::trackers::Handle;
use crate::{LEDGER, SCOPE_WORDS, Scope, Status};

/// `heapledger_scope`.
pub struct TaskScope {
    /// `None` while the task runs, since the context has its scope then.
    parked: Cell<Option<Scope>>,
}

const _: () = assert!(
    size_of::<TaskScope>() <= size_of::<[*mut c_void; SCOPE_WORDS]>()
        && align_of::<TaskScope>() <= align_of::<*mut c_void>(),
    "a scope does not fit HEAPLEDGER_SCOPE_WORDS"
);

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_call(
    tracker: Handle,
    work: Option<unsafe extern "C" fn(*mut c_void)>,
    argument: *mut c_void,
) -> Status {
    // SAFETY: the caller's handle is null, or keeps the tracker until the scope has its own.
    let (Some(tracker), Some(work)) = (unsafe { tracker.borrow() }, work) else {
        return Status::NullArgument;
    };
    locked(|| {
        tracker.scope(|| {
            LEDGER.platform().allow_kills();
            // SAFETY: the function and its argument are the caller's.
            unsafe { work(argument) };
            LEDGER.platform().defer_kills();
        });
    });
    Status::Ok
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_created(scope: *mut TaskScope) {
    let parked: Cell<Option<Scope>> = Cell::new(Some(LEDGER.current().into()));
    // SAFETY: the caller gives room for a scope.
    unsafe { scope.write(TaskScope { parked }) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_switched_in(scope: *const TaskScope) {
    // SAFETY: `heapledger_task_created` has seen the scope. It has nothing parked if its task was
    // running already.
    if let Some(next) = unsafe { &*scope }.parked.take() {
        let left: Scope = LEDGER.swap_scope(next);
        // SAFETY: `heapledger_task_deleted` clears the pointer before the control block goes.
        if let Some(previous) = unsafe { LEDGER.platform().running.replace(scope).as_ref() } {
            previous.parked.set(Some(left));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn heapledger_task_deleted(scope: *const TaskScope) {
    locked(|| {
        if LEDGER.platform().running.get() == scope {
            LEDGER.platform().running.set(ptr::null());
            drop(LEDGER.swap_scope(LEDGER.root().into()));
        }
        // SAFETY: `heapledger_task_created` has seen the scope. Its task never runs again, did not
        // hold the lock when it was stopped, and still has its stack.
        drop(unsafe { (*scope).parked.take() });
    });
}
