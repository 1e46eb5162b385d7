//! Doing the preload's own work at any point of a program: in `malloc`, `_exit` or a handler.

use std::mem::zeroed;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{process, ptr, thread};

use heapledger_linux::without_cancellation;

/// The id of the process, while one of its threads is at work. A child of `fork` has another id,
/// and so does not wait for a thread that it lacks.
static BUSY: AtomicU32 = AtomicU32::new(0);

/// The thread at work may itself be waiting for a lock that the caller's handler interrupted.
const PATIENCE_IN_MS: u32 = 5000;

/// Runs `f` on one thread at a time, with no signal or cancellation. Its blocks are not counted.
pub fn run(f: impl FnOnce()) {
    // SAFETY: any bits make a set of signals, and the calls write only to these variables.
    let signals = unsafe {
        let (mut all, mut previous): (libc::sigset_t, libc::sigset_t) = zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut previous);
        previous
    };
    without_cancellation(|| {
        let own = process::id();
        // Acquire: partner of the Release below, so that writes to a file do not mix.
        for _ in (0..PATIENCE_IN_MS).take_while(|_| BUSY.swap(own, Acquire) == own) {
            thread::sleep(Duration::from_millis(1));
        }
        heapledger::as_backend(f);
        BUSY.store(0, Release);
    });
    // SAFETY: it is the set from before.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &signals, ptr::null_mut()) };
}

/// The bytes that are left of the stack, if this is a handler's own. Such a stack may be tiny.
pub fn signal_stack_left() -> Option<usize> {
    // SAFETY: any bits make a `stack_t`, and the call writes only to it.
    let stack = unsafe {
        let mut stack: libc::stack_t = zeroed();
        libc::sigaltstack(ptr::null(), &mut stack);
        stack
    };
    let left = crate::reentry::stack_pointer().saturating_sub(stack.ss_sp.addr());
    (stack.ss_flags & libc::SS_ONSTACK != 0).then_some(left)
}
