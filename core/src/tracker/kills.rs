//! Tasks that are killed without unwinding, as an RTOS deletes them.
//!
//! - **K1.** A call that has a reservation, a walk or a handle of its own between two turns of
//!   [`Platform::with_context`] defers kills meanwhile.
//! - **K2.** A call that runs the task's own code cannot. It lists its handle in the task's
//!   [`Task`], where [`Ledger::reap`] finds it.
//!
//! On a platform that has the defaults, all of this compiles to nothing.

use super::{Ledger, Storage};
use crate::platform::{Platform, StackedHandle, Task};
use crate::sync::compiler_fence;

/// The running task is not killed until this is dropped (K1).
#[must_use]
pub struct KillsDeferred<'p, P: Platform>(&'p P);

impl<P: Platform> Drop for KillsDeferred<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.allow_kills();
    }
}

/// Defers kills again, and takes a handle off its task's list.
struct Unlist<'a, P: Platform> {
    platform: &'a P,
    task: Option<&'a Task>,
    handle: &'a StackedHandle,
}

impl<P: Platform> Drop for Unlist<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        self.platform.defer_kills();
        self.task.inspect(|task| task.stacked.set(self.handle.outer));
    }
}

impl<P: Platform> KillsDeferred<'_, P> {
    /// Runs `f` where the task may be killed, while the caller has a handle on the tracker `id` (K2).
    #[inline(always)]
    pub fn except_in<R>(&self, id: u32, f: impl FnOnce() -> R) -> R {
        let (platform, task): (&P, Option<&Task>) = (self.0, self.0.running_task());
        let outer = task.map_or(core::ptr::null(), |task| task.stacked.get());
        let handle: StackedHandle = StackedHandle { id, outer };
        if let Some(task) = task {
            task.stacked.set(&raw const handle);
            // The task may be stopped at any instruction from here on, as by a signal.
            compiler_fence();
        }
        let _unlist = Unlist { platform, task, handle: &handle };
        platform.allow_kills();
        f()
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    #[inline(always)]
    pub(crate) fn defer_kills(&self) -> KillsDeferred<'_, P> {
        self.platform().defer_kills();
        KillsDeferred(self.platform())
    }

    /// Releases the scopes that a task was inside when it was killed. Drop its [`Scope`](super::Scope)
    /// too. Values that the task owned, such as its blocks and handles, are not dropped.
    ///
    /// # Safety
    /// `task` is what this ledger's [`Platform::running_task`] gave for a task that never runs again.
    /// That task was stopped where kills were allowed, and its stack is still as it left it.
    pub unsafe fn reap(&self, task: &Task) {
        let _deferred = self.defer_kills();
        let mut next: *const StackedHandle = task.stacked.replace(core::ptr::null());
        // SAFETY: each handle on the list is in a frame that the task never left.
        while let Some(handle) = unsafe { next.as_ref() } {
            self.release(handle.id);
            next = handle.outer;
        }
    }
}
