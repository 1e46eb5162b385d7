//! Which CPU a thread is on, what time it is, how it waits, and when it ends or forks.

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::time::Duration;

use crate::keeping_errno;

/// The running CPU. Ids may be sparse, and may be above the number of CPUs.
#[inline]
pub fn cpu_id() -> Option<usize> {
    // SAFETY: the call has no preconditions.
    usize::try_from(keeping_errno(|| unsafe { libc::sched_getcpu() })).ok()
}

/// The monotonic clock. An `Instant` would need a start to be kept, and a `fork` could catch
/// another thread in the middle of setting that.
pub fn now() -> Duration {
    // SAFETY: any bits make a `timespec`, and the call writes only to it.
    let time = unsafe {
        let mut time: libc::timespec = core::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Waits for a lock: it spins, then yields, and then sleeps, since yielding does not let a holder
/// of lower real-time priority run. The naps grow to 13 ms, or the waking of a thousand waiters
/// would itself starve the holder.
pub fn relax(attempts: u32) {
    match attempts {
        0..64 => core::hint::spin_loop(),
        // SAFETY: the call has no preconditions.
        64..96 => _ = keeping_errno(|| unsafe { libc::sched_yield() }),
        _ => {
            let nap = Duration::from_micros(50 << ((attempts - 96) / 2).min(8));
            keeping_errno(|| without_cancellation(|| std::thread::sleep(nap)));
        }
    }
}

/// Runs `f` so that `pthread_cancel` cannot end the thread in it. Sleeping and writing are points
/// of cancellation, which would unwind through the allocator.
pub fn without_cancellation(f: impl FnOnce()) {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    }
    let mut state: c_int = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state);
    f();
    pthread_setcancelstate(state, &mut state);
}

/// Registers handlers for before a `fork`, and for after it in the parent and in the child.
/// Returns false if there was no memory for that.
pub fn on_fork(prepare: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) -> bool {
    // SAFETY: the handlers are safe functions.
    unsafe { libc::pthread_atfork(Some(prepare), Some(parent), Some(child)) == 0 }
}

/// A function that runs when a thread ends, after the destructors of its thread-locals.
///
/// Those destructors cannot serve an allocator: registering one allocates under the loader's lock.
pub struct ExitHook {
    run: extern "C" fn(*mut c_void),
    /// One more than the pthread key, or 0 until there is one.
    key: AtomicUsize,
}

impl ExitHook {
    /// A hook that no thread has armed. The argument of `run` means nothing.
    pub const fn new(run: extern "C" fn(*mut c_void)) -> Self {
        Self { run, key: AtomicUsize::new(0) }
    }

    /// Has the hook run when this thread ends. Returns false if it will not. It may allocate.
    pub fn arm(&self) -> bool {
        // SAFETY: the key is live. Any value but null makes its destructor run.
        let set = |key| unsafe { libc::pthread_setspecific(key, ptr::dangling()) == 0 };
        keeping_errno(|| self.key().is_some_and(set))
    }

    fn key(&self) -> Option<libc::pthread_key_t> {
        // Acquire: partner of the exchange below, after which the C library knows the key.
        let mut stored = self.key.load(Acquire);
        if stored == 0 {
            let mut key = 0;
            // SAFETY: the pointer is valid, and the destructor is a safe function.
            if unsafe { libc::pthread_key_create(&mut key, Some(self.run)) } != 0 {
                return None;
            }
            stored = key as usize + 1;
            if let Err(first) = self.key.compare_exchange(0, stored, AcqRel, Acquire) {
                // SAFETY: another thread made its key first, so nothing has used this one.
                unsafe { libc::pthread_key_delete(key) };
                stored = first;
            }
        }
        Some((stored - 1) as libc::pthread_key_t)
    }
}
