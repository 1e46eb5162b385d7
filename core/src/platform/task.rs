//! What the ledger remembers about a task that may be killed.

use core::cell::Cell;
use core::ptr;

/// The scopes that a task is inside, for a port that kills tasks without unwinding them. Keep one in
/// each task's control block. See [`Platform::running_task`](super::Platform::running_task).
///
/// A new one is all zero bits.
#[derive(Debug)]
pub struct Task {
    /// The innermost of a list on the task's stack, or null.
    pub(crate) stacked: Cell<*const StackedHandle>,
}

/// A handle that a call of the ledger keeps on a task's stack while the task's own code runs.
pub struct StackedHandle {
    pub id: u32,
    pub outer: *const Self,
}

// SAFETY: only the task itself uses the list, with the handlers that interrupt it and leave it as
// they found it, and then whoever reaps the task.
unsafe impl Sync for Task {}
// SAFETY: as above.
unsafe impl Send for Task {}

impl Task {
    /// A task that has not started.
    pub const fn new() -> Self {
        Self { stacked: Cell::new(ptr::null()) }
    }
}

impl Default for Task {
    fn default() -> Self {
        Self::new()
    }
}
