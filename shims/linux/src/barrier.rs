//! A memory barrier on every running thread of the process.

use core::ffi::c_int;

use crate::keeping_errno;

fn membarrier(command: c_int) -> bool {
    // SAFETY: the call touches no memory.
    keeping_errno(|| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) }) == 0
}

/// Lets [`barrier`] work, here and in forked children. It takes microseconds while the process has
/// one thread, and some milliseconds later on.
pub fn enable_barrier() {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

/// Has each running thread of the process pass a full memory barrier. Returns false where the
/// kernel is older than 4.14, or a sandbox denies the call.
pub fn barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}
