//! A memory barrier on every running thread of the process.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::keeping_errno;

/// Until it is set no call is made, since a seccomp filter may kill the process for one.
static IS_ENABLED: AtomicBool = AtomicBool::new(false);

fn membarrier(command: c_int) -> bool {
    // SAFETY: the call touches no memory.
    keeping_errno(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }) == 0
}

/// Lets [`barrier`] work, here and in forked children. It takes microseconds while the process has
/// one thread, and some milliseconds later on. Returns false where the kernel is older than 4.14,
/// or a sandbox denies the call.
pub fn enable_barrier() -> bool {
    let works = membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
    IS_ENABLED.store(works, Relaxed);
    works
}

/// Has each running thread of the process pass a full memory barrier. Returns false if it cannot.
pub fn barrier() -> bool {
    IS_ENABLED.load(Relaxed) && membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}
