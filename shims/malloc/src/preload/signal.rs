//! Writing the files when the user sends a signal.
//!
//! The signal may interrupt a thread that holds one of the heap's locks, as `fork` does. So the
//! handler only wakes a thread of the preload's own, which does the writing.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::{fs, io};

use super::run;
use crate::heap::keeping_errno;

static SIGNAL: OnceLock<c_int> = OnceLock::new();

struct Semaphore(UnsafeCell<libc::sem_t>);

// SAFETY: a semaphore is made to be shared.
unsafe impl Sync for Semaphore {}

// SAFETY: any bits make a `sem_t`, and `begin` initialises it before the handler is set.
static RECEIVED: Semaphore = Semaphore(UnsafeCell::new(unsafe { zeroed() }));

/// The other signals have meanings that a program or its shell relies on.
pub fn parse(name: &str) -> Result<c_int, String> {
    let (first, last) = (libc::SIGRTMIN(), libc::SIGRTMAX());
    let name: String = name.to_ascii_uppercase();
    let signal: Option<c_int> = match name.strip_prefix("SIG").unwrap_or(&name) {
        "USR1" => Some(libc::SIGUSR1),
        "USR2" => Some(libc::SIGUSR2),
        number => number.parse().ok().filter(|number| (first..=last).contains(number)),
    };
    signal.ok_or_else(|| format!("use USR1, USR2 or a real-time signal from {first} to {last}"))
}

pub fn begin(signal: c_int) -> io::Result<()> {
    extern "C" fn handle(_: c_int) {
        // SAFETY: the semaphore is initialised, and this call is allowed in a handler.
        keeping_errno(|| unsafe { libc::sem_post(RECEIVED.0.get()) });
    }
    SIGNAL.get_or_init(|| signal);
    // The handler comes first, since starting the thread unblocks a signal that may be pending.
    // SAFETY: nothing uses the semaphore yet. Zeros make an action with an empty mask, and the handler
    // has the plain signature.
    unsafe {
        libc::sem_init(RECEIVED.0.get(), 0, 0);
        let mut action: libc::sigaction = zeroed();
        (action.sa_sigaction, action.sa_flags) = (handle as *const () as usize, libc::SA_RESTART);
        libc::sigaction(signal, &action, null_mut());
    }
    start_thread()
}

/// Starts this process's thread, if a signal was named. A child of `fork` needs a new one.
pub fn start_thread() -> io::Result<()> {
    let Some(&signal) = SIGNAL.get() else { return Ok(()) };
    // SAFETY: no thread of this process waits for the semaphore yet. Any bits make a set of signals
    // or a thread's id, and the calls write only to these variables.
    let error: c_int = heapledger::as_backend(|| unsafe {
        libc::sem_init(RECEIVED.0.get(), 0, 0);
        // The thread takes none of the program's signals. It does take ours, which the program's
        // own threads may all have blocked.
        let (mut blocked, mut previous, mut thread): (libc::sigset_t, libc::sigset_t, _) = zeroed();
        libc::sigfillset(&mut blocked);
        libc::sigdelset(&mut blocked, signal);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut previous);
        let error: c_int = libc::pthread_create(&mut thread, null_mut(), serve, null_mut());
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, null_mut());
        error
    });
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}

extern "C" fn serve(_: *mut c_void) -> *mut c_void {
    while !heapledger::as_backend(is_last_thread) {
        // SAFETY: any bits make a time, and the semaphore is initialised.
        let was_signalled: bool = unsafe {
            let mut deadline: libc::timespec = zeroed();
            libc::clock_gettime(libc::CLOCK_REALTIME, &mut deadline);
            deadline.tv_sec += 1;
            libc::sem_timedwait(RECEIVED.0.get(), &deadline) == 0
        };
        if was_signalled {
            run::on_signal();
        }
    }
    null_mut()
}

/// A process whose main thread has called `pthread_exit` ends with its last thread, so this one
/// must not keep it alive. No file is opened, since that would take a descriptor from the program.
fn is_last_thread() -> bool {
    use std::os::unix::fs::MetadataExt;
    // The folder has two links and one for each thread, and the main thread stays in it as a zombie.
    fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 2 + 2)
        && fs::read_link("/proc/self/cwd").is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
}
