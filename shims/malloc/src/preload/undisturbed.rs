//! Doing the preload's own work at any point of a program: in `malloc`, `_exit` or a handler.

use std::alloc::Layout;
use std::ffi::c_int;
use std::mem::{transmute, zeroed};
use std::num::NonZero;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{process, ptr, thread};

use heapledger::MIB;
use heapledger_core::Pages;
use heapledger_linux::{Mmap, without_cancellation};

use crate::reentry;

/// The id of the process, while one of its threads is at work. A child of `fork` has another id,
/// and so does not wait for a thread that it lacks.
static BUSY: AtomicU32 = AtomicU32::new(0);

/// The thread at work may itself be waiting for a lock that the caller's handler interrupted.
const PATIENCE_IN_MS: u32 = 5000;

/// Enough to read a program's symbols. Only the pages that are used become resident.
const STACK: usize = 2 * MIB;

/// A write that fails raises one of these, and by default each ends the program.
const RAISED_BY_WRITES: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];

/// Runs `f` on one thread at a time and on a stack of its own, with no signal or cancellation. Its
/// blocks are not counted.
pub fn run(f: impl FnOnce()) {
    without_signals(|| {
        without_cancellation(|| {
            let own: u32 = process::id();
            // Acquire: partner of the Release below, so that writes to a file do not mix.
            wait_while(|| BUSY.swap(own, Acquire) == own);
            let mut f = Some(f);
            let mut once = || f.take().map_or((), heapledger::as_backend);
            reentry::as_if_nested(reentry::is_nested(), || on_own_stack(&mut once));
            BUSY.store(0, Release);
        });
    });
}

/// Waits until no other thread is in [`run`].
pub fn wait() {
    // Acquire: partner of the Release in `run`.
    let is_busy = || NonZero::new(BUSY.load(Acquire)).is_some_and(|id| id.get() == process::id());
    if is_busy() {
        without_cancellation(|| wait_while(is_busy));
    }
}

fn wait_while(is_busy: impl Fn() -> bool) {
    for _ in (0..PATIENCE_IN_MS).take_while(|_| is_busy()) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `f` with every signal blocked, and discards those that its writes raise.
fn without_signals(f: impl FnOnce()) {
    // SAFETY: any bits make a set of signals or a time, and the calls write only to these variables.
    unsafe {
        let (mut set, mut previous): (libc::sigset_t, libc::sigset_t) = zeroed();
        libc::sigfillset(&mut set);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, &mut previous);
        libc::sigpending(&mut set);
        let were_pending = RAISED_BY_WRITES.map(|signal| libc::sigismember(&set, signal) == 1);
        f();
        for (signal, _) in RAISED_BY_WRITES.into_iter().zip(were_pending).filter(|(_, was)| !was) {
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, signal);
            without_cancellation(|| _ = libc::sigtimedwait(&set, ptr::null_mut(), &zeroed()));
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut());
    }
}

/// The caller's stack may be a thread's least, a coroutine's or a signal handler's. It is used only
/// if no other can be mapped.
fn on_own_stack(mut f: &mut dyn FnMut()) {
    /// The contexts are too large for such a stack too.
    #[repr(C)]
    struct Area {
        stack: [u8; STACK],
        caller: libc::ucontext_t,
        own: libc::ucontext_t,
    }
    unsafe extern "C" fn enter(f: *mut &mut dyn FnMut()) {
        // SAFETY: it is the argument of `on_own_stack`, which is waiting for this call.
        unsafe { (*f)() }
    }
    let area: *mut Area = Mmap::map(Layout::new::<Area>()).cast();
    if area.is_null() {
        return f();
    }
    // SAFETY: the area is ours until `enter` has returned to `caller`. On both architectures glibc
    // passes a whole pointer as an argument. The lowest page is made a guard.
    unsafe {
        libc::mprotect(area.cast(), crate::malloc::page_size(), libc::PROT_NONE);
        let (caller, own) = (&raw mut (*area).caller, &raw mut (*area).own);
        libc::getcontext(own);
        ((*own).uc_stack.ss_sp, (*own).uc_stack.ss_size) = (area.cast(), STACK);
        (*own).uc_link = caller;
        let enter = transmute::<unsafe extern "C" fn(_), extern "C" fn()>(enter);
        libc::makecontext(own, enter, 1, &raw mut f);
        libc::swapcontext(caller, own);
        Mmap::unmap(area.cast(), Layout::new::<Area>());
    }
}
